"""Job ownership: a lease with a fencing token, and the heartbeats of its holder.

The lease file with the highest number owns the output directory. Nothing is locked, so a dead job
blocks no other: the next job acquires a higher number. If the old job resumes, it finds that lease
before its next write, and stops.
"""

import json
import os
import time
import uuid
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import msgspec

from tsde.errors import JobError, StoppedError, StoreError
from tsde.store.directory import Directory
from tsde.store.records import JobStateRecord, LeaseFile, decode_record, encode_record

RECORDS_DIRECTORY = ".tsde-jobs"
HEARTBEAT_INTERVAL_SECONDS = 1.0
"""Also the time for which a validation of the lease is trusted."""

_LEASE_SUFFIX = ".claim"
_HEARTBEAT_SUFFIX = ".beat"
_TERMINAL_STATE_SUFFIX = ".end"
_SUMMARY_SUFFIX = ".brief"
_CANCELLATION_SUFFIX = ".cancel"


@dataclass(frozen=True)
class JobLease:
    directory: Directory
    """The output directory."""
    token: str = field(default_factory=lambda: uuid.uuid4().hex)

    def acquire(self, previous: LeaseRecord | None, job_key: Mapping[str, Any], host: str) -> bool:
        """Write the lease that follows `previous`. Return False if another job did so first."""
        lease_name = f"{previous.number + 1 if previous else 1}{_LEASE_SUFFIX}"
        content = LeaseFile(self.token, dict(job_key), host, time.time(), os.getpid())
        try:
            self._records.create_file(lease_name, encode_record(content))
        except PermissionError:
            raise StoreError(
                f"{self.directory} cannot be written to. To read an analysis there, use `tsde "
                "results DIR --out FILE` or `tsde.results`; to run one, choose another directory."
            ) from None
        file_names = self._records.list_names()
        latest = _select_latest_lease(self.directory, file_names)
        if latest is None or latest.lease != self:
            return False
        retained_names = {lease_name}
        if previous:  # a process that waits for the previous job may not have read these yet
            token = previous.lease.token
            retained_names |= {token + _TERMINAL_STATE_SUFFIX, token + _SUMMARY_SUFFIX}
        for name in set(file_names) - retained_names:
            with suppress(PermissionError):  # another user's file, in a sticky directory
                self._records.remove_file(name)
        return True

    def validate(self) -> None:
        """Raise unless this is the latest lease, and the job is not cancelled."""
        file_names = self._records.list_names()
        latest = _select_latest_lease(self.directory, file_names)
        if latest is None:
            raise JobError(
                f"the job's record is not in {self.directory}. That directory was removed, or is "
                "not the same on every worker: use a shared file system, or S3."
            )
        if latest.lease != self:
            raise StoppedError(f"another job has taken over {self.directory}.")
        if self.token + _CANCELLATION_SUFFIX in file_names:
            raise make_cancelled_error()

    def write_heartbeat(self, state: JobStateRecord) -> None:
        self.validate()
        self._write_state(_HEARTBEAT_SUFFIX, state)

    def write_terminal_state(self, state: JobStateRecord) -> None:
        """Write to a separate file, which a late heartbeat cannot replace."""
        if self._records.list_names():  # do not recreate a directory that the user removed
            self._write_state(_TERMINAL_STATE_SUFFIX, state)

    def read_state(self) -> JobStateRecord | None:
        """Return the terminal state, or else the last heartbeat."""
        # Listing makes an NFS client revalidate the directory. Opening a file that does not exist
        # yet would make it cache the miss.
        file_names = self._records.list_names()
        for name in self.token + _TERMINAL_STATE_SUFFIX, self.token + _HEARTBEAT_SUFFIX:
            if name not in file_names:
                continue
            if state := decode_record(self._records.read_file(name), JobStateRecord):
                return state
        return None

    def write_summary(self, summary: list[Any]) -> None:
        """Store the terminal summary, so that the client need not build the tables again."""
        self._records.replace_file(self.token + _SUMMARY_SUFFIX, json.dumps(summary).encode())

    def read_summary(self) -> list[Any]:
        return json.loads(self._records.read_file(self.token + _SUMMARY_SUFFIX) or b"[]")

    def cancel(self) -> None:
        self._records.create_file(self.token + _CANCELLATION_SUFFIX, b"cancel")

    def is_cancelled(self) -> bool:
        return self.token + _CANCELLATION_SUFFIX in self._records.list_names()

    @property
    def _records(self) -> Directory:
        return self.directory / RECORDS_DIRECTORY

    def _write_state(self, suffix: str, state: JobStateRecord) -> None:
        content = encode_record(msgspec.structs.replace(state, time=time.time()))
        self._records.replace_file(self.token + suffix, content)


@dataclass(frozen=True)
class LeaseRecord:
    """A lease as any process reads it from the output directory."""

    lease: JobLease
    number: int
    job_key: Mapping[str, Any]
    """Two jobs with equal keys would write the same results."""
    host: str
    """A host name, or "the scheduler ADDRESS"."""
    time: float
    """When it was acquired, in seconds since the epoch."""
    process_id: int | None = None


def make_cancelled_error() -> StoppedError:
    return StoppedError("the job was cancelled. Run the same command again to resume it.")


def read_latest_lease(directory: Directory) -> LeaseRecord | None:
    return _select_latest_lease(directory, (directory / RECORDS_DIRECTORY).list_names())


def _select_latest_lease(directory: Directory, file_names: list[str]) -> LeaseRecord | None:
    stems = (name.removesuffix(_LEASE_SUFFIX) for name in file_names)
    number = max((int(stem) for stem in stems if stem.isdecimal()), default=0)
    if not number:
        return None
    # A lease file can be listed before its content is visible, and a full disk leaves it empty.
    encoded = (directory / RECORDS_DIRECTORY).read_file(f"{number}{_LEASE_SUFFIX}")
    content = decode_record(encoded, LeaseFile) or LeaseFile()
    return LeaseRecord(
        lease=JobLease(directory, content.token),
        number=number,
        job_key=content.job_key,
        host=content.host,
        time=content.time or time.time(),
        process_id=content.process_id,
    )
