"""A rerun checks the algorithm version, uses the stored design, and restores lost arrays."""

import json
import shutil

import numpy as np
import pytest
import xarray as xr
import zarr
from pandas.testing import assert_frame_equal

import tsde
from tsde.methods import design_builder
from tsde.methods.dynb.method import DynbMethod
from tsde.store import analysis, records
from tsde.store.directory import Directory
from tsde.store.lease import JobLease, read_latest_lease
from tsde.summary.opening import open_results

OPTIONS = {"chunk_size": 100, "draws": 10}


@pytest.fixture(scope="module")
def finished_directory(small_study, tmp_path_factory):
    directory = tmp_path_factory.mktemp("finished")
    tsde.dynb(small_study, out=directory, **OPTIONS)
    return directory


@pytest.fixture
def directory(finished_directory, tmp_path):
    return shutil.copytree(finished_directory, tmp_path / "run")


def read_store_files(directory):
    paths = (directory / "study.zarr/dynb").rglob("*")
    return {path.relative_to(directory): path.read_bytes() for path in paths if path.is_file()}


def edit_attributes(directory, **attributes):
    zarr.open_group(directory / "study.zarr/dynb", mode="r+").update_attributes(attributes)


def test_analysis_records_method_versions_and_design(finished_directory):
    document = json.loads((finished_directory / "study.zarr/dynb/zarr.json").read_text())
    attributes = document["attributes"]
    assert attributes["method_name"] == "dynb"
    assert attributes["algorithm_version"] == DynbMethod.algorithm_version
    assert attributes["schema_version"] == 2
    assert set(attributes["design"]) == {
        *("conditions", "samples", "membership", "time", "series", "subject", "covariates"),
        *("covariate_names", "series_labels", "anchor", "pairs", "borrowed_baseline"),
    }


def test_design_record_has_every_field_of_the_design(finished_directory):
    design = open_results(finished_directory).tissues[""].design
    assert set(records.DesignRecord.__struct_fields__) == set(design.__dataclass_fields__)


def test_reading_does_not_apply_design_rules(finished_directory, monkeypatch):
    expected_table = tsde.hits(finished_directory)
    monkeypatch.setattr(design_builder, "infer_design", None)
    assert_frame_equal(tsde.hits(finished_directory), expected_table)


def test_resume_uses_stored_design_after_sample_order_rule_changes(directory, monkeypatch):
    expected_files = read_store_files(directory)
    compute_row_order = design_builder.compute_row_order
    monkeypatch.setattr(
        design_builder, "compute_row_order", lambda sheet: compute_row_order(sheet)[::-1]
    )
    (directory / "study.zarr/dynb/status/c/1").unlink()
    tsde.dynb(directory, **OPTIONS)
    assert read_store_files(directory) == expected_files


@pytest.mark.parametrize("lost_path", ["status/c/1", "log10_bf/c/1", "log10_bf/zarr.json"])
def test_incomplete_analysis_of_other_algorithm_is_refused(directory, monkeypatch, lost_path):
    (directory / "study.zarr/dynb" / lost_path).unlink()
    expected_files = read_store_files(directory)
    monkeypatch.setattr(DynbMethod, "algorithm_version", DynbMethod.algorithm_version + 1)
    message = r"version \d of the algorithm.*Finish it with .* or choose another output directory"
    with pytest.raises(tsde.StoreError, match=message):
        tsde.dynb(directory, **OPTIONS)
    assert read_store_files(directory) == expected_files


def test_finished_analysis_of_other_algorithm_is_kept_with_warning(directory, monkeypatch, caplog):
    expected_table = tsde.results(directory)
    monkeypatch.setattr(DynbMethod, "algorithm_version", DynbMethod.algorithm_version + 1)
    assert_frame_equal(tsde.results(tsde.dynb(directory, **OPTIONS)), expected_table)
    assert "of the algorithm, and are kept" in caplog.text


def test_other_package_version_with_same_algorithm_resumes(directory):
    expected_table = tsde.results(directory)
    edit_attributes(directory, versions={"tsde": "0.0.1"})
    (directory / "study.zarr/dynb/status/c/1").unlink()
    assert_frame_equal(tsde.results(tsde.dynb(directory, **OPTIONS)), expected_table)


