"""Job records on network file systems, which cache metadata and can respond slowly."""

import errno
import os
import socket
import time
from dataclasses import dataclass, field
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from fsspec.implementations.local import LocalFileSystem
from zarr.storage import LocalStore

import tsde
from tsde.execution import monitor
from tsde.store import mounts
from tsde.store.directory import Directory
from tsde.store.lease import JobLease, read_latest_lease
from tsde.store.records import JobStateRecord
from tsde.store.study import StudyStore


@pytest.fixture
def set_mount(monkeypatch, tmp_path):
    """A function that lists `tmp_path` in the mount table, with a type and options."""

    def patch_mount_table(fstype, options="rw"):
        table = [
            SimpleNamespace(mountpoint="/", fstype="ext4", opts="rw"),
            SimpleNamespace(mountpoint=str(tmp_path), fstype="autofs", opts="rw"),
            SimpleNamespace(mountpoint=str(tmp_path), fstype=fstype, opts=options),
        ]
        monkeypatch.setattr(psutil, "disk_partitions", lambda all: table)
        mounts.get_cache_timeout.cache_clear()

    yield patch_mount_table
    mounts.get_cache_timeout.cache_clear()


@dataclass
class SimulatedClock:
    """Simulated time for `monitor`. `events` maps a time to an action of another host."""

    now: float = 0
    events: dict = field(default_factory=dict)

    def sleep(self, seconds):
        self.now += seconds
        for event_time in list(self.events):
            if event_time <= self.now:
                self.events.pop(event_time)()


@pytest.fixture
def clock(monkeypatch):
    clock = SimulatedClock()
    time_module = SimpleNamespace(monotonic=lambda: clock.now, sleep=clock.sleep, time=time.time)
    monkeypatch.setattr(monitor, "time", time_module)
    return clock


@dataclass
class SimulatedNfsClient:
    """Caches listings, misses and file contents for `timeout` seconds.

    With `close_to_open`, the default of a set_mount, opening a directory or an existing file
    revalidates it. Without, as with the option `nocto`, nothing does.
    """

    clock: SimulatedClock
    timeout: float
    close_to_open: bool
    cache: dict = field(default_factory=dict)
    """The expiry time and the value, by directory address or file name."""

    def patch_directory_reads(self, monkeypatch):
        list_names = Directory.list_names
        read_file = Directory.read_file

        def list_cached_names(directory):
            if self.close_to_open:
                self.cache.clear()
            return self._get_or_fetch(directory.address, lambda: list_names(directory))

        def read_cached_file(directory, name):
            _, cached_content = self.cache.get(name, (0, None))
            if self.close_to_open and cached_content is not None:
                del self.cache[name]
            return self._get_or_fetch(name, lambda: read_file(directory, name))

        monkeypatch.setattr(Directory, "list_names", list_cached_names)
        monkeypatch.setattr(Directory, "read_file", read_cached_file)

    def _get_or_fetch(self, key, fetch):
        if key not in self.cache or self.clock.now >= self.cache[key][0]:
            self.cache[key] = self.clock.now + self.timeout, fetch()
        return self.cache[key][1]


def start_job(directory, host="node17"):
    """Write the lease and the first heartbeat of a job on `host`, and return its LeaseRecord."""
    lease = JobLease(Directory(str(directory)))
    lease.acquire(None, {}, host)
    lease.write_heartbeat(JobStateRecord())
    return read_latest_lease(lease.directory)


@pytest.mark.parametrize(
    ("timeout", "close_to_open", "expected_seconds"),
    [(60, True, 3), (60, False, 60), (180, False, 180)],
)
def test_finished_job_is_not_reported_as_stopped(
    tmp_path, monkeypatch, set_mount, clock, timeout, close_to_open, expected_seconds
):
    set_mount("nfs4", f"rw,vers=4.2,acdirmax={timeout}")
    job = start_job(tmp_path)
    clock.events[3] = lambda: job.lease._write_state(".end", JobStateRecord("finished"))
    SimulatedNfsClient(clock, timeout, close_to_open).patch_directory_reads(monkeypatch)
    assert [record.state for record in monitor.iterate_job_states(job, None)] == ["finished"]
    assert int(clock.now) == expected_seconds


