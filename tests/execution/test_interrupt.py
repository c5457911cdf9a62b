"""Ctrl-C does not wait for the compiler, and leaves a resumable job and a valid compile cache."""

import signal
import subprocess
import sys

import pytest
from pandas.testing import assert_frame_equal

import tsde
from tests.support.processes import wait_until

# The first compilation blocks in native code with SIGINT masked, as a long call into LLVM does.
# It never returns, so a process that waits for it fails the test on any machine.
BLOCK_COMPILER = """
import signal, sys, threading
from numba.core import event

class Blocker(event.Listener):
    def on_start(self, _event):
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        print("compiler blocked", flush=True)
        threading.Event().wait()

    def on_end(self, _event):
        pass

event.register("numba:compile", Blocker())
"""
COMMAND = """
from tsde.cli.main import main
main(["jtk", *sys.argv[1:3], "--out", sys.argv[3]])
"""
SCRIPT = """
import tsde
try:
    tsde.jtk(tsde.read(*sys.argv[1:3]), out=sys.argv[3])
except KeyboardInterrupt:
    print("Interrupted.")
"""
MAIN_THREAD_SCRIPT = """
from tsde.stats.simd.compiler import jit_entry_point
try:
    jit_entry_point(lambda x: x + 1)(1)
except KeyboardInterrupt:
    print("Interrupted.")
"""
EXIT_DURING_LLVM_CALL = """
import threading, time
from llvmlite import binding
import tsde.stats.simd.compiler
from tsde.threads import submit_to_daemon_thread

def extend_call():
    started.set()
    time.sleep(1)
    print("call returned", flush=True)

started = threading.Event()
binding.ffi.register_lock_callback(extend_call, lambda: None)
submit_to_daemon_thread(binding.ffi.lib.LLVMPY_GetVersionInfo)
started.wait()
"""


@pytest.fixture
def interrupt_script(processes, tmp_path):
    """A function that sends SIGINT to a compiling script and returns (exit code, last line)."""

    def run_and_interrupt(source, *arguments):
        script = tmp_path / "script.py"
        script.write_text(BLOCK_COMPILER + source)
        process = processes.start(
            "script",
            *(sys.executable, script, *arguments),
            # OpenBLAS would start threads, one of which could receive the signal instead.
            env={"NUMBA_CACHE_DIR": str(tmp_path / "cache"), "OPENBLAS_NUM_THREADS": "1"},
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        wait_until(lambda: "compiler blocked" in processes.read_log() or process.poll() is not None)
        process.send_signal(signal.SIGINT)
        exit_code = process.wait(60)
        assert "Traceback" not in processes.read_log()
        return exit_code, processes.read_log().splitlines()[-1]

    return run_and_interrupt


@pytest.mark.parametrize(
    ("source", "expected"),
    [(COMMAND, (1, "Aborted!")), (SCRIPT, (0, "Interrupted."))],
    ids=["command", "script"],
)
def test_interrupted_job_exits_and_can_be_resumed(
    interrupt_script, input_files, tmp_path, source, expected
):
    output_directory = tmp_path / "run"
    assert interrupt_script(source, *input_files, output_directory) == expected
    assert tsde.attach(output_directory).status().state == "cancelled"
    assert [path for path in (tmp_path / "cache").rglob("*") if path.is_file()] == []
    assert_frame_equal(
        tsde.results(tsde.jtk(output_directory)), tsde.results(tsde.jtk(tsde.read(*input_files)))
    )


def test_compilation_on_the_main_thread_is_interruptible(interrupt_script):
    assert interrupt_script(MAIN_THREAD_SCRIPT) == (0, "Interrupted.")


def test_process_exit_waits_for_a_running_llvm_call():
    output = subprocess.check_output([sys.executable, "-c", EXIT_DURING_LLVM_CALL], text=True)
    assert output == "call returned\n"
