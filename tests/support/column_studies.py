"""Small studies whose sample sheets have columns with known effects."""

from typing import NamedTuple

import numpy as np
import pandas as pd

import tsde
from tsde.execution.request import create_request
from tsde.stats.design import Design

GENE_COUNT = 600
DIFFERING_GENE_COUNT = 60


class PlannedDesign(NamedTuple):
    design: Design
    roles: dict[str, str]
    """The inferred roles, by column name."""
    notes: tuple[str, ...]
    """The notes on used and unused columns."""


def build_sheet(conditions=("control", "treated"), times=(0, 6, 12, 24), **factors):
    """Return a full factorial sheet. Each keyword gives the levels of an additional column."""
    levels = {"condition": conditions, "time": times} | factors
    sheet = pd.MultiIndex.from_product(levels.values(), names=list(levels)).to_frame(index=False)
    return sheet.assign(sample=[f"S{index:02}" for index in range(len(sheet))])


def simulate_means(sheet, effects=(), is_affected=None, seed=0):
    """Return biological means (gene, sample). The first genes are 4-fold up where `is_affected`.

    Each of `effects` is (values, sd): a slope for floats, or else an effect for each label.
    """
    rng = np.random.default_rng(seed)
    if is_affected is None:
        is_affected = (sheet["condition"] == "treated") & (sheet["time"] > sheet["time"].min())
    log_mean = rng.normal(5.5, 1, (GENE_COUNT, 1)) + rng.normal(0, 0.15, len(sheet))
    log_mean[:DIFFERING_GENE_COUNT] += np.log(4) * np.asarray(is_affected)
    for values, sd in effects:
        if values.dtype.kind == "f":
            log_mean += rng.normal(0, sd, (GENE_COUNT, 1)) * (values - values.mean()).to_numpy()
        else:
            codes, labels = pd.factorize(values)
            log_mean += rng.normal(0, sd, (GENE_COUNT, len(labels)))[:, codes]
    return np.exp(log_mean) * rng.gamma(30, 1 / 30, log_mean.shape)


def sample_counts(means, sheet, seed=0):
    """Return a count table of Poisson draws from `means` (gene, sample)."""
    gene_ids = pd.Index([f"g{index:03}" for index in range(len(means))], name="gene")
    counts = np.random.default_rng(seed).poisson(means)
    return pd.DataFrame(counts, gene_ids, sheet["sample"].tolist())


def simulate_counts(sheet, effects=(), **options):
    return sample_counts(simulate_means(sheet, effects, **options), sheet)


def fit_dynb_table(study, **options):
    """Run DyNB, by default without draws, and return its results sorted by gene id."""
    return tsde.results(tsde.dynb(study, **{"draws": 0} | options)).set_index("gene").sort_index()


def count_calls(table):
    """Return the numbers of true and of false calls at q <= 0.05."""
    is_called = (table["qvalue"] <= 0.05).to_numpy()
    return is_called[:DIFFERING_GENE_COUNT].sum(), is_called[DIFFERING_GENE_COUNT:].sum()


def plan_design(study, analysis="dynb", **options):
    """Return the first tissue's design and column decisions, without fitting.

    This is the only function through which the column and design tests use the planner's classes.
    """
    plan = create_request(analysis, study, **options).plan.tissue_plans[0]
    return PlannedDesign(plan.design, plan.method.settings.column_roles, plan.column_notes)
