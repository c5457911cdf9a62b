"""An interrupted run resumes from its store, and only with the same input and settings."""

import json
import shutil
import signal

import pytest
from pandas.testing import assert_frame_equal
from zarr.storage import LocalStore

import tsde
from tests.store.stores import DYNB_OPTIONS, read_all_files
from tests.support.commands import TSDE_COMMAND, run_command
from tests.support.processes import wait_until


def test_failed_write_leaves_an_unfinished_analysis_that_resumes(
    small_study, finished_directory, tmp_path, monkeypatch, fitted_slices
):
    write_key = LocalStore.set

    async def fail_in_third_chunk(store, key, value):
        if "/ess/" in key and len(fitted_slices) == 3:
            raise OSError("no space left on device")
        await write_key(store, key, value)

    monkeypatch.setattr(LocalStore, "set", fail_in_third_chunk)
    with pytest.raises(OSError, match="no space"):
        tsde.dynb(small_study, out=tmp_path, workers=1, **DYNB_OPTIONS)
    with pytest.raises(tsde.StoreError, match=r"unfinished: 1\d\d of 300 genes"):
        tsde.results(tmp_path)

    table = tsde.results(tsde.dynb(small_study, out=tmp_path, workers=1, draws=40))
    assert_frame_equal(table, tsde.results(finished_directory))
    assert len(fitted_slices) == 5 + 1  # only the chunk whose write failed is fitted twice


def test_same_command_resumes_a_killed_run(input_files, tmp_path, processes):
    arguments = "dynb", *input_files, "--draws", 40, "--out"
    resumable_arguments = *arguments, tmp_path / "killed", "--chunk-size", 20, "--workers", 1
    markers = tmp_path / "killed/study.zarr/dynb/status/c"
    process = processes.start("tsde", *TSDE_COMMAND, *resumable_arguments)
    wait_until(lambda: process.poll() is not None or len(list(markers.glob("*"))) >= 3)
    process.kill()
    assert process.wait() == -signal.SIGKILL
    assert "genes were already done" in run_command(*resumable_arguments)
    run_command(*arguments, tmp_path / "uninterrupted")
    expected_text = (tmp_path / "uninterrupted/dynb.tsv").read_text()
    assert (tmp_path / "killed/dynb.tsv").read_text() == expected_text


def test_interrupted_import_is_repeated(small_study, finished_directory, output_directory):
    store_path = output_directory / "study.zarr"
    shutil.rmtree(store_path / "dynb")
    shutil.rmtree(store_path / "counts")
    root_metadata = json.loads((store_path / "zarr.json").read_text())
    del root_metadata["attributes"]["imported"]
    (store_path / "zarr.json").write_text(json.dumps(root_metadata))
    fit = tsde.dynb(small_study, out=output_directory, **DYNB_OPTIONS)
    assert_frame_equal(tsde.results(fit), tsde.results(finished_directory))


@pytest.mark.parametrize(
    ("modify_study", "options", "message"),
    [
        (lambda study: study.isel(gene=slice(1, None)), {}, "other counts or samples"),
        (lambda study: study.assign(counts=study["counts"] + 1), {}, "other counts or samples"),
        (lambda study: study.assign_coords(time=study["time"] * 2), {}, "other counts or samples"),
        (lambda study: study, {"seed": 5}, "seed 0, not 5"),
        (lambda study: study, {"reference": "treated"}, "reference control, not treated"),
        (lambda study: study, {"normalize": "none"}, "normalize ratios, not none"),
    ],
)
def test_different_input_or_settings_are_rejected_without_a_write(
    small_study, output_directory, modify_study, options, message
):
    initial_files = read_all_files(output_directory)
    with pytest.raises(tsde.StoreError, match=message):
        tsde.dynb(modify_study(small_study), out=output_directory, **DYNB_OPTIONS, **options)
    assert read_all_files(output_directory) == initial_files
