"""Certificates and the local reference run, shared by the tests of deploy/."""

import pytest

from tests.deploy.analyses import INPUT_FILE_NAMES, METHODS, run_analysis
from tests.deploy.scripts import run_certificates_command
from tsde.io.study import extract_input_tables


@pytest.fixture(scope="module")
def certificate_directory(tmp_path_factory):
    """An authority, with files for the three roles and for the user "operator"."""
    directory = tmp_path_factory.mktemp("certificates")
    assert run_certificates_command("create", directory).exit_code == 0
    assert run_certificates_command("add", directory, "operator").exit_code == 0
    return directory


@pytest.fixture(scope="session")
def untrusted_directory(tmp_path_factory):
    """The certificates of a different authority."""
    directory = tmp_path_factory.mktemp("untrusted")
    assert run_certificates_command("create", directory).exit_code == 0
    return directory


@pytest.fixture(scope="session")
def local_run_directory(small_study, tmp_path_factory):
    """The input files and the tables of local runs. These runs also fill the compile cache."""
    directory = tmp_path_factory.mktemp("local")
    for name, table in zip(INPUT_FILE_NAMES, extract_input_tables(small_study), strict=True):
        table.to_csv(directory / name, sep="\t", index=False)
    for method in METHODS:
        run_analysis(method, directory, directory, env={})
    return directory
