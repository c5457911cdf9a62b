"""Output directories written by commit 74b55fb open, resume, and agree with a fresh fit."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import tsde
from tests.integration.released_studies import GENE_COUNT, RELEASED_STUDIES
from tests.support.commands import collect_stdout, run_command
from tsde.summary.opening import open_results

STUDIES_WITH_CHANGED_DESIGN_RULES = ("shared-baseline", "scattered-times")
ANALYSES = [
    (name, command)
    for name, study in RELEASED_STUDIES.items()
    if name not in STUDIES_WITH_CHANGED_DESIGN_RULES
    for command in study.commands
]
REPRODUCIBLE_ANALYSES = [case for case in ANALYSES if re.search("jtk|published", case[1])]
ANALYSES_WITH_CHANGED_ALGORITHM = [case for case in ANALYSES if case not in REPRODUCIBLE_ANALYSES]
# These do not depend on the random stream, which depends on the order of samples.
DETERMINISTIC_COLUMNS = {
    "dynb": ["mean_count"],
    "jtk": ["tau", "p_tau", "pvalue", "qvalue", "mean_count"],
}


@pytest.fixture(scope="module")
def released_root(tmp_path_factory):
    directory = tmp_path_factory.mktemp("released")
    shutil.unpack_archive(Path(__file__).with_name("released-stores.tar.xz"), directory)
    return directory


@pytest.fixture
def copy_directory(released_root, tmp_path):
    """A function that returns a writable copy of a released output directory, by name."""
    return lambda name: shutil.copytree(released_root / name, tmp_path / name)


def assert_matches_file(table, path):
    expected = pd.read_csv(path).dropna(axis="columns", how="all")
    assert_frame_equal(table[expected.columns], expected, check_dtype=False)


def assert_matches_released_fit(directory, command, released_directory):
    method = command.split()[0]
    expected = pd.read_csv(released_directory / f"expected/{method}.csv")
    key_columns = [name for name in ("gene", "tissue") if name in expected]
    expected = expected.set_index(key_columns).sort_index()
    table = tsde.results(directory, analysis=method).set_index(key_columns).sort_index()
    assert table["significant"].tolist() == expected["significant"].tolist()
    columns = DETERMINISTIC_COLUMNS[method]
    assert_frame_equal(table[columns], expected[columns], check_dtype=False, rtol=0.01, atol=0.02)


@pytest.mark.parametrize("name", RELEASED_STUDIES)
def test_tables_curves_and_counts_are_unchanged(released_root, name):
    directory = released_root / name
    expected_directory = directory / "expected"
    for command in RELEASED_STUDIES[name].commands:
        method = command.split()[0]
        assert_matches_file(
            tsde.results(directory, analysis=method), expected_directory / f"{method}.csv"
        )
    assert_matches_file(tsde.fold_changes(directory), expected_directory / "fold_changes.csv")
    if "--draws 0" not in command:
        assert_matches_file(tsde.curves(directory), expected_directory / "curves.csv")
    tissue = next(iter(open_results(directory).tissues.values()))
    counts = tissue.read_normalized_counts(np.arange(GENE_COUNT))
    table = pd.DataFrame(counts, columns=tissue.libraries["sample"].tolist())
    assert_matches_file(table, expected_directory / "normalized_counts.csv")


@pytest.mark.parametrize("name", RELEASED_STUDIES)
def test_job_records_give_the_same_status(released_root, name):
    expected = json.loads((released_root / name / "expected/status.json").read_text())
    assert list((released_root / name / ".tsde-jobs").glob("*.end"))
    assert json.loads(collect_stdout("status", released_root / name, "--json")) == expected


@pytest.mark.parametrize("name", RELEASED_STUDIES)
def test_tables_hits_and_report_are_written(copy_directory, name):
    directory = copy_directory(name)
    for command in "results", "hits", "report":
        run_command(command, directory)
    hit_count = pd.read_csv(directory / "expected/dynb.csv")["significant"].sum()
    assert pd.read_table(directory / "dynb.tsv")["significant"].sum() == hit_count
    assert len(pd.read_table(directory / "hits/dynb_hits.tsv")) >= hit_count > 0
    assert "(reference)" in (directory / "report.html").read_text()


@pytest.mark.parametrize(("name", "command"), REPRODUCIBLE_ANALYSES)
def test_unfinished_analysis_resumes(released_root, copy_directory, name, command):
    directory = copy_directory(name)
    method, *options = command.split()
    next((directory / "study.zarr" / method).glob("**/status/c/1")).unlink()
    (directory / f"{method}.tsv").unlink()
    assert tsde.attach(directory, analysis=method).status().state == "stopped"
    assert "genes were already done" in collect_stdout(method, directory, *options)
    assert_matches_released_fit(directory, command, released_root / name)


@pytest.mark.parametrize(("name", "command"), ANALYSES_WITH_CHANGED_ALGORITHM)
def test_older_algorithm_is_kept_if_complete_and_not_resumed(copy_directory, name, command):
    directory = copy_directory(name)
    method, *options = command.split()
    output = run_command(method, directory, *options)
    assert "from version 1 of the algorithm, and are kept" in " ".join(output.split())
    assert_matches_file(tsde.results(directory, analysis=method), directory / "expected/dynb.csv")

    next((directory / "study.zarr/dynb").glob("**/status/c/1")).unlink()
    output = run_command(method, directory, *options, exit_code=1)
    assert "The store was left as it is" in " ".join(output.split())


@pytest.mark.parametrize(("name", "command"), ANALYSES)
def test_fresh_fit_matches_released_fit(released_root, tmp_path, name, command):
    method, *options = command.split()
    input_files = released_root / name / "counts.csv", released_root / name / "samples.csv"
    run_command(method, *input_files, "--out", tmp_path, *options)
    assert_matches_released_fit(tmp_path, command, released_root / name)


def test_report_describes_the_stored_design(released_root):
    page = tsde.report_html(released_root / "shared-baseline")
    assert "LPS (reference)" in page
    assert "Shared baseline" in page


def test_rerun_keeps_the_stored_reference_and_sample_order(released_root, copy_directory):
    directory = copy_directory("shared-baseline")
    with pytest.raises(tsde.StoreError, match="add --shared-baseline --ignore-column donor"):
        tsde.dynb(directory, draws=10)
    tsde.dynb(directory, draws=10, shared_baseline=True, ignore_columns="donor")
    assert_matches_released_fit(directory, "dynb", released_root / "shared-baseline")


def test_analysis_is_not_resumed_with_different_knots(copy_directory):
    with pytest.raises(tsde.StoreError, match="`tsde results` still reads it"):
        tsde.dynb(copy_directory("scattered-times"), draws=10)
