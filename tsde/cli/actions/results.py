"""The actions of `tsde results` and `curves`."""

from collections.abc import Sequence

import pandas as pd

from tsde import api
from tsde.cli.display import print_message, print_table, show_stored_thresholds, show_summary
from tsde.errors import StoreError
from tsde.io.formats.anndata import is_anndata, iterate_h5ad_blocks
from tsde.store.analysis import AnalysisStore
from tsde.store.directory import Directory, resolve_address
from tsde.store.study import StudyStore
from tsde.summary.analysis_results import AnalysisResults
from tsde.summary.curves import build_curve_table, build_fold_change_table
from tsde.summary.export import write_tables
from tsde.summary.opening import CURVE_ANALYSIS_NAME, list_analyses, open_results


def write_results(
    directory: str, out: str | None, analysis: str | None, **thresholds: float | None
) -> None:
    """Write the tables of every analysis in `directory` or, to `out`, those of the first."""
    store = StudyStore.from_directory(directory)
    address = None if out is None or out == "-" else resolve_address(out)
    analysis_names = [analysis] if analysis else list_analyses(store)
    if out is not None:
        analysis_names = analysis_names[:1]
    for name in analysis_names:
        if out != "-" and not is_anndata(address):
            show_summary(write_tables(AnalysisStore(store, name), thresholds, address))
            continue
        results = open_results(directory, name, **thresholds)
        show_stored_thresholds(results, thresholds)
        if address is None:
            print_table(results.table)
        else:
            _write_anndata(directory, results, address)


def print_curves(
    directory: str,
    gene_names: Sequence[str],
    times: Sequence[float] | None,
    fold_change: float | None,
    tissue: str | None,
) -> None:
    """Print each condition's curve and its fold change; without draws, only the latter."""
    results = open_results(directory, CURVE_ANALYSIS_NAME, fold_change=fold_change)
    show_stored_thresholds(results, {"fold_change": fold_change})
    table = build_fold_change_table(results, gene_names, times, tissue)
    if results.has_draws:
        curves = build_curve_table(results, gene_names, times, tissue)
        key_columns = [name for name in curves if name in table]
        groups = pd.concat([curves, table]).groupby(key_columns, sort=False, dropna=False)
        table = groups.first().reset_index()
    print_table(table)


def _write_anndata(study_directory: str, results: AnalysisResults, address: str) -> None:
    directory, name = Directory.from_file_address(address)
    if name in directory.list_names():
        raise StoreError(f"{directory / name} exists, and was left as it is. Choose another name.")
    anndata = api.to_anndata(study_directory, results.table)
    directory.write_blocks(name, iterate_h5ad_blocks(anndata))
    print_message(f"Wrote the study and its {results.name} table to {directory / name}.")
