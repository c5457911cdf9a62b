"""Long lines and runs of blank or short lines, in every text input, use bounded memory."""

import gzip
import tracemalloc
from pathlib import Path

import pytest
import xarray as xr

import tsde
from tests.support.tiny_study import build_counts, build_sheet
from tsde import InputError

MAX_LINE_LENGTH = 2**22
TEXT_BY_INPUT = {
    "counts": build_counts().assign(**{f"note{i}": "x" for i in range(20)}).to_csv(),
    "samples": build_sheet(**{f"note{i}": "x" for i in range(20)}).to_csv(index=False),
    "size_factors": "sample,size_factor\na,1\nb,2\nc,1\nd,2\n",
    "lengths": (build_counts() + 900).to_csv(),
    "spike_ins": "g1\ng3\n",
}


def read_with_padding(name, padding):
    """Read the study with `padding` inserted before the last line of the input `name`."""
    *lines, last_line = TEXT_BY_INPUT[name].splitlines(keepends=True)
    content = "".join([*lines, padding, last_line]).encode()
    path = f"{name}.csv.gz"
    Path(path).write_bytes(gzip.compress(content, 1))
    return tsde.read(**{"counts": build_counts(), "samples": build_sheet(), name: path})


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("name", TEXT_BY_INPUT)
def test_four_million_blank_lines_are_skipped(name):
    expected = read_with_padding(name, "")
    tracemalloc.start()
    try:
        study = read_with_padding(name, "\n" * 4_000_000)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    xr.testing.assert_identical(study, expected)
    assert peak_bytes < 50e6


@pytest.mark.parametrize("name", TEXT_BY_INPUT)
def test_line_length_limit_is_enforced_after_head(name):
    line_number = TEXT_BY_INPUT[name].count("\n") + 200
    with pytest.raises(InputError, match=f"line {line_number} exceeds the limit of 4,194,304"):
        read_with_padding(name, "\n" * 200 + "x" * MAX_LINE_LENGTH + "\n")


def test_line_numbers_include_skipped_lines():
    with pytest.raises(InputError, match="line 5000004: the count of gene 'bad' in sample 'b'"):
        read_with_padding("counts", "\n" * 5_000_000 + "bad,1,-1,1,1\n")


@pytest.mark.parametrize("name", ["counts", "samples"])
def test_run_of_short_lines_is_rejected_before_it_is_padded(name):
    with pytest.raises(InputError, match=r"lines have on average far fewer than 2\d fields"):
        read_with_padding(name, "#\n" * 300_000)


def test_nul_after_head_is_rejected():
    with pytest.raises(InputError, match="not UTF-8 text"):
        read_with_padding("counts", "\n" * 200 + "g0,1\x0023,1,1,1\n")
