"""A Dask cluster whose workers have loaded the compiled kernels, and their peak memory."""

from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.common import TSDE_COMMAND, get_input_paths, measure_command
from tests.support.cluster import DaskCluster
from tests.support.processes import ProcessManager

_WARM_UP_COMMANDS = (
    ("dynb", "--time-scaling"),
    ("dynb", "--method=published", "--iterations=320"),
    ("jtk",),
)


@contextmanager
def start_warm_cluster(worker_count):
    """Yield a DaskCluster that has already run a small job of each method."""
    with (
        TemporaryDirectory() as temp_directory,
        ProcessManager(Path(temp_directory)) as processes,
        DaskCluster(processes).scale_up(worker_count) as cluster,
    ):
        measure_command(*TSDE_COMMAND, "simulate", "--genes", 256, "--out", temp_directory)
        input_paths = get_input_paths(Path(temp_directory))
        for index, (method, *options) in enumerate(_WARM_UP_COMMANDS):
            options += ["--out", Path(temp_directory, f"warm-{index}")]
            options += ["--scheduler", cluster.address, "--chunk-size=32"]
            measure_command(*TSDE_COMMAND, method, *input_paths, *options)
        yield cluster


def read_peak_megabytes(process):
    """Return the peak resident memory (VmHWM) of a running process."""
    status_text = Path(f"/proc/{process.pid}/status").read_text()
    return int(status_text.partition("VmHWM:")[2].split()[0]) / 1024


def reset_peak_memory(process):
    Path(f"/proc/{process.pid}/clear_refs").write_text("5")  # 5 resets VmHWM; see proc(5)
