"""Fixtures for tests of input and output."""

from pathlib import Path

import pytest


@pytest.fixture
def write_file(tmp_path, monkeypatch):
    """A function that writes a text file in a temporary working directory and returns its name."""
    monkeypatch.chdir(tmp_path)

    def write_text(name, text):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text, encoding="utf-8")
        return name

    return write_text
