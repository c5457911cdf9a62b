"""The decorators through which tsde compiles all its kernels with numba."""

import atexit
import logging
import signal
from collections.abc import Callable
from functools import partial
from typing import Any, cast

import numba

from tsde.stats.simd.cache import HashedFileStorage
from tsde.stats.simd.numba_compat import (
    attach_cache,
    build_private_jit_options,
    get_llvm_lock,
    register_compile_callback,
    wrap_compilation,
)
from tsde.threads import call_interruptibly

_has_logged_compilation = False


def _log_first_compilation(module_name: str) -> None:
    """Log the reason for the delay at the first cache miss of a tsde kernel."""
    global _has_logged_compilation
    if not _has_logged_compilation and module_name.startswith("tsde."):
        _has_logged_compilation = True
        logging.getLogger(__name__).info("Compiling kernels for this CPU. The result is cached.")


register_compile_callback(_log_first_compilation)


@atexit.register
def _stop_llvm() -> None:
    """Wait for an interrupted compilation's current LLVM call, and block its next one.

    exit() destroys LLVM's global objects, which aborts a call that is still running.
    """
    lock = get_llvm_lock()
    if not lock.acquire(blocking=False):
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # a second Ctrl-C needs no traceback
        lock.acquire()


def _build_dispatcher(
    function: Callable[..., Any], *, python_callable: bool = False, force_inline: bool = False
) -> Any:
    # Kernels are serial, since Dask supplies the threads. They allocate nothing, so the numba
    # runtime is off: threads would contend for the atomic reference counts of shared arrays.
    options: dict[str, Any] = build_private_jit_options(
        python_callable=python_callable, force_inline=force_inline
    )
    return numba.njit(nogil=True, error_model="numpy", **options)(function)


def jit_function[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that only other compiled functions call."""
    return cast(Function, _build_dispatcher(function))


def jit_inline[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a small function inline into its callers, so that its lanes stay in registers."""
    return cast(Function, _build_dispatcher(function, force_inline=True))


def jit_entry_point[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that Python calls, and cache it on disk."""
    dispatcher = _build_dispatcher(function, python_callable=True)
    function_name = f"{function.__module__}.{function.__name__}"
    attach_cache(dispatcher, partial(HashedFileStorage, function_name=function_name))
    # On the main thread, LLVM would delay a KeyboardInterrupt, and its callbacks would discard it.
    wrap_compilation(dispatcher, call_interruptibly)
    return cast(Function, dispatcher)
