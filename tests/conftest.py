"""Settings and fixtures that all tests share."""

import os
import re
import uuid
from importlib.util import find_spec
from pathlib import Path

import pytest
from hypothesis import settings

import tsde
from tests.support.processes import ProcessManager, is_required, require_dependency
from tests.support.s3 import S3Server
from tsde.extras import H5PY_UNAVAILABLE
from tsde.io.study import extract_input_tables

# Tests must not query the EC2 metadata service for credentials, or use the user's scheduler.
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
os.environ.pop("TSDE_SCHEDULER", None)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

pytest_plugins = ["tests.support.fitted_studies"]

_H5PY_ERROR = re.compile(f"No module named '(anndata|h5py|pytximport)'|{H5PY_UNAVAILABLE}")


def pytest_runtest_setup(item):
    if item.get_closest_marker("h5py"):
        require_dependency(find_spec("h5py"), "h5py")


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _skip_if_h5py_is_missing((yield))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _skip_if_h5py_is_missing((yield))


def _skip_if_h5py_is_missing(report):
    """Turn a failure into a skip if its error or stderr says that h5py or a dependent is missing.

    A test whose failure does not show that error needs the marker `h5py`.
    """
    is_skippable = report.failed and not is_required("programs") and not find_spec("h5py")
    if is_skippable and _H5PY_ERROR.search(report.longreprtext + report.capstderr):
        report.outcome = "skipped"
        report.longrepr = report.fspath, 0, "Skipped: this needs h5py"
    return report


@pytest.fixture(scope="session")
def data_directory():
    """The directory of public data sets, from TSDE_DATA."""
    directory = os.environ.get("TSDE_DATA")
    require_dependency(directory, "the public data sets: set TSDE_DATA to their directory", "data")
    return Path(directory)


@pytest.fixture(scope="session")
def read_public_study(data_directory):
    """A function that reads a public data set by name, and sets `attrs["directory"]`."""

    def read_study(name):
        directory = data_directory / name
        study = tsde.read(directory / "counts.tsv.gz", directory / "samples.tsv")
        return study.assign_attrs(directory=directory)

    return read_study


@pytest.fixture(scope="session")
def small_study():
    return tsde.simulate(genes=300, times=(0, 4, 12, 24), seed=1)


@pytest.fixture
def small_tables(small_study):
    """Copies of the small study's count table and sample sheet, which a test may modify."""
    return extract_input_tables(small_study)


@pytest.fixture
def input_files(small_tables, tmp_path):
    """The paths of the small study's count table and sample sheet."""
    paths = tmp_path / "counts.tsv", tmp_path / "samples.tsv"
    for table, path in zip(small_tables, paths, strict=True):
        table.to_csv(path, sep="\t", index=False)
    return paths


@pytest.fixture
def processes(tmp_path_factory):
    with ProcessManager(tmp_path_factory.mktemp("processes")) as process_manager:
        yield process_manager


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    """An S3 server on loopback. `s3.env` has its endpoint and credentials."""
    with ProcessManager(tmp_path_factory.mktemp("s3")) as process_manager:
        yield S3Server(process_manager)


@pytest.fixture
def s3_url(s3, monkeypatch):
    """An unused URL in the S3 server's bucket. The environment has the credentials for it."""
    for name, value in s3.env.items():
        monkeypatch.setenv(name, value)
    return f"{s3.bucket}/{uuid.uuid4().hex}"
