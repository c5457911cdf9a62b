"""Validation of the paths that name a store or an output file."""

import pytest

import tsde
from tsde.store.directory import resolve_address


@pytest.mark.parametrize(
    ("location", "message"),
    [
        ("", "is empty"),
        (" \t", "is empty"),
        ("file://", "is empty"),
        ("~no-such-user", "'~no-such-user', which is no user's home"),
        ("~no-such-user/run", "'./~no-such-user/run'"),
    ],
)
def test_invalid_output_path_is_rejected(small_study, tmp_path, monkeypatch, location, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(tsde.InputError, match=message):
        tsde.jtk(small_study, out=location)
    assert list(tmp_path.iterdir()) == []


def test_paths_suggested_by_errors_resolve(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    assert resolve_address(".") == str(tmp_path)
    assert resolve_address("~/run") == str(tmp_path / "home/run")
    assert resolve_address("./~x") == str(tmp_path / "~x")


def test_url_with_a_password_is_rejected_without_echoing_it(small_study):
    with pytest.raises(tsde.InputError, match="no password") as error_info:
        tsde.jtk(small_study, out="s3://me:hunter2@lab/run")
    assert "hunter2" not in str(error_info.value)
