"""Common experimental designs, each simulated with ground truth."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

import tsde
from tsde.stats.simulate import NO_DIFFERENCE, simulate_counts

# (full, reduced) R formulas. `stage` is time as a factor.
FACTOR_FORMULAS = "~ stage * condition", "~ stage"
SPLINE_FORMULAS = "~ splines::ns(time, 3) * condition", "~ splines::ns(time, 3)"
DEFAULT_TIMES = 0, 6, 12, 24, 48
_MEAN_RIN = 8
_SPIKE_IN_COUNT = 60


@dataclass(frozen=True)
class DesignCase:
    """A sample sheet generator, and the settings with which its design is analyzed."""

    build_sheet: Callable[[np.random.Generator], pd.DataFrame]
    formulas: tuple[str, str] = FACTOR_FORMULAS
    """The full and the reduced model for DESeq2 and edgeR."""
    dynb_options: dict = field(default_factory=dict)
    normalization: str | None = None
    """The keyword of `tsde.read` that supplies it: "size_factors", "offsets" or "spike_ins"."""


def build_crossed_sheet(conditions=("control", "treated"), times=DEFAULT_TIMES, replicate_count=3):
    """Return a full factorial sheet. Each (condition, replicate) is an independent culture."""
    levels = conditions, times, range(1, replicate_count + 1)
    index = pd.MultiIndex.from_product(levels, names=["condition", "time", "replicate"])
    return index.to_frame(index=False)


def _build_paired_sheet(subject_count):
    sheet = build_crossed_sheet(replicate_count=subject_count)
    return sheet.assign(subject="s" + sheet["replicate"].astype(str))


def _drop_samples(sheet, rng, fraction):
    return sheet.drop(rng.choice(len(sheet), round(fraction * len(sheet)), replace=False))


def _build_staggered_sheet(_rng):
    """Return a sheet whose two conditions have only time 0 in common."""
    control_sheet = build_crossed_sheet(["control"])
    treated_sheet = build_crossed_sheet(["treated"], (0, 3, 9, 18, 36))
    return pd.concat([control_sheet, treated_sheet])


def _build_irregular_visit_sheet(rng):
    """Return a sheet of 40 subjects, each sampled on a random day of five 40-day windows."""
    sheet = build_crossed_sheet(times=range(5), replicate_count=20)
    days = np.round(40 * sheet["time"] + rng.uniform(0, 40, len(sheet)), 1)
    subjects = sheet["condition"] + sheet["replicate"].astype(str)
    return sheet.assign(time=days, subject=subjects).drop(columns="replicate")


def _build_shared_baseline_sheet(baseline_label):
    """Return a paired sheet with one time-0 sample per subject, in condition `baseline_label`."""
    sheet = _build_paired_sheet(4).query("time > 0 or condition == 'control'")
    return sheet.assign(condition=sheet["condition"].where(sheet["time"] > 0, baseline_label))


def _build_batch_sheet(rng):
    """Return a sheet with three batches, correlated with the condition but not confounded."""
    sheet = build_crossed_sheet()
    treated_shift = 0.3 * (sheet["condition"] == "treated")
    batch_indices = (3 * (rng.random(len(sheet)) * 0.7 + treated_shift)).astype(int)
    return sheet.assign(batch=np.array(list("ABC"))[batch_indices])


def _build_rin_sheet(rng):
    """Return a sheet with an RNA integrity number that is lower in the treated condition."""
    sheet = build_crossed_sheet()
    mean_rin = _MEAN_RIN - 0.5 * (sheet["condition"] == "treated")
    return sheet.assign(rin=np.round(rng.normal(mean_rin), 1))


def _build_adjusted_formulas(term):
    return tuple(f"{formula} + {term}" for formula in FACTOR_FORMULAS)


# The keys are also arguments of `python -m benchmarks --only`.
DESIGN_CASES = {
    "three conditions": DesignCase(lambda _: build_crossed_sheet(("control", "a", "b"))),
    "one condition": DesignCase(
        lambda _: build_crossed_sheet(("only",)),
        ("~ stage + factor(replicate)", "~ factor(replicate)"),
    ),
    "one condition, no replicates": DesignCase(
        lambda _: build_crossed_sheet(("only",), range(12), replicate_count=1),
        ("~ splines::ns(time, 4)", "~ 1"),
    ),
    "no replicates": DesignCase(
        lambda _: build_crossed_sheet(times=range(10), replicate_count=1), SPLINE_FORMULAS
    ),
    "lost samples": DesignCase(
        lambda rng: _drop_samples(build_crossed_sheet(replicate_count=4), rng, 0.25)
    ),
    "two times": DesignCase(lambda _: build_crossed_sheet(times=(0, 24), replicate_count=4)),
    "three times": DesignCase(lambda _: build_crossed_sheet(times=(0, 8, 24))),
    "very uneven times": DesignCase(
        lambda _: build_crossed_sheet(times=(0, 0.25, 0.5, 1, 2, 24, 96))
    ),
    "times of each condition's own": DesignCase(_build_staggered_sheet, SPLINE_FORMULAS),
    "days of each subject's own": DesignCase(_build_irregular_visit_sheet, SPLINE_FORMULAS),
    "a baseline under its own label": DesignCase(
        lambda _: _build_shared_baseline_sheet("start"), _build_adjusted_formulas("subject")
    ),
    "a baseline under one condition": DesignCase(
        lambda _: _build_shared_baseline_sheet("control"),
        _build_adjusted_formulas("subject"),
        {"shared_baseline": True},
    ),
    "paired subjects": DesignCase(
        lambda _: _build_paired_sheet(4), _build_adjusted_formulas("subject")
    ),
    "missed visits": DesignCase(
        lambda rng: _drop_samples(_build_paired_sheet(6), rng, 0.3),
        _build_adjusted_formulas("subject"),
    ),
    "batches": DesignCase(_build_batch_sheet, _build_adjusted_formulas("batch")),
    "a slope": DesignCase(
        _build_rin_sheet, _build_adjusted_formulas("rin"), {"covariates": ["rin"]}
    ),
    "own size factors": DesignCase(lambda _: build_crossed_sheet(), normalization="size_factors"),
    "offsets": DesignCase(lambda _: build_crossed_sheet(), normalization="offsets"),
    "spike-ins": DesignCase(lambda _: build_crossed_sheet(), normalization="spike_ins"),
}


@dataclass(frozen=True)
class SimulatedStudy:
    """The input tables of a simulated design, and its ground truth."""

    counts: pd.DataFrame
    sheet: pd.DataFrame
    affected_condition: pd.Series
    """By gene id: the condition in which the gene differs, or missing for a null gene."""
    log_offsets: pd.DataFrame
    """(gene, sample): the true normalization offsets, in natural log."""
    read_options: dict
    """Keywords of `tsde.read`."""

    @property
    def truth(self):
        """A boolean Series by gene id: whether the gene differs."""
        return self.affected_condition.notna()

    def read_study(self):
        return tsde.read(self.counts, self.sheet, **self.read_options)


def simulate_design(case, gene_count, seed, differing_fraction=0.1):
    """Return a SimulatedStudy of `case`, with equally many genes per non-reference condition."""
    rng = np.random.default_rng(seed)
    sheet = case.build_sheet(rng).reset_index(drop=True)
    sheet.insert(0, "sample", [f"s{i}" for i in range(len(sheet))])
    test_conditions = sorted(set(sheet["condition"]) - {"control", "start"})
    genes_per_condition = gene_count // len(test_conditions)
    gene_groups = [
        _simulate_genes(rng, sheet, genes_per_condition, condition, differing_fraction)
        for condition in test_conditions
    ]
    full_counts, affected_condition = map(np.concatenate, zip(*gene_groups, strict=True))
    gene_ids = [f"gene{i}" for i in range(len(full_counts))]

    # Binomial thinning, which the user-supplied normalization has to correct.
    keep_probability = np.ones(full_counts.shape)
    if case.normalization:
        keep_probability *= rng.uniform(0.3, 1, len(sheet))
    if case.normalization == "offsets":
        is_treated = (sheet["condition"] == "treated").to_numpy()
        keep_probability *= np.where(is_treated, rng.uniform(0.4, 1, (len(gene_ids), 1)), 0.7)
    counts = pd.DataFrame(rng.binomial(full_counts, keep_probability), gene_ids, sheet["sample"])
    log_offsets = np.log(keep_probability) + _estimate_log_size_factors(full_counts)
    log_offsets = pd.DataFrame(log_offsets, gene_ids, sheet["sample"])

    read_options = {}
    if case.normalization == "offsets":
        read_options = {"offsets": log_offsets}
    elif case.normalization == "size_factors":
        read_options = {"size_factors": np.exp(log_offsets.iloc[0])}
    elif case.normalization == "spike_ins":
        counts = pd.concat([counts, _simulate_spike_ins(rng, log_offsets.iloc[0])])
        read_options = {"spike_ins": "ERCC-"}
    affected_condition = pd.Series(affected_condition, gene_ids).reindex(counts.index)
    return SimulatedStudy(counts, sheet, affected_condition, log_offsets, read_options)


def _estimate_log_size_factors(counts):
    """Return the natural log of the median of ratios, from genes with all counts above 20."""
    log_counts = np.log(counts[(counts > 20).all(axis=1)])
    return np.median(log_counts - log_counts.mean(axis=1, keepdims=True), axis=0)


def _simulate_spike_ins(rng, log_size_factors):
    """Return a (spike-in, sample) count table, for a Series of `log_size_factors` by sample."""
    spike_in_ids = [f"ERCC-{i}" for i in range(_SPIKE_IN_COUNT)]
    mean = np.exp(rng.normal(5.5, 1.5, (_SPIKE_IN_COUNT, 1)) + log_size_factors.to_numpy())
    counts = rng.poisson(mean * rng.gamma(100, 0.01, mean.shape))
    return pd.DataFrame(counts, spike_in_ids, log_size_factors.index)


def _simulate_genes(rng, sheet, gene_count, condition, differing_fraction):
    """Return (gene, sample) counts and, per gene, `condition` if the gene differs or else None.

    With a single condition, a gene differs if it changes over time. Such genes and constant
    ones are selected from a larger simulation.
    """
    is_single_condition = sheet["condition"].nunique() == 1
    candidate_count = 4 * gene_count if is_single_condition else gene_count
    if "subject" in sheet:
        donors = sheet["subject"]
    else:
        donors = sheet["condition"] + sheet["replicate"].astype(str)
    # Shared baseline samples precede the treatment, so they count as untreated.
    is_treated = ((sheet["condition"] == condition) & (not is_single_condition)).to_numpy()
    log_nuisance = np.zeros((candidate_count, len(sheet)))
    if "batch" in sheet:
        batch_effects = rng.normal(0, 0.3, (candidate_count, 3))
        log_nuisance += batch_effects[:, pd.factorize(sheet["batch"])[0]]
    if "rin" in sheet:
        rin_slopes = rng.normal(0, 0.2, (candidate_count, 1))
        log_nuisance += rin_slopes * (sheet["rin"].to_numpy() - _MEAN_RIN)
    simulation = simulate_counts(
        rng,
        gene_count=candidate_count,
        is_treated=is_treated,
        time=sheet["time"].to_numpy(float),
        donor=pd.factorize(donors)[0],
        differing_fraction=0 if is_single_condition else differing_fraction,
        donor_sd=0.15 if "subject" in sheet else 0.08,
        delay=0,
        log_nuisance=log_nuisance,
    )
    if not is_single_condition:
        return simulation.counts, np.where(simulation.kind != NO_DIFFERENCE, condition, None)
    true_count = round(differing_fraction * gene_count)
    changing_indices = np.flatnonzero(np.ptp(simulation.log2_mean, axis=1) > 0.5)[:true_count]
    flat_indices = np.flatnonzero(simulation.family == "flat")[: gene_count - true_count]
    gene_indices = np.r_[changing_indices, flat_indices]
    is_differing = np.arange(len(gene_indices)) < true_count
    return simulation.counts[gene_indices], np.where(is_differing, condition, None)
