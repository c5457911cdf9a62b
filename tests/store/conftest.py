"""Fixtures of the tests of the store."""

import shutil

import pytest

import tsde
from tests.store.stores import DYNB_OPTIONS
from tsde.execution import tasks
from tsde.io.study import extract_input_tables


@pytest.fixture(scope="session")
def finished_directory(small_study, tmp_path_factory):
    """An output directory with a DyNB analysis of the small study. Tests must not modify it."""
    directory = tmp_path_factory.mktemp("finished")
    tsde.dynb(small_study, out=directory, **DYNB_OPTIONS)
    return directory


@pytest.fixture
def output_directory(finished_directory, tmp_path):
    """A copy of `finished_directory`."""
    return shutil.copytree(finished_directory, tmp_path / "run")


@pytest.fixture(scope="session")
def study(small_study):
    """The small study as `tsde.read` returns it, without the simulation's true values."""
    return tsde.read(*extract_input_tables(small_study))


@pytest.fixture
def fitted_slices(monkeypatch):
    """The gene slice of each chunk whose fit has started during the test."""
    gene_slices = []
    fit_chunk = tasks.fit_chunk

    def record_and_fit_chunk(plan, gene_slice, artifacts):
        gene_slices.append(gene_slice)
        return fit_chunk(plan, gene_slice, artifacts)

    monkeypatch.setattr(tasks, "fit_chunk", record_and_fit_chunk)
    return gene_slices
