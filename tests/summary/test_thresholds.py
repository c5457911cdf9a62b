"""The thresholds of the table in the output directory are the analysis's defaults."""

import io
import shutil

import pandas as pd
import pytest
import xarray as xr
from distributed import Client, LocalCluster
from zarr.storage import LocalStore

import tsde
from tests.support.commands import run_command

LOOSE_THRESHOLDS = {"bf": 3, "fold_change": 1.2, "fdr": 0.05}
DEFAULT_THRESHOLDS = {"bf": 10, "fold_change": 2, "fdr": 0.05}
LOOSE_FLAGS = "--bf", 3, "--fold-change", 1.2
LOOSE_RULE = "Bayes factor > 3, fold change > 1.2, q <= 0.05"


@pytest.fixture(scope="module")
def template_directory(small_study, tmp_path_factory):
    directory = tmp_path_factory.mktemp("thresholds") / "run"
    tsde.dynb(small_study, out=directory, draws=0)
    tsde.jtk(small_study, out=directory)
    return directory


@pytest.fixture
def directory(template_directory, tmp_path):
    return shutil.copytree(template_directory, tmp_path / "run")


def get_thresholds(fit, **options):
    attributes = tsde.results(fit, **options).attrs
    return {name: attributes[name] for name in DEFAULT_THRESHOLDS if name in attributes}


@pytest.mark.parametrize("command", [("dynb", "--draws", 0), ("results",)])
def test_later_calls_use_the_stored_thresholds(directory, command):
    hit_count = tsde.results(directory, **LOOSE_THRESHOLDS)["significant"].sum()
    assert hit_count > tsde.results(directory)["significant"].sum()
    expected_changes = tsde.fold_changes(directory, "gene001", fold_change=1.2)
    run_command(*command, directory, *LOOSE_FLAGS)
    table = (directory / "dynb.tsv").read_text()

    assert f"{hit_count} hits ({LOOSE_RULE})" in run_command("hits", directory)
    assert LOOSE_RULE in run_command("report", directory)
    assert f"<b>{hit_count}</b> of" in (directory / "report.html").read_text("utf-8")
    assert LOOSE_RULE in run_command("plot", directory, "gene001", "--format", "svg")
    notice, _, printed_table = run_command("curves", directory, "gene001").partition("\n")
    assert notice == "Using the stored --fold-change 1.2"
    p_up = pd.read_csv(io.StringIO(printed_table), sep="\t")["p_up"]
    assert list(p_up) == pytest.approx(list(expected_changes["p_up"]), abs=1e-5)
    assert tsde.fold_changes(directory, "gene001").equals(expected_changes)
    assert len(tsde.hits(directory)) == hit_count
    assert get_thresholds(tsde.dynb(directory, draws=0)) == LOOSE_THRESHOLDS
    assert (
        get_thresholds(xr.open_datatree(directory / "study.zarr", engine="zarr"))
        == LOOSE_THRESHOLDS
    )
    for rerun_command in ("dynb", "--draws", 0), ("results",):
        run_command(*rerun_command, directory)
        assert (directory / "dynb.tsv").read_text() == table


def test_each_threshold_and_analysis_is_stored_separately(directory):
    run_command("results", directory, "--bf", 3)
    run_command("dynb", directory, "--draws", 0, "--fold-change", 1.2)
    run_command("jtk", directory, "--fdr", 0.5)
    assert get_thresholds(directory) == LOOSE_THRESHOLDS
    assert get_thresholds(directory, analysis="jtk") == {"fdr": 0.5}
    assert get_thresholds(directory, bf=0) == LOOSE_THRESHOLDS | {"bf": 0}
    assert "Thresholds of jtk: q <= 0.5" in run_command("report", directory)
    run_command("results", directory, "--bf", 10, "--fold-change", 2)
    assert get_thresholds(directory) == DEFAULT_THRESHOLDS


def test_only_the_table_in_the_output_directory_sets_defaults(directory, tmp_path):
    run_command("results", directory, *LOOSE_FLAGS)
    for output_path in "-", tmp_path / "other.tsv":
        run_command("results", directory, "--bf", 100, "--out", output_path)
    run_command("hits", directory, "--bf", 100)
    tsde.results(directory, bf=100)
    (directory / "dynb.tsv").write_text("edited")
    run_command("results", directory, "--bf", 100, exit_code=1)
    assert get_thresholds(directory) == LOOSE_THRESHOLDS


def test_read_only_store_still_exports_its_table(directory, monkeypatch):
    async def raise_permission_error(*_):
        raise PermissionError(13, "Permission denied")

    monkeypatch.setattr(
        LocalStore, "set", raise_permission_error
    )  # file modes do not restrict root
    assert "Warning" not in run_command("results", directory)
    output = run_command("results", directory, *LOOSE_FLAGS)
    assert "Pass --bf 3 --fold-change 1.2 --fdr 0.05 to later commands" in output
    hit_count = tsde.results(directory, **LOOSE_THRESHOLDS)["significant"].sum()
    assert pd.read_csv(directory / "dynb.tsv", sep="\t")["significant"].sum() == hit_count
    assert get_thresholds(directory) == DEFAULT_THRESHOLDS


def test_cluster_jobs_store_and_reuse_thresholds(directory):
    loopback_options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(processes=False, protocol="tcp://", **loopback_options) as cluster:
        scheduler_flags = "--scheduler", cluster.scheduler_address
        run_command("dynb", directory, "--draws", 0, "--bf", 3, "--detach", *scheduler_flags)
        run_command("status", directory, "--wait", *scheduler_flags)
        assert get_thresholds(directory) == DEFAULT_THRESHOLDS | {"bf": 3}
        with Client(cluster, set_as_default=False) as client:
            fit = tsde.submit("dynb", directory, client=client, draws=0, fold_change=1.2).result()
    assert get_thresholds(fit) == LOOSE_THRESHOLDS
