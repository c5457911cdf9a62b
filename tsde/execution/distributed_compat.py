"""Every use of the internals of `distributed`. pyproject.toml bounds its version."""

import logging
from collections.abc import Awaitable, Callable
from typing import Any

from distributed import Client, Scheduler
from distributed.core import clean_exception
from distributed.protocol import Serialized, deserialize
from distributed.protocol.pickle import dumps


def get_scheduler_address(client: Any) -> str:
    return client.scheduler.address


def list_worker_addresses(scheduler: Scheduler) -> list[str]:
    return list(scheduler.workers)


async def call_on_worker(
    scheduler: Scheduler, address: str, function: Callable[..., Awaitable[Any]], *arguments: Any
) -> Any:
    """Do what `Client.run` does, from within the scheduler."""
    message = {"op": "run", "function": dumps(function), "args": dumps(arguments)}
    responses = await scheduler.broadcast(msg=message, workers=[address])
    return _deserialize_value(responses[address]["result"])


def mute_call_logging(function: Callable[..., Any]) -> None:
    """On a worker, suppress the line that is logged for each out-of-band call of `function`."""
    _muted_function_names.add(function.__name__)
    logging.getLogger("distributed.worker").addFilter(_is_unmuted)


def get_task_error(scheduler: Scheduler, key: str) -> BaseException:
    """Return the exception of the failed task that made the task `key` fail."""
    failed_task: Any = scheduler.tasks[key].exception_blame
    return _deserialize_value(failed_task.exception)


def release_detached_task(scheduler: Scheduler, key: str) -> None:
    """Undo `fire_and_forget`, which cancels the task `key` and the tasks that only it needs."""
    scheduler.client_releases_keys([key], "fire-and-forget")


def write_metadata(scheduler: Scheduler, key: str, value: Any) -> None:
    scheduler.set_metadata([key], value)


def remove_metadata(scheduler: Scheduler, key: str) -> None:
    scheduler.task_metadata.pop(key, None)


def fetch_metadata(client: Client, key: str, timeout_seconds: float) -> Any:
    """Like `Client.get_metadata` with a default of None, but with a timeout."""
    scheduler: Any = client.scheduler
    return client.sync(
        scheduler.get_metadata, keys=[key], default=None, callback_timeout=timeout_seconds
    )


_muted_function_names: set[str] = set()


def _is_unmuted(record: logging.LogRecord) -> bool:
    return not any(record.args == (name,) for name in _muted_function_names)


def _deserialize_value(value: Any) -> Any:
    if isinstance(value, Serialized):
        value = deserialize(value.header, value.frames)
    return clean_exception(value)[1] if isinstance(value, bytes) else value
