"""Run native code on daemon threads, so that Ctrl-C does not wait for it.

Python handles a signal only between bytecodes of the main thread, and joins the threads of a
ThreadPoolExecutor at exit. A call into LLVM or a kernel would delay both until it returns.
"""

import contextvars
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any


def submit_to_daemon_thread[Result](
    function: Callable[..., Result], /, *arguments: Any
) -> Future[Result]:
    """Like `Executor.submit`, on a new thread that the interpreter does not join at exit."""
    future: Future[Result] = Future()

    def run() -> None:
        try:
            future.set_result(function(*arguments))
        except BaseException as error:
            future.set_exception(error)

    context = contextvars.copy_context()
    threading.Thread(target=run, name="tsde-task", daemon=True, context=context).start()
    return future


def call_interruptibly[Result](function: Callable[..., Result], /, *arguments: Any) -> Result:
    """Call `function`. On Ctrl-C, raise at once and let the call finish in the background."""
    if threading.current_thread() is not threading.main_thread():
        return function(*arguments)
    return submit_to_daemon_thread(function, *arguments).result()
