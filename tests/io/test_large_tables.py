"""Tables that are read in blocks and spilled to disk, tested with reduced limits."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import tsde
from tests.support.tiny_study import build_counts, build_sheet
from tsde import InputError
from tsde.execution.runner import import_study
from tsde.io.counts import disk_array, gene_columns
from tsde.io.formats import delimited
from tsde.io.validation import validate_study
from tsde.store import digest, study_arrays
from tsde.store.study import StudyStore, compute_study_hash


@pytest.fixture
def set_block_size(monkeypatch):
    def set_limits(value_count):
        monkeypatch.setattr(delimited, "_CHARACTERS_PER_BLOCK", 4 * value_count)
        monkeypatch.setattr(delimited, "_CHARACTERS_PER_COLUMN", 1)
        monkeypatch.setattr(disk_array, "MAX_VALUES_IN_MEMORY", value_count)
        monkeypatch.setattr(disk_array, "_VALUES_PER_BLOCK", value_count)
        for module in digest, study_arrays:
            monkeypatch.setattr(module, "COUNTS_PER_CHUNK", value_count // 4)

    return set_limits


@pytest.mark.parametrize("last_value", [7, 7.5, np.nan])
def test_study_and_hash_are_independent_of_block_size(
    small_tables, input_files, set_block_size, last_value
):
    table = small_tables[0].astype(object)
    table.iloc[-1, -1] = last_value
    table.to_csv(input_files[0], sep="\t", index=False)
    eager_study = tsde.read(*input_files)
    expected_hash = compute_study_hash(eager_study)
    set_block_size(1000)
    lazy_study = tsde.read(*input_files)
    assert compute_study_hash(validate_study(lazy_study)) == expected_hash
    xr.testing.assert_identical(pickle.loads(pickle.dumps(lazy_study)), eager_study)
    indexers = {"gene": [299, 0, 5], "sample": [3, 1]}
    xr.testing.assert_identical(lazy_study.isel(indexers), eager_study.isel(indexers))
    lazy_study["counts"][0, 0] = 12345
    assert lazy_study["counts"][0, 0] == 12345


def test_error_in_later_block_has_correct_line_number(input_files, set_block_size):
    set_block_size(1000)
    input_files[0].write_text(input_files[0].read_text().replace("gene290\t", "\n\ngene290\t-1"))
    with pytest.raises(InputError, match=r"line 293: the count of gene 'gene290'"):
        tsde.read(*input_files)


def test_import_peak_memory_is_below_count_matrix_size(tmp_path, set_block_size):
    set_block_size(2**15)
    values = np.random.default_rng(0).integers(100, size=(10_000, 100))
    sample_names = [f"s{i}" for i in range(100)]
    pd.DataFrame(values, columns=sample_names).rename("g{}".format).to_csv(tmp_path / "c")
    samples = pd.DataFrame({"sample": sample_names, "condition": "x", "time": range(100)})
    store = StudyStore.from_directory(tmp_path / "run")
    tracemalloc.start()
    try:
        import_study(validate_study(tsde.read(tmp_path / "c", samples)), store)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < 0.75 * values.nbytes
    np.testing.assert_array_equal(np.vstack(list(store.iterate_counts(np.arange(100)))), values)


def test_gene_limit_is_enforced_before_end_of_file(input_files, set_block_size, monkeypatch):
    set_block_size(1000)
    monkeypatch.setattr(gene_columns, "MAX_GENES", 100)
    input_files[0].write_text(input_files[0].read_text() + "truncated\n")
    with pytest.raises(InputError, match="over 100 genes"):
        tsde.read(*input_files)


def test_sample_limit_is_enforced():
    with pytest.raises(InputError, match="over 10,000 samples"):
        tsde.read(build_counts(), pd.concat([build_sheet()] * 2501, ignore_index=True))
