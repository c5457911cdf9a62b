"""Wrappers for every private or undocumented API of numba and llvmlite that tsde uses.

No other module imports from `numba.core` or `llvmlite.binding`. tests/stats/test_numba_compat.py
exercises each wrapper: run it before raising the upper bounds on numba and llvmlite.
"""

import threading
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from llvmlite import ir
from llvmlite.binding import ffi
from numba import config, types
from numba.core import cgutils, codegen, event, serialize
from numba.core.caching import FunctionCache

# Compilation


def build_private_jit_options(*, python_callable: bool, force_inline: bool) -> dict[str, bool]:
    """Return options for `numba.njit` that disable the numba runtime (NRT) and unused wrappers.

    Without the NRT, a function cannot allocate arrays and does not count references to them.
    Calling a function from Python is invalid unless it was compiled with `python_callable`.
    """
    return {
        "_nrt": False,
        "no_cfunc_wrapper": True,
        "no_cpython_wrapper": not python_callable,
        "forceinline": force_inline,
    }


def get_target_cpu_features() -> str:
    """Return the LLVM feature string that numba compiles for, such as "+avx2,-avx512f".

    NUMBA_CPU_FEATURES, if set, overrides the features of the host.
    """
    configured_features = vars(config)["CPU_FEATURES"]
    if configured_features is None:
        return codegen.get_host_cpu_features()
    return configured_features


def wrap_compilation(dispatcher: Any, wrapper: Callable[..., Any]) -> None:
    """Make `dispatcher` call `wrapper(compile, *arguments)` for each new set of argument types."""
    dispatcher._compile_for_args = partial(wrapper, dispatcher._compile_for_args)


class _CompileListener(event.Listener):
    def __init__(self, callback: Callable[[str], None]) -> None:
        self._callback = callback

    def on_start(self, compile_event: event.Event) -> None:
        self._callback(compile_event.data["dispatcher"].__module__)

    def on_end(self, compile_event: event.Event) -> None:
        pass


def register_compile_callback(callback: Callable[[str], None]) -> None:
    """Call `callback` with a function's module name whenever numba starts to compile it.

    Loading a function from the cache does not trigger `callback`.
    """
    event.register("numba:compile", _CompileListener(callback))


def get_llvm_lock() -> threading.RLock:
    """Return the lock that llvmlite holds during each call into LLVM."""
    return ffi.lib._lock._lock


# Compile cache


class CacheStorage(Protocol):
    """A store of compile results. A key holds the argument types, the CPU name and its features."""

    def load(self, key: Any) -> Any:
        """Return the compile result saved under `key`, or None."""

    def save(self, key: Any, compile_result: Any) -> None:
        """Store `compile_result` under `key`."""


class _LazyFunctionCache(FunctionCache):
    def load_overload(self, sig: Any, target_context: Any) -> Any:
        """Load without `target_context.refresh()`, which imports the compiler (0.3 s, 45 MB)."""
        return self._load_overload(sig, target_context)


def attach_cache(dispatcher: Any, build_storage: Callable[[Path], CacheStorage]) -> None:
    """Cache the compile results of `dispatcher` in `build_storage(cache_directory)`.

    numba selects the directory. If it finds no writable one, `dispatcher` stays uncached.
    """
    try:
        cache: Any = _LazyFunctionCache(dispatcher.py_func)
    except RuntimeError:
        return
    cache._cache_file = build_storage(Path(cache.cache_path))
    dispatcher._cache = cache


def serialize_compile_result(compile_result: Any) -> bytes:
    """Pickle `compile_result` with numba's pickler. `pickle.loads` reverses this."""
    return serialize.dumps(compile_result)


# Typing and code generation


class CustomTypedArray(np.ndarray):
    """Base class for arrays whose numba type comes from `typeof_impl`, not from their dtype."""

    __numba_array_subtype_dispatch__ = True


def declare_function(module: ir.Module, function_type: ir.FunctionType, name: str) -> ir.Function:
    """Return the function `name` of `module`, declaring it if it is absent."""
    return cgutils.get_or_insert_function(module, function_type, name)


def get_intrinsic_suffix(scalar_type: ir.Type) -> str:
    """Return the spelling of `scalar_type` in the names of LLVM intrinsics, such as "f32"."""
    return scalar_type.intrinsic_name


def emit_cast(
    context: Any, builder: Any, value: Any, source_type: types.Type, target_type: types.Type
) -> Any:
    """Emit numba's conversion of `value` from `source_type` to `target_type`."""
    return context.cast(builder, value, source_type, target_type)


def emit_data_pointer(context: Any, builder: Any, array_type: types.Array, array: Any) -> Any:
    """Emit a load of the pointer to the first element of `array`."""
    return context.make_array(array_type)(context, builder, array).data


def emit_strides(context: Any, builder: Any, array_type: types.Array, array: Any) -> list[Any]:
    """Emit loads of the strides of `array` in bytes, one per axis."""
    strides = context.make_array(array_type)(context, builder, array).strides
    return cgutils.unpack_tuple(builder, strides)


def get_none_value(context: Any) -> Any:
    """Return the LLVM value that an intrinsic with the return type `types.none` must return."""
    return context.get_dummy_value()
