"""The store's format: other libraries read it, and tsde reads only what it needs."""

import asyncio
import gc
import json
import shutil
import weakref

import arviz
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from pandas.testing import assert_frame_equal
from zarr.buffer import default_buffer_prototype

import tsde
from tests.store.stores import FORMAT_1_ARCHIVE, read_all_files
from tsde.execution import runner
from tsde.methods.base import ChunkResult
from tsde.stats.status import GeneStatus
from tsde.store.analysis import AnalysisStore
from tsde.store.digest import compute_study_hash
from tsde.store.study import StudyStore
from tsde.summary.opening import open_results


@pytest.mark.filterwarnings("error")
def test_xarray_reads_the_store(finished_directory, small_study):
    tree = xr.open_datatree(finished_directory / "study.zarr", engine="zarr")
    assert tree.attrs["tsde_format"] == 1
    assert (tree["counts"].to_numpy() == small_study["counts"].to_numpy()).all()
    assert {"condition", "time", "replicate"} <= set(tree["counts"].coords)
    assert tree["dynb"].attrs["settings"]["seed"] == 0
    assert tree["dynb/posterior/log2_mean"].dims == ("chain", "draw", "condition", "time", "gene")
    assert_frame_equal(tsde.results(tree), tsde.results(finished_directory))


def test_consolidated_metadata_cover_every_analysis_and_are_not_parsed(output_directory):
    tsde.jtk(output_directory)
    root_metadata = json.loads((output_directory / "study.zarr/zarr.json").read_text())
    consolidated_paths = set(root_metadata["consolidated_metadata"]["metadata"])
    assert {"counts", "dynb/log10_bf", "jtk/tau"} <= consolidated_paths
    # zarr parses them even with use_consolidated=False, so the store must remove them.
    store = StudyStore.from_directory(output_directory).open_root().store
    document = asyncio.run(store.get("zarr.json", default_buffer_prototype()))
    assert json.loads(document.to_bytes())["consolidated_metadata"] is None


def test_arviz_reads_draws_that_agree_with_the_counts(finished_directory):
    fit = xr.open_datatree(finished_directory / "study.zarr", group="dynb", engine="zarr")
    table = tsde.results(fit).query("mean_count > 200 and not significant").set_index("gene")[:5]
    posterior = fit["posterior"].to_dataset().sel(gene=list(table.index))
    assert arviz.summary(posterior)["r_hat"].max() < 1.3
    means = (2 ** posterior["log2_mean"]).mean(["chain", "draw", "condition", "time"])
    assert means.to_numpy() == pytest.approx(table["mean_count"].to_numpy(), rel=0.25)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("notes.txt", "user data", "not a tsde store"),
        ("zarr.json", "{", "not a tsde store"),
        ("zarr.json", '{"zarr_format": 3, "node_type": "group"}', "not a tsde store"),
        (
            "zarr.json",
            '{"zarr_format": 3, "node_type": "group", "attributes": {"tsde_format": 9}}',
            "format 9",
        ),
    ],
)
def test_foreign_store_is_not_modified(small_study, tmp_path, name, text, message):
    path = tmp_path / "study.zarr" / name
    path.parent.mkdir()
    path.write_text(text)
    with pytest.raises(tsde.StoreError, match=message):
        tsde.dynb(small_study, out=tmp_path)
    assert read_all_files(tmp_path) == {path: text.encode()}


def test_new_thresholds_read_no_draws_and_no_counts(output_directory):
    default_table = tsde.results(output_directory)
    for name in "counts/c", "dynb/posterior/log2_mean/c":
        shutil.rmtree(output_directory / "study.zarr" / name)
    strict_table = tsde.results(output_directory, bf=1000, fold_change=3, fdr=0.01)
    is_strict_hit = (
        (default_table["log10_bf"] > 3)
        & (2 ** default_table["max_log2fc"].abs() > 3)
        & (default_table["qvalue"] <= 0.01)
    )
    assert strict_table["significant"].tolist() == is_strict_hit.tolist()
    assert 0 < is_strict_hit.sum() < default_table["significant"].sum()
    mean_lfdr = default_table["lfdr"][is_strict_hit].mean()
    assert strict_table.attrs["expected_false_share"] == pytest.approx(mean_lfdr)


def test_empty_roles_are_updated_without_changing_the_input_hash(study, tmp_path):
    store = StudyStore.from_directory(tmp_path)
    for roles in ["subject"], ["batch", "subject"], []:
        runner.import_study(study.assign_attrs(empty_roles=roles) if roles else study, store)
        assert store.load_study().attrs.get("empty_roles") == (roles or None)
        assert store.read_input_hash() == compute_study_hash(study)


def test_written_draws_are_freed_without_the_garbage_collector(output_directory):
    tissue = open_results(output_directory).select_tissue(None)
    schema = tissue.method.get_schema(tissue.design)
    analysis = AnalysisStore(StudyStore.from_directory(output_directory), "dynb")
    draws = np.zeros((2, 40, 2, 4, 64), np.int16)  # (chain, draw, condition, time, gene)
    draws_reference = weakref.ref(draws)
    statuses = np.full(64, GeneStatus.PENDING)
    result = ChunkResult({"status": statuses}, np.arange(64), {"log2_mean": draws})
    gc.disable()
    try:
        analysis.write_chunk(schema, slice(0, 64), result.get_values)
        del draws, result
        assert draws_reference() is None
    finally:
        gc.enable()


def test_store_of_the_first_release_opens_and_resumes(tmp_path):
    """It has no checksums and no job records, and omits chunks of fill values."""
    shutil.unpack_archive(FORMAT_1_ARCHIVE, tmp_path)
    released_tables = {name: pd.read_csv(tmp_path / f"{name}.csv") for name in ("dynb", "jtk")}
    for name, expected in released_tables.items():
        assert tsde.attach(tmp_path, analysis=name).status().state == "finished"
        table = tsde.results(tmp_path, analysis=name)
        assert_frame_equal(
            table[expected.columns].dropna(axis=1), expected.dropna(axis=1), check_dtype=False
        )
        assert table["qvalue"].to_numpy() == pytest.approx(expected["qvalue"], nan_ok=True)

    # That release used 64 lanes. The permutations do not depend on the lane count.
    pvalues = tsde.results(tsde.jtk(StudyStore.from_directory(tmp_path).load_study()))["pvalue"]
    expected_pvalues = released_tables["jtk"]["pvalue"]
    assert pvalues.to_numpy() == pytest.approx(expected_pvalues, rel=1e-4, nan_ok=True)

    stored_table = tsde.results(tmp_path, analysis="jtk")
    (tmp_path / "study.zarr/jtk/status/c/0").unlink()
    assert tsde.attach(tmp_path, analysis="jtk").status().state == "stopped"
    assert_frame_equal(tsde.results(tsde.jtk(tmp_path)), stored_table, rtol=1e-4)
