"""Limit BLAS to one thread. tsde's matrices are small, and Dask supplies the parallelism."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

from threadpoolctl import ThreadpoolController

_lock = threading.Lock()
_limit = ExitStack()
_active_count = 0
_get_controller = cache(ThreadpoolController)


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Limit BLAS in a block or, as a decorator, in a function.

    The limit is process-wide, so the last of overlapping calls restores the original value.
    """
    global _active_count
    with _lock:
        if not _active_count:
            _limit.enter_context(_get_controller().limit(limits=1, user_api="blas"))
        _active_count += 1
    try:
        yield
    finally:
        with _lock:
            _active_count -= 1
            if not _active_count:
                _limit.close()
