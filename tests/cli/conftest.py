"""Fixtures of the tests of commands."""

import pytest


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    """Relative paths resolve within `tmp_path`."""
    monkeypatch.chdir(tmp_path)