def test_running_job_with_cached_heartbeats_is_not_reported_as_stopped(
    tmp_path, monkeypatch, set_mount, clock, caplog
):
    set_mount("nfs")
    job = start_job(tmp_path)
    clock.events = dict.fromkeys(
        range(1, 99), lambda: job.lease._write_state(".beat", JobStateRecord())
    )
    SimulatedNfsClient(clock, 60, close_to_open=False).patch_directory_reads(monkeypatch)
    assert monitor.poll_job_state(job, None).state == "running"
    assert caplog.text.count("Waiting up to 60 s more") == 1


@pytest.mark.parametrize(
    ("fstype", "options", "is_local", "expected_seconds"),
    [
        ("nfs4", "rw", False, 68),
        ("nfs", "rw,noac,acregmax=0,acdirmax=0", False, 8),
        ("fuse.sshfs", "rw", False, 68),
        ("xfs", "rw", False, 8),
        ("lustre", "rw", False, 8),
        ("nfs4", "rw", True, 1),
    ],
)
def test_stopped_job_is_detected_once_the_cache_expires(
    tmp_path, monkeypatch, set_mount, clock, fstype, options, is_local, expected_seconds
):
    set_mount(fstype, options)
    monkeypatch.setattr(psutil, "pid_exists", lambda _: False)
    job = start_job(tmp_path, socket.gethostname() if is_local else "node17")
    assert monitor.poll_job_state(job, None).state == "stopped"
    assert int(clock.now) == expected_seconds


def test_heartbeat_read_is_retried_after_a_stale_file_handle(tmp_path, monkeypatch, clock):
    job = start_job(tmp_path)
    read_file = LocalFileSystem.cat_file
    pending_errors = [OSError(errno.ESTALE, os.strerror(errno.ESTALE))]

    def read_file_failing_once(file_system, path):
        if pending_errors:
            raise pending_errors.pop()
        return read_file(file_system, path)

    monkeypatch.setattr(LocalFileSystem, "cat_file", read_file_failing_once)
    assert monitor.poll_job_state(job, None).state == "running"
    assert pending_errors == []


def test_lease_hidden_by_a_cached_listing_is_not_overwritten(tmp_path, monkeypatch):
    job = start_job(tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(Directory, "list_names", lambda _: [])
        assert not JobLease(job.lease.directory).acquire(None, {}, "node1")
    assert read_latest_lease(job.lease.directory) == job


def test_results_are_read_despite_cached_misses(small_study, tmp_path, monkeypatch, set_mount):
    set_mount("nfs4")
    expected = tsde.results(tsde.jtk(small_study, out=tmp_path))
    root = Path(StudyStore.from_directory(tmp_path).address)
    cached_misses = {root / "jtk", root / "jtk/status/c", root / "jtk/tau/c/0/0"}
    get_key = LocalStore.get
    scandir = os.scandir

    async def get_cached_key(store, key, *arguments):
        is_hidden = any((root / key).is_relative_to(path) for path in set(cached_misses))
        return None if is_hidden else await get_key(store, key, *arguments)

    def open_directory(directory):
        child_paths = [path for path in set(cached_misses) if path.parent == directory]
        cached_misses.difference_update(child_paths)
        return scandir(directory)

    monkeypatch.setattr(LocalStore, "get", get_cached_key)
    monkeypatch.setattr(os, "scandir", open_directory)
    assert tsde.results(tmp_path).equals(expected)


def test_slow_storage_does_not_cause_a_heartbeat_timeout(tmp_path, monkeypatch, clock):
    job = start_job(tmp_path)
    heartbeat = JobStateRecord(time=time.time())
    long_delay = 1.2 * monitor.HEARTBEAT_TIMEOUT_SECONDS
    responses = iter(
        [(0, heartbeat), (long_delay, heartbeat), (0, heartbeat), (0, JobStateRecord("finished"))]
    )

    def read_state_with_delay(_lease):
        delay_seconds, state = next(responses)
        clock.sleep(delay_seconds)
        return state

    monkeypatch.setattr(JobLease, "read_state", read_state_with_delay)
    assert monitor.poll_job_state(job, None).state == "finished"
