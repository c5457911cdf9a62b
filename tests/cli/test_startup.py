"""Commands do not import slow libraries that they do not need."""

import subprocess
import sys

from tests.cli.tables import read_table


def run_script(source, *arguments):
    """Return the stdout of a new interpreter that runs `source`."""
    return subprocess.check_output([sys.executable, "-c", source, *arguments], text=True)


def test_command_group_imports_no_slow_library():
    script = "import sys, tsde.cli.main; print({'numpy', 'pandas', 'rich'} & set(sys.modules))"
    assert run_script(script).strip() == "set()"


def test_analysis_skips_dask_array_import_and_anndata_still_works(input_files):
    script = (
        "import sys; from tsde.cli.main import main; main(standalone_mode=False); "
        "print('dask.array' in sys.modules)"
    )
    assert run_script(script, "jtk", *input_files, "--out", "run").endswith("False\n")
    run_script(script, "results", "run", "--out", "run.h5ad")
    run_script(script, "jtk", "run.h5ad", "--out", "rerun")
    assert read_table("rerun/jtk.tsv").equals(read_table("run/jtk.tsv"))