def test_method_of_newer_version_is_named(directory):
    edit_attributes(directory, method_name="future")
    with pytest.raises(tsde.StoreError, match=r"'future'.*Upgrade tsde"):
        tsde.results(directory)


@pytest.mark.parametrize(
    "lost_path", ["log10_bf", "status", "time", "size_factor/c", "posterior/log2_mean", "posterior"]
)
def test_rerun_restores_a_lost_array(directory, lost_path):
    expected_files = read_store_files(directory)
    shutil.rmtree(directory / "study.zarr/dynb" / lost_path)
    tsde.dynb(directory, **OPTIONS)
    assert read_store_files(directory) == expected_files


def test_restoring_size_factors_refits_no_gene(directory, monkeypatch):
    expected_table = tsde.results(directory)
    (directory / "study.zarr/dynb/size_factor/c/0").unlink()
    assert_frame_equal(tsde.results(directory), expected_table)
    monkeypatch.setattr(DynbMethod, "fit_chunk", None)
    assert np.isfinite(tsde.dynb(directory, **OPTIONS)["size_factor"]).all()


def test_interrupted_restore_keeps_the_results(directory, monkeypatch):
    def raise_interrupt(*_):
        raise KeyboardInterrupt

    expected_table = tsde.results(directory)
    shutil.rmtree(directory / "study.zarr/dynb/posterior")
    monkeypatch.setattr(analysis, "create_array", raise_interrupt)
    with pytest.raises(KeyboardInterrupt):
        tsde.dynb(directory, **OPTIONS)
    assert_frame_equal(tsde.results(directory), expected_table)


def test_lost_status_is_restored_with_the_stored_chunk_size(directory):
    expected_files = read_store_files(directory)
    shutil.rmtree(directory / "study.zarr/dynb/status")
    tsde.dynb(directory, draws=10, chunk_size=70)
    assert read_store_files(directory) == expected_files


def test_lost_chunk_is_detected_through_plain_xarray(small_study, tmp_path):
    tsde.dynb(small_study, out=tmp_path, draws=0)
    (tmp_path / "study.zarr/dynb/log2fc/c/0/0/0").unlink()
    tree = xr.open_datatree(tmp_path / "study.zarr", engine="zarr")
    with pytest.raises(tsde.StoreError, match="results of finished genes are missing"):
        tsde.fold_changes(tree, "gene001")


def test_job_key_keeps_an_infinite_threshold(tmp_path):
    job_key = {"tables": {"bf": float("inf")}}
    assert JobLease(Directory(str(tmp_path))).acquire(None, job_key, "node1")
    assert read_latest_lease(Directory(str(tmp_path))).job_key == job_key


def test_restoring_an_array_keeps_the_stored_thresholds(directory):
    edit_attributes(directory, thresholds={"bf": 3, "fold_change": 1.5, "fdr": 0.1})
    shutil.rmtree(directory / "study.zarr/dynb/log2fc")
    with pytest.raises(tsde.StoreError, match=r"damaged \(its `log2fc` is missing"):
        tsde.results(directory)
    assert tsde.results(tsde.dynb(directory, **OPTIONS)).attrs["fold_change"] == 1.5


def test_curves_do_not_build_the_results_table(finished_directory, monkeypatch):
    monkeypatch.setattr(DynbMethod, "build_table", None)
    assert np.isfinite(tsde.curves(finished_directory, "gene007")["log2_mean"]).all()
    assert np.isfinite(tsde.fold_changes(finished_directory, "gene007")["log2fc"]).all()


@pytest.mark.parametrize("read_table", [tsde.curves, tsde.fold_changes, tsde.plot_samples])
def test_lazy_readers_refuse_an_unfinished_analysis(directory, read_table):
    (directory / "study.zarr/dynb/status/c/1").unlink()
    with pytest.raises(tsde.StoreError, match="unfinished: 200 of 300 genes"):
        read_table(directory)
