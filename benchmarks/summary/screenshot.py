"""Save the README's screenshot, the top of the demo's report. Requires Chromium.

python -m benchmarks.summary.screenshot docs/pictures/report.png
"""

import shutil
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.common import TSDE_COMMAND, measure_command
from tests.support.browser import ReportPage, start_chromium

if __name__ == "__main__":
    with (
        TemporaryDirectory() as temp_directory,
        start_chromium(shutil.which("chromium"), shutil.which("chromedriver")) as driver,
    ):
        run_directory = Path(temp_directory, "tsde-demo")
        measure_command(*TSDE_COMMAND, "demo", "--out", run_directory, core_count=2)
        driver.set_window_size(1280, 1000)
        page = ReportPage(driver, run_directory / "report.html")
        page.click_row(page.get_column_cells("Label").index("delayed"))
        time.sleep(1)  # wait for the plots to redraw
        driver.save_screenshot(sys.argv[1])
