"""Commands and the functions for tables and plots use one BLAS thread."""

from contextlib import suppress

import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import tsde
from tests.support.commands import run_command
from tsde.blas_threads import limit_blas_threads
from tsde.store.analysis import AnalysisStore

FUNCTION_NAMES = """
results hits curves fold_changes ranked_genes time_differences replicate_summary report_html
plot_evidence plot_heatmap plot_clusters plot_time_differences plot_tissues plot_samples plot_gene
"""


def count_blas_threads():
    """Return the thread limit of NumPy's BLAS, the only one that tsde's summaries use."""
    return max(pool["num_threads"] for pool in threadpool_info() if "numpy" in pool["filepath"])


@pytest.fixture
def thread_counts(special_names_directory, monkeypatch):
    """The thread limit at each opening of an analysis, which then raises StoreError."""
    recorded_counts = []

    def record_limit_and_raise(*_, **__):
        recorded_counts.append(count_blas_threads())
        raise tsde.StoreError("stopped by the test")

    monkeypatch.setattr(AnalysisStore, "open_tree", record_limit_and_raise)
    with threadpool_limits(2):
        yield recorded_counts
        assert count_blas_threads() == 2


@pytest.mark.parametrize("name", FUNCTION_NAMES.split())
def test_function_limits_threads(thread_counts, special_names_directory, name):
    gene_names = ["Sym7"] if name == "plot_gene" else []
    with suppress(tsde.StoreError):
        getattr(tsde, name)(special_names_directory, *gene_names)
    assert thread_counts == [1]


@pytest.mark.parametrize("name", ["results", "hits", "report", "plot", "curves"])
def test_command_limits_threads(thread_counts, special_names_directory, name):
    gene_names = ["Sym7"] if name == "curves" else []
    run_command(name, special_names_directory, *gene_names, exit_code=1)
    assert thread_counts == [1]


def test_overlapping_calls_restore_the_limit_after_the_last():
    first_limit = limit_blas_threads()
    second_limit = limit_blas_threads()
    with threadpool_limits(2):
        first_limit.__enter__()
        with second_limit:
            first_limit.__exit__(None, None, None)
            assert count_blas_threads() == 1
        assert count_blas_threads() == 2
