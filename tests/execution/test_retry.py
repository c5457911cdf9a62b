"""Retries of unreachable storage."""

import time

import pytest

from tsde.errors import StoreError, UnreachableError
from tsde.execution import retry


@pytest.fixture(autouse=True)
def short_retry_timeout(monkeypatch):
    monkeypatch.setattr(retry, "RETRY_TIMEOUT_SECONDS", 0.5)
    monkeypatch.setattr(retry, "_RETRY_INTERVAL_SECONDS", 0.01)


def test_timeout_counts_from_first_failure():
    attempts = []

    def fail_three_times():
        attempts.append(None)
        if len(attempts) == 1:
            time.sleep(0.6)
        if len(attempts) <= 3:
            raise UnreachableError
        return "done"

    assert retry.retry_on_storage_error(fail_three_times) == "done"


@pytest.mark.parametrize(
    ("error_class", "is_retried"), [(UnreachableError, True), (StoreError, False)]
)
def test_persistent_error_is_raised(error_class, is_retried):
    attempts = []

    def raise_error():
        attempts.append(None)
        raise error_class("down")

    with pytest.raises(error_class, match="down"):
        retry.retry_on_storage_error(raise_error)
    assert (len(attempts) > 1) == is_retried
