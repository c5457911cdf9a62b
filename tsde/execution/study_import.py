"""Save a job's study, and keep the tables in its output directory consistent with its symbols."""

import hashlib
import json
import logging
from itertools import count

import numpy as np
import pandas as pd
import xarray as xr

from tsde.errors import StoreError
from tsde.execution.retry import retry_on_storage_error
from tsde.io.counts.annotation_columns import is_category_column
from tsde.methods.registry import ANALYSIS_NAMES
from tsde.store.analysis import AnalysisStore
from tsde.store.directory import Directory
from tsde.store.study import StudyStore
from tsde.store.study_arrays import is_array_up_to_date
from tsde.summary.export import get_table_name, write_tables

logger = logging.getLogger(__name__)


def resolve_symbols(store: StudyStore, study: xr.Dataset) -> xr.Dataset:
    """Return `study`, with the stored symbols if it has none; blank if those are categories."""
    resolved_study = store.add_stored_symbols(study)
    if resolved_study is study:
        return study
    symbols = resolved_study["symbol"].to_numpy()
    if is_category_column(pd.Series(symbols, dtype="str")):
        return study.assign_coords(symbol=("gene", np.full(len(symbols), "", object)))
    logger.warning("The input has no gene symbols. Those of the stored study are kept.")
    return resolved_study


def hash_symbols(store: StudyStore, study: xr.Dataset | None) -> str | None:
    """Hash the symbols of `study` or, for None, the stored ones. Return None if there are none."""
    labels = store.read_gene_labels(["symbol"]) if study is None else study.coords
    if "symbol" not in labels:
        return None
    return hashlib.sha256(json.dumps(np.asarray(labels["symbol"]).tolist()).encode()).hexdigest()


def save_study(store: StudyStore, study: xr.Dataset, input_hash: str) -> None:
    """Save `study`, and rewrite tables with other symbols, which would count as edited."""
    analyses = _find_outdated_tables(store, study)
    backup_names = [
        _move_to_backup(store.directory, get_table_name(analysis.name)) for analysis in analyses
    ]
    retry_on_storage_error(lambda: store.save_study(study, input_hash))
    for analysis, backup_name in zip(analyses, backup_names, strict=True):
        try:
            write_tables(analysis, {})
            outcome = "was rewritten with the new symbols and its default thresholds"
        except StoreError as error:
            outcome = f"was not rewritten ({error})"
        table_name = get_table_name(analysis.name)
        logger.warning("%s %s. Its previous version is %s.", table_name, outcome, backup_name)


def _find_outdated_tables(store: StudyStore, study: xr.Dataset) -> list[AnalysisStore]:
    if "symbol" not in study.coords or not store.is_imported():
        return []
    if is_array_up_to_date(store.open_root(), study, "symbol"):
        return []
    file_names = store.directory.list_names()
    analyses = (AnalysisStore(store, name) for name in ANALYSIS_NAMES)
    return [
        analysis
        for analysis in analyses
        if get_table_name(analysis.name) in file_names and analysis.read_record()
    ]


def _move_to_backup(directory: Directory, name: str) -> str:
    """Return the backup's name. An existing backup is never overwritten."""
    existing_names = directory.list_names()
    candidates = (f"{name}.bak{number if number > 1 else ''}" for number in count(1))
    backup_name = next(candidate for candidate in candidates if candidate not in existing_names)
    directory.write_blocks(backup_name, directory.iterate_line_blocks(name))
    directory.remove_file(name)
    return backup_name
