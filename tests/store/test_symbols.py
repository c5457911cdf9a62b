"""A rerun with new gene symbols updates the store and its tables, without a refit."""

import pandas as pd
import pytest
import xarray as xr
from pandas.testing import assert_frame_equal

import tsde
from tests.store.stores import add_symbols
from tests.support.commands import run_command
from tsde.execution import runner
from tsde.io.study import extract_input_tables
from tsde.store.digest import compute_study_hash
from tsde.store.records import JobStateRecord
from tsde.store.study import StudyStore


def get_symbols(table):
    """Return the symbols of a results table, in the order of the gene ids."""
    return table.drop_duplicates("gene").sort_values("gene")["symbol"].tolist()


def test_added_symbols_reach_the_tables_of_all_analyses(
    input_files, small_tables, tmp_path, fitted_slices
):
    directory = tmp_path / "run"
    run_command("dynb", *input_files, "--out", directory, "--draws", 0, "--bf", 1e6)
    run_command("jtk", directory)
    initial_tables = {name: (directory / f"{name}.tsv").read_bytes() for name in ("dynb", "jtk")}
    counts, _ = small_tables
    symbols = [f"S{index}" for index in range(len(counts))]
    counts.insert(1, "symbol", symbols)
    counts.to_csv(input_files[0], sep="\t", index=False)

    fitted_slices.clear()
    assert "Added the symbols of 300 genes" in run_command("jtk", *input_files, "--out", directory)
    for name, initial_table in initial_tables.items():
        assert (directory / f"{name}.tsv.bak").read_bytes() == initial_table
        table = pd.read_csv(directory / f"{name}.tsv", sep="\t")
        assert get_symbols(table) == symbols
        backup_table = pd.read_csv(directory / f"{name}.tsv.bak", sep="\t")
        assert_frame_equal(table.drop(columns="symbol"), backup_table)
    assert "symbol" in xr.open_datatree(directory / "study.zarr", engine="zarr")["counts"].coords
    assert "the symbols" not in run_command("jtk", *input_files, "--out", directory)
    assert not list(directory.glob("*.bak2"))
    assert fitted_slices == []


def test_added_symbols_reach_every_tissue(study, tmp_path):
    counts, sheet = extract_input_tables(study)
    liver_counts = counts.set_index("gene").add_suffix("b") * 2 + 1
    liver_sheet = sheet.assign(sample=sheet["sample"] + "b", tissue="liver")
    screen_sheet = pd.concat([sheet.assign(tissue="gut"), liver_sheet])
    screen = tsde.read(counts.join(liver_counts, "gene"), screen_sheet)
    tsde.jtk(screen, out=tmp_path)
    screen = add_symbols(screen)
    fit = tsde.jtk(screen, out=tmp_path)
    for tissue in "gut", "liver":
        assert (fit[f"tissue_{tissue}/symbol"].to_numpy() == screen["symbol"].to_numpy()).all()


@pytest.mark.parametrize("is_symbol_hashed", [False, True], ids=["new store", "old store"])
def test_changed_symbols_are_replaced_and_omitted_ones_retained(
    study, tmp_path, caplog, is_symbol_hashed
):
    store = StudyStore.from_directory(tmp_path)
    original_study = add_symbols(study)
    hashed_study = original_study if is_symbol_hashed else study
    store.save_study(original_study, compute_study_hash(hashed_study))
    input_hash = store.read_input_hash()
    changed_study = original_study.copy(deep=True)
    changed_study["symbol"].data[:2] = "Actb", "Gapdh"
    for input_study, expected_study, expected_messages in [
        (original_study, original_study, []),
        (study, original_study, ["Those of the stored study are kept"]),
        (changed_study, changed_study, ["Replaced the symbols of 2 genes"]),
        (study, changed_study, ["Those of the stored study are kept"]),
        (original_study, original_study, ["Replaced the symbols of 2 genes"]),
    ]:
        caplog.clear()
        table = tsde.results(tsde.jtk(input_study, out=tmp_path))
        assert get_symbols(table) == list(expected_study["symbol"].to_numpy())
        messages = [message for message in caplog.messages if "symbols" in message]
        for message, expected_message in zip(messages, expected_messages, strict=True):
            assert expected_message in message
    assert store.read_input_hash() == input_hash


def test_run_with_new_symbols_does_not_join_a_running_job(study, tmp_path, monkeypatch):
    tsde.jtk(study, out=tmp_path)
    monkeypatch.setattr(runner, "poll_job_state", lambda *_: JobStateRecord("running"))
    with pytest.raises(tsde.StoreError, match="another jtk job is running"):
        tsde.jtk(add_symbols(study), out=tmp_path)
