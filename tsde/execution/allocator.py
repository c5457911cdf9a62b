"""Settings of glibc's malloc that keep a process's memory flat over many tasks."""

import ctypes
import gc
import platform

# Parameters of mallopt, from <malloc.h>.
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
_M_MMAP_MAX = -4
_M_ARENA_MAX = -8

_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
_applied_parameters: dict[int, int] = {}


def configure_malloc_for_long_job() -> None:
    """Return large freed arrays to the system. Each thread's arena would retain gigabytes.

    Dask's nanny sets similar values, but threads and plain workers have no nanny.
    """
    _apply_once({_M_MMAP_THRESHOLD: 2**22, _M_TRIM_THRESHOLD: 2**23})


def configure_malloc_for_command() -> None:
    """Use one arena and reuse its pages, which is faster. Call it before any thread starts."""
    _apply_once({_M_ARENA_MAX: 1, _M_MMAP_MAX: 0, _M_TRIM_THRESHOLD: 2**30})


def release_free_memory() -> None:
    gc.collect()
    if _GLIBC:
        _GLIBC.malloc_trim(0)


def _apply_once(parameters: dict[int, int]) -> None:
    if _GLIBC and not _applied_parameters:
        _applied_parameters.update(parameters)
        for parameter, value in parameters.items():
            _GLIBC.mallopt(parameter, value)
