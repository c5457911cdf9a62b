"""Reduce the time of imports and of exit, which exceeds that of a small study's statistics."""

import atexit
import gc
import sys
from typing import Any

_OBJECTS_BETWEEN_COLLECTIONS = 50_000


def optimize_startup() -> None:
    """Tune a process that runs one command. Do nothing if it has imported Dask or xarray."""
    if {"dask", "xarray"} & set(sys.modules):
        return
    # Imports create half a million long-lived objects. The garbage collector would traverse them
    # repeatedly, and deallocate them at exit.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)

    # xarray checks once for dask.array, which imports it and SciPy. No command needs it.
    modules: dict[str, Any] = sys.modules
    modules["dask"] = None
    try:
        import xarray

        xarray.Variable((), 0)
    finally:
        del modules["dask"]
