"""Open the results that a user names: by a fit, by a whole store's tree, or by a directory."""

import logging

import xarray as xr

from tsde.errors import InputError, StoreError
from tsde.methods.dynb.settings import DynbSettings
from tsde.methods.registry import ANALYSIS_NAMES, validate_analysis_name
from tsde.store.analysis import AnalysisStore
from tsde.store.directory import Location
from tsde.store.study import StudyStore
from tsde.summary.analysis_results import AnalysisResults

Fit = xr.DataTree | Location

CURVE_ANALYSIS_NAME = DynbSettings.analysis_name
"""The analysis that functions of curves and time differences read."""

logger = logging.getLogger(__name__)


def list_analyses(store: StudyStore) -> list[str]:
    """Return the names of the analyses that are finished or started. Raise if there are none."""
    names = [name for name in ANALYSIS_NAMES if AnalysisStore(store, name).read_record()]
    if not names:
        absent = " and ".join(f"no {name} analysis" for name in ANALYSIS_NAMES)
        commands = " or ".join(f"`tsde {name}`" for name in ANALYSIS_NAMES)
        raise StoreError(
            f"{store} holds {absent}, or one that stopped before its first gene. Run {commands} "
            "on it."
        )
    return names


def open_results(
    fit: Fit, analysis: str | None = None, **thresholds: float | None
) -> AnalysisResults:
    """Open the analysis named `analysis`; by default, the first that `fit` has."""
    if analysis is not None:
        validate_analysis_name(analysis)
    if not isinstance(fit, xr.DataTree):
        store = StudyStore.from_directory(fit)
        analysis_store = AnalysisStore(store, analysis or list_analyses(store)[0])
        return AnalysisResults.from_store(analysis_store, thresholds)
    for name in [analysis] if analysis else ANALYSIS_NAMES:  # `fit` may be the root of a store
        fit = fit.children.get(name, fit)
    results = AnalysisResults.from_tree(fit, thresholds)
    if analysis not in (None, results.name):
        raise InputError(
            f"this is a {results.name} analysis, not a {analysis} one. Give the directory instead."
        )
    return results


def open_analyses(
    fit: Fit, analysis: str | None = None, **thresholds: float | None
) -> list[AnalysisResults]:
    """Open `analysis`; by default, that of `fit` and then the store's other finished analyses."""
    first = open_results(fit, analysis, **thresholds)
    analyses = [first]
    if analysis is not None:
        return analyses
    store = first.study.store
    for name in list_analyses(store):
        if name == first.name:
            continue
        try:
            results = AnalysisResults.from_store(AnalysisStore(store, name), thresholds)
            _ = results.table  # raises if it is unfinished or damaged
        except StoreError as error:
            logger.warning("The report leaves out the %s analysis: %s", name, error)
        else:
            analyses.append(results)
    return analyses
