"""A damaged store yields no table, and a rerun restores its results and its study."""

import shutil

import numpy as np
import pytest
import xarray as xr
from pandas.testing import assert_frame_equal

import tsde
from tests.store.stores import DAMAGE_FUNCTIONS, DYNB_OPTIONS, add_symbols, read_all_files
from tests.support.commands import run_command
from tsde import StoreError
from tsde.store.study import StudyStore


@pytest.fixture(scope="module")
def full_study(study):
    """The study with every optional array of floats and of text."""
    offset = np.random.default_rng(0).normal(0, 0.1, study["counts"].shape).astype(np.float32)
    size_factor = np.linspace(0.5, 2, study.sizes["sample"])
    study = study.assign(offset=(("gene", "sample"), offset))
    return add_symbols(study).assign_coords(size_factor=("sample", size_factor))


@pytest.fixture(scope="module")
def intact_directory(full_study, tmp_path_factory):
    """An output directory with a JTK analysis of `full_study`."""
    directory = tmp_path_factory.mktemp("intact")
    tsde.jtk(full_study, out=directory)
    return directory


@pytest.mark.parametrize("variable", ["log10_bf", "log2fc"])
def test_missing_result_chunk_is_reported_as_damage(output_directory, variable):
    next((output_directory / "study.zarr/dynb" / variable / "c").rglob("2")).unlink()
    with pytest.raises(StoreError, match="damaged"):
        tsde.results(output_directory)


def test_empty_result_chunk_and_missing_counts_are_reported_as_damage(output_directory):
    (output_directory / "study.zarr/dynb/log10_bf/c/0").write_bytes(b"")
    with pytest.raises(StoreError, match="damaged"):
        tsde.results(output_directory)
    for name in "counts/c", "dynb/status/c":
        shutil.rmtree(output_directory / "study.zarr" / name)
    with pytest.raises(StoreError, match="counts/c/0/0 is missing"):
        tsde.dynb(output_directory, **DYNB_OPTIONS)


@pytest.mark.parametrize("damage", DAMAGE_FUNCTIONS)
@pytest.mark.parametrize("key", ["status/c/2", "mean_count/c/2", "outlier/c/2", "rhat/c/2"])
def test_only_the_damaged_result_chunk_is_refitted(
    finished_directory, output_directory, fitted_slices, key, damage
):
    DAMAGE_FUNCTIONS[damage](output_directory / "study.zarr/dynb" / key)
    with pytest.raises(StoreError, match=r"damaged|unfinished"):
        tsde.results(output_directory)
    fit = tsde.dynb(output_directory, **DYNB_OPTIONS)
    assert_frame_equal(tsde.results(fit), tsde.results(finished_directory))
    assert fitted_slices == [slice(128, 192)]


@pytest.mark.parametrize(
    ("key", "damage"),
    [
        *(("counts/c/0/0", damage) for damage in DAMAGE_FUNCTIONS),
        ("counts/zarr.json", "deleted"),
        ("counts/zarr.json", "truncated"),
        ("offset/c/0/0", "corrupted"),
        ("offset", "array deleted"),
        ("size_factor", "array deleted"),
        ("gene/c/0", "deleted"),
        ("sample/c/0", "truncated"),
        ("time/c/0", "corrupted"),
        ("symbol/c/0", "deleted"),
        ("symbol", "array deleted"),
        ("jtk/symbol/c/0", "truncated"),
    ],
)
def test_damaged_study_array_is_restored_without_a_refit(
    full_study, intact_directory, tmp_path, fitted_slices, caplog, key, damage
):
    directory = shutil.copytree(intact_directory, tmp_path / "run")
    damage_path = (DAMAGE_FUNCTIONS | {"array deleted": shutil.rmtree})[damage]
    damage_path(directory / "study.zarr" / key)
    fit = tsde.jtk(full_study, out=directory)
    assert fitted_slices == []
    array_path = key.partition("/c/")[0].removesuffix("/zarr.json")
    assert f"Restored the damaged array '{array_path}' from the input" in caplog.text
    xr.testing.assert_identical(
        StudyStore.from_directory(directory).load_study(),
        StudyStore.from_directory(intact_directory).load_study(),
    )
    assert_frame_equal(tsde.results(fit), tsde.results(intact_directory))


def test_intact_study_is_not_rewritten(full_study, intact_directory, caplog):
    def get_modification_times():
        paths = (intact_directory / "study.zarr").glob("*/**/*")
        return {path: path.stat().st_mtime_ns for path in paths if "c" in path.parts}

    initial_times = get_modification_times()
    tsde.jtk(full_study, out=intact_directory)
    assert get_modification_times() == initial_times
    assert "Restored" not in caplog.text


@pytest.mark.parametrize("command", ["jtk", "import"])
def test_error_names_a_command_that_repairs_the_store(input_files, tmp_path, caplog, command):
    directory = tmp_path / "run"
    run_command("jtk", *input_files, "--out", directory)
    expected_table = (directory / "jtk.tsv").read_bytes()
    (directory / "study.zarr/counts/c/0/0").unlink()
    assert "COUNTS SAMPLES --out DIR" in run_command("jtk", directory, exit_code=1)
    run_command(command, *input_files, "--out", directory)
    assert "Restored the damaged array 'counts'" in caplog.text
    run_command("jtk", directory)
    assert (directory / "jtk.tsv").read_bytes() == expected_table


def test_different_counts_do_not_repair_a_store(full_study, intact_directory, tmp_path):
    directory = shutil.copytree(intact_directory, tmp_path / "run")
    (directory / "study.zarr/counts/c/0/0").unlink()
    initial_files = read_all_files(directory)
    with pytest.raises(StoreError, match="other counts or samples"):
        tsde.jtk(full_study.assign(counts=full_study["counts"] + 1), out=directory)
    assert read_all_files(directory) == initial_files
