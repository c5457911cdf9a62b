"""A preload script for Dask workers. It logs each fit, and can block fits in mid-job."""

import os
import time
from pathlib import Path

DIRECTORY_VARIABLE = "FIT_RECORDER_DIRECTORY"
"""The environment variable that names the directory of the next two files."""
FIT_LOG_NAME = "fits"
BLOCK_FLAG_NAME = "block-fits"
"""While this file exists, every fit but the first UNBLOCKED_FIT_COUNT waits."""
UNBLOCKED_FIT_COUNT = 3

_POLL_INTERVAL_SECONDS = 0.02


def read_fit_log(directory):
    """Return the first gene index of the chunk of each fit that was started."""
    path = directory / FIT_LOG_NAME
    return [int(line) for line in path.read_text().split()] if path.exists() else []


def dask_setup(worker):
    try:
        from tsde.execution import tasks
    except ImportError:  # a test starts a worker with an incomplete installation
        return
    directory = Path(os.environ[DIRECTORY_VARIABLE])
    fit_chunk = tasks.fit_chunk

    def record_and_fit_chunk(plan, gene_slice, artifacts):
        is_blockable = len(read_fit_log(directory)) >= UNBLOCKED_FIT_COUNT
        with (directory / FIT_LOG_NAME).open("a") as log_file:
            log_file.write(f"{gene_slice.start}\n")
        while is_blockable and (directory / BLOCK_FLAG_NAME).exists():
            time.sleep(_POLL_INTERVAL_SECONDS)
        return fit_chunk(plan, gene_slice, artifacts)

    tasks.fit_chunk = record_and_fit_chunk
