"""A sample sheet with reordered rows describes the same stored study."""

import shutil

import numpy as np
import pytest
import xarray as xr
from pandas.testing import assert_frame_equal

import tsde
from tests.store.stores import FORMAT_1_ARCHIVE, read_all_files
from tsde.execution.runner import import_study
from tsde.io.study import extract_input_tables
from tsde.store.study import StudyStore, sort_samples_by_tissue


@pytest.fixture
def store(tmp_path):
    return StudyStore.from_directory(tmp_path)


def build_tables(study, layout):
    """Return the counts and the sample sheet of `study` in a `layout`.

    "repeated" lists the control's time-0 samples under both conditions, "copied" duplicates their
    counts, and "tissues" interleaves three tissues.
    """
    counts, sheet = extract_input_tables(study)
    baseline_groups = sheet[sheet["time"] == 0].groupby("condition")["sample"]
    control_names, treated_names = (list(names) for _, names in baseline_groups)
    if layout == "repeated":
        sheet["sample"] = sheet["sample"].replace(treated_names, control_names)
        counts = counts.drop(columns=treated_names)
    elif layout == "copied":
        counts[treated_names] = counts[control_names].to_numpy()
    elif layout == "tissues":
        sheet["tissue"] = np.resize(["gut", "liver", "lung"], len(sheet))
    return counts, sheet


def reverse_samples(study):
    return study.isel(sample=slice(None, None, -1))


@pytest.mark.parametrize("layout", ["plain", "repeated", "copied", "tissues"])
def test_reordered_sheet_matches_the_stored_study(study, store, tmp_path, layout):
    counts, sheet = build_tables(study, layout)
    original_study = sort_samples_by_tissue(tsde.read(counts, sheet))
    import_study(original_study, store)
    initial_files = read_all_files(tmp_path)
    for reordered_sheet in sheet[::-1], sheet.sample(frac=1, random_state=0):
        reordered_study = tsde.read(counts, reordered_sheet)
        aligned_study = store.align_study(sort_samples_by_tissue(reordered_study))
        xr.testing.assert_identical(aligned_study, original_study)
        import_study(reordered_study, store)
    assert read_all_files(tmp_path) == initial_files


@pytest.mark.parametrize("layout", ["plain", "repeated", "copied"])
def test_job_resumes_with_a_reordered_sheet(study, tmp_path, layout):
    counts, sheet = build_tables(study, layout)
    expected_table = tsde.results(tsde.jtk(tsde.read(counts, sheet), out=tmp_path))
    (tmp_path / "study.zarr/jtk/status/c/0").unlink()
    resumed_fit = tsde.jtk(tsde.read(counts, sheet.sample(frac=1, random_state=0)), out=tmp_path)
    assert_frame_equal(tsde.results(resumed_fit), expected_table, check_exact=True)


@pytest.mark.parametrize("column", ["sample", "time", "condition"])
def test_sheet_with_two_swapped_values_is_a_different_study(study, store, column):
    counts, sheet = extract_input_tables(study)
    import_study(study, store)
    row_labels = sheet.index[[0, -1]]
    sheet.loc[row_labels, column] = sheet.loc[row_labels[::-1], column].to_numpy()
    with pytest.raises(tsde.StoreError, match="other counts or samples"):
        import_study(tsde.read(counts, sheet[::-1]), store)


def test_unaligned_study_is_rejected(study, store):
    """Its design would index the wrong columns of the stored counts."""
    import_study(study, store)
    reordered_study = reverse_samples(study)
    with pytest.raises(tsde.StoreError, match="other counts or samples"):
        store.save_study(reordered_study, store.resolve_input_hash(reordered_study))


def test_restoring_sample_names_requires_the_original_order(study, store, tmp_path):
    import_study(study, store)
    (tmp_path / "study.zarr/sample/c/0").unlink()
    with pytest.raises(tsde.StoreError, match="original order"):
        import_study(reverse_samples(study), store)


def test_store_of_the_first_release_matches_its_reordered_study(store, tmp_path):
    shutil.unpack_archive(FORMAT_1_ARCHIVE, tmp_path)
    initial_files = read_all_files(tmp_path)
    import_study(reverse_samples(store.load_study()), store)
    assert read_all_files(tmp_path) == initial_files
