"""One job holds the lease, FencedStore checks every access by zarr, and none needs hard links."""

import errno
import inspect
import os
from concurrent.futures import ThreadPoolExecutor

import pytest
import zarr
from pandas.testing import assert_frame_equal
from zarr.abc.store import Store as AbstractStore
from zarr.core.buffer import default_buffer_prototype
from zarr.core.sync import sync
from zarr.storage import FsspecStore, LocalStore, WrapperStore

import tsde
from tests.store.stores import read_all_files
from tsde.methods.base import COMMON_VARIABLES
from tsde.store.analysis import AnalysisStore
from tsde.store.arrays import read_array
from tsde.store.directory import Directory
from tsde.store.fenced_store import FencedStore
from tsde.store.lease import JobLease, read_latest_lease
from tsde.store.study import StudyStore

SYNCHRONOUS_PIPELINE = {"codec_pipeline.path": "zarr.core.codec_pipeline.FusedCodecPipeline"}


@pytest.fixture
def store(small_study, tmp_path):
    store = StudyStore.from_directory(tmp_path)
    store.save_study(small_study, store.resolve_input_hash(small_study))
    return store


def attach_superseded_lease(store):
    """Return a copy of `store` whose lease was acquired, and then taken over by a second job."""
    superseded_store = store.attach_new_lease()
    for job_store in superseded_store, store.attach_new_lease():
        assert job_store.lease.acquire(read_latest_lease(store.directory), {}, "node1")
    return superseded_store


def test_exactly_one_concurrent_acquisition_succeeds(tmp_path):
    leases = [JobLease(Directory(str(tmp_path))) for _ in range(16)]
    with ThreadPoolExecutor(len(leases)) as executor:
        assert sum(executor.map(lambda lease: lease.acquire(None, {}, "node1"), leases)) == 1


def test_write_fails_after_lease_takeover(output_directory):
    superseded_store = attach_superseded_lease(StudyStore.from_directory(output_directory))
    analysis = AnalysisStore(superseded_store, "dynb")
    initial_files = read_all_files(output_directory / "study.zarr")
    with pytest.raises(tsde.JobError, match="taken over"):
        analysis.write_chunk(COMMON_VARIABLES, slice(0, 64), lambda spec: spec.fill)
    assert read_all_files(output_directory / "study.zarr") == initial_files


def test_no_method_is_forwarded_to_the_wrapped_store():
    """Each method is from FencedStore, or from the abstract class, which has no wrapped store."""
    method_names = {
        name
        for store_class in (LocalStore, FsspecStore, WrapperStore)
        for name, _ in inspect.getmembers(store_class, inspect.isfunction)
    }
    defining_modules = {
        getattr(FencedStore, name).__module__
        for name in method_names
        if name in dir(FencedStore) and name not in vars(object)
    }
    assert defining_modules == {FencedStore.__module__, AbstractStore.__module__}


def test_synchronous_pipeline_detects_a_missing_chunk(store, tmp_path):
    (tmp_path / "study.zarr/counts/c/0/0").unlink()
    with zarr.config.set(SYNCHRONOUS_PIPELINE), pytest.raises(tsde.StoreError, match="is missing"):
        read_array(store.open_root(), "counts")


def test_synchronous_pipeline_cannot_write_after_lease_takeover(store, small_study):
    superseded_store = attach_superseded_lease(store)
    with zarr.config.set(SYNCHRONOUS_PIPELINE), pytest.raises(tsde.JobError, match="taken over"):
        superseded_store.open_root(write=True)["counts"][:] = 7
    assert (read_array(store.open_root(), "counts") == small_study["counts"].to_numpy()).all()


def test_file_system_without_links_gives_the_same_table(small_study, tmp_path, monkeypatch):
    def raise_not_permitted(*_, **__):
        raise OSError(errno.EPERM, os.strerror(errno.EPERM))

    monkeypatch.setattr(os, "link", raise_not_permitted)
    monkeypatch.setattr(os, "symlink", raise_not_permitted)
    assert_frame_equal(
        tsde.results(tsde.jtk(small_study, out=tmp_path)), tsde.results(tsde.jtk(small_study))
    )


def test_set_if_not_exists_keeps_the_first_value(tmp_path):
    fenced_store = FencedStore.from_address(str(tmp_path), None, write=True)
    for content in b"first", b"second":
        value = default_buffer_prototype().buffer.from_bytes(content)
        sync(fenced_store.set_if_not_exists("group/key", value))
    assert (tmp_path / "group/key").read_bytes() == b"first"
