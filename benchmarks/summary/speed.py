"""The report's generation time, load time and file size. Requires Chromium."""

import resource
import shutil
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.common import TSDE_COMMAND, get_input_paths, measure_command, run_sections
from tests.support.browser import ReportPage, start_chromium

PAGE_LOAD_COUNT = 3
SEARCH_TIMING_SCRIPT = """
const startTime = performance.now();
const searchBox = document.getElementById("search");
searchBox.value = "1";
searchBox.dispatchEvent(new Event("input", {bubbles: true}));
return performance.now() - startTime;
"""


def benchmark_dynb_reports(data_directory):
    """Measure DyNB's reports. The load time ends when the first gene is drawn; best of three."""
    for dataset in "th17", "liver-clock-ko", "mouse-rat-organs":
        input_paths = get_input_paths(data_directory / dataset)
        with TemporaryDirectory() as run_directory:
            arguments = *input_paths, "--out", run_directory
            measure_command(*TSDE_COMMAND, "dynb", *arguments, core_count=2)
            yield {"set": dataset} | measure_report(Path(run_directory))


def benchmark_screen_report(_data_directory):
    """Measure JTK's report on 20,000 genes in 50 tissues of 72 samples."""
    # Importing benchmarks.jtk.speed into this process would raise its children's peak memory.
    script = "import sys; from benchmarks.jtk import speed; speed.write_screen_store(sys.argv[1])"
    with TemporaryDirectory() as run_directory:
        measure_command(sys.executable, "-c", script, run_directory)
        measure_command(*TSDE_COMMAND, "jtk", run_directory, core_count=2)
        yield measure_report(Path(run_directory))


def measure_report(run_directory):
    """Write the report of `run_directory`, load it in Chromium, and return a table row."""
    start_cpu_seconds = _get_child_cpu_seconds()
    measurement = measure_command(*TSDE_COMMAND, "report", run_directory)
    cpu_seconds = _get_child_cpu_seconds() - start_cpu_seconds
    report_path = run_directory / "report.html"
    with start_chromium(shutil.which("chromium"), shutil.which("chromedriver")) as driver:
        pages = [ReportPage(driver, report_path) for _ in range(PAGE_LOAD_COUNT)]
        search_time_ms = pages[-1].run_script(SEARCH_TIMING_SCRIPT)
    return {
        "seconds, one core": f"{measurement.seconds:.1f}",
        "CPU seconds": f"{cpu_seconds:.1f}",
        "peak MB": f"{measurement.peak_megabytes:.0f}",
        "file MB": f"{report_path.stat().st_size / 1e6:.1f}",
        "seconds to open": f"{min(page.load_time_ms for page in pages) / 1000:.2f}",
        "to search": f"{search_time_ms / 1000:.2f}",
    }


def _get_child_cpu_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


SECTIONS = {"reports": benchmark_dynb_reports, "screen": benchmark_screen_report}

if __name__ == "__main__":
    run_sections(__doc__, SECTIONS)
