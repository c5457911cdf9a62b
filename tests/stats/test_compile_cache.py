"""Kernels run with a cold, shared, truncated or unwritable compile cache."""

import os
import subprocess
import sys

import pytest

SCRIPT = """
from tsde.stats.simd.compiler import jit_entry_point

@jit_entry_point
def multiply_by_three(x):
    return 3 * x

print(multiply_by_three(14), "loaded" if multiply_by_three.stats.cache_hits else "compiled")
"""


@pytest.fixture
def start_script(tmp_path):
    (tmp_path / "kernel.py").write_text(SCRIPT)

    def start_process(**overrides):
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")} | overrides
        command = sys.executable, tmp_path / "kernel.py"
        return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True)

    return start_process


def collect_stdout(*processes):
    return [process.communicate()[0].strip() for process in processes]


def test_concurrent_writers_get_one_entry_per_cpu_and_truncated_entries_recompile(
    start_script, tmp_path
):
    cpu_environments = {}, {"NUMBA_CPU_NAME": "generic"}
    for expected_output in "42 compiled", "42 loaded":
        processes = [start_script(**environment) for environment in cpu_environments]
        assert collect_stdout(*processes) == [expected_output] * 2

    cache_paths = list((tmp_path / "cache").rglob("*.nbc"))
    assert len(cache_paths) == 2
    for path in cache_paths:
        path.write_bytes(path.read_bytes()[:500])
    assert collect_stdout(start_script()) == ["42 compiled"]


def test_kernels_compile_without_a_writable_cache_directory(start_script, tmp_path):
    (tmp_path / "__pycache__").touch()  # even root cannot create a directory under a file
    invalid_directory = str(tmp_path / "__pycache__/below")
    environment = {
        "NUMBA_CACHE_DIR": invalid_directory,
        "HOME": invalid_directory,
        "XDG_CACHE_HOME": invalid_directory,
    }
    for _ in range(2):
        assert collect_stdout(start_script(**environment)) == ["42 compiled"]
