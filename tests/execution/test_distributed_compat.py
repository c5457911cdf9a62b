"""Each use of the internals of `distributed`, on a scheduler and a worker on loopback."""

import ast
import logging
from pathlib import Path

import pytest
from distributed import Client, Event, LocalCluster, fire_and_forget

import tsde
from tests.support.processes import wait_until
from tsde.execution import distributed_compat


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=1, threads_per_worker=2, processes=False, **options) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def scheduler(client):
    return client.cluster.scheduler


async def wrap_in_error(value):
    return KeyError(value)


def test_addresses(client, scheduler):
    assert distributed_compat.get_scheduler_address(client) == scheduler.address
    assert distributed_compat.list_worker_addresses(scheduler) == list(client.nthreads())


def test_scheduler_calls_function_on_worker_and_its_logging_can_be_muted(client, scheduler):
    def call_and_collect_log():
        messages = []
        handler = logging.Handler()
        handler.emit = lambda record: messages.append(record.getMessage())
        logger = logging.getLogger("distributed.worker")
        level = logger.level
        logger.setLevel(logging.INFO)
        logger.addHandler(handler)
        try:
            (address,) = client.nthreads()
            call = distributed_compat.call_on_worker
            result = client.sync(call, scheduler, address, wrap_in_error, 7)
        finally:
            logger.removeHandler(handler)
            logger.setLevel(level)
        assert repr(result) == "KeyError(7)"
        return "".join(messages)

    assert "wrap_in_error" in call_and_collect_log()
    distributed_compat.mute_call_logging(wrap_in_error)
    assert "wrap_in_error" not in call_and_collect_log()


def test_task_error_is_that_of_the_failed_dependency(client, scheduler):
    future = client.submit(str, client.submit(divmod, 1, 0))
    wait_until(future.done)
    assert isinstance(distributed_compat.get_task_error(scheduler, future.key), ZeroDivisionError)


def test_releasing_a_detached_task_cancels_it(client, scheduler):
    event = Event("release", client=client)
    future = client.submit(Event.wait, event, key="detached")
    fire_and_forget(future)
    future.release()
    wait_until(lambda: "detached" in scheduler.tasks)
    task = scheduler.tasks["detached"]
    wait_until(lambda: [state.client_key for state in task.who_wants] == ["fire-and-forget"])
    client.run_on_scheduler(
        lambda dask_scheduler: distributed_compat.release_detached_task(dask_scheduler, "detached")
    )
    assert "detached" not in scheduler.tasks
    event.set()


def test_metadata_round_trip(client, scheduler):
    distributed_compat.write_metadata(scheduler, "job", {"genes": 3})
    assert distributed_compat.fetch_metadata(client, "job", 30) == {"genes": 3}
    distributed_compat.remove_metadata(scheduler, "job")
    assert distributed_compat.fetch_metadata(client, "job", 30) is None


def test_no_other_module_imports_a_submodule_of_distributed():
    importers = {
        path.name
        for path in Path(tsde.__file__).parent.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text("utf-8")))
        if isinstance(node, ast.ImportFrom) and node.module.startswith("distributed.")
    }
    assert importers == {"distributed_compat.py"}
