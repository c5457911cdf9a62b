"""Retry an operation while the storage is unreachable."""

import logging
from collections.abc import Callable

from tsde.errors import UnreachableError

RETRY_TIMEOUT_SECONDS = 600
"""Counted from the first failure, since the first attempt may itself be a long fit."""

_RETRY_INTERVAL_SECONDS = 2

logger = logging.getLogger(__name__)


def retry_on_storage_error[Result](operation: Callable[[], Result]) -> Result:
    try:
        return operation()
    except UnreachableError:
        logger.warning("The store does not respond. Retrying for %d s.", RETRY_TIMEOUT_SECONDS)

    import tenacity  # it imports tornado, which no successful command needs

    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception_type(UnreachableError),
        stop=tenacity.stop_after_delay(RETRY_TIMEOUT_SECONDS),
        wait=tenacity.wait_fixed(_RETRY_INTERVAL_SECONDS),
        reraise=True,
    )
    return retrying(operation)
