"""Accuracy metrics against ground truth, and study builders, for tests and benchmarks."""

import numpy as np
import xarray as xr

import tsde

IUCHI_REPLICATED_DATASETS = [
    f"iuchi/fig2c-tp{time_count}-phi{noise}"
    for time_count in (4, 8, 16, 32)
    for noise in (0.05, 0.1, 0.5, 1)
]
TH17_MARKERS = {
    "IL17A": "ENSG00000112115",
    "IL17F": "ENSG00000112116",
    "RORC": "ENSG00000143365",
    "ISG20": "ENSG00000172183",
    "RAB13": "ENSG00000143545",
    "TIAM1": "ENSG00000156299",
    "MAP1B": "ENSG00000131711",
    "KIF11": "ENSG00000138160",
}


def compute_average_precision(score, truth):
    """Return the average precision of `score` for the boolean `truth`, both Series by gene id.

    Genes without a score rank last, and true genes rank last among ties.
    """
    score = score.reindex(truth.index).fillna(-np.inf)
    is_true_by_rank = truth.to_numpy()[np.lexsort([truth, -score])]
    precision = np.cumsum(is_true_by_rank) / np.arange(1, len(truth) + 1)
    return precision[is_true_by_rank].mean()


def compute_band_coverage(study, fit):
    """Return the coverage of the 95% bands: of all log2 means, and of true genes' log2 ratios."""
    first_replicate = study.isel(sample=study["replicate"] == "1")
    true_means = first_replicate["true_log2_mean"].set_index(sample=["condition", "time"])
    true_means = true_means.unstack("sample")
    # Size factors identify the log2 means only up to a constant common to all genes.
    mean_draws = fit["posterior"]["log2_mean"].astype("float32").dropna("gene")
    mean_draws -= (mean_draws.mean(["chain", "draw"]) - true_means).median()

    true_ratios = _compute_log2_ratio(true_means)[study["differs"]]
    return (
        _compute_coverage(mean_draws, true_means),
        _compute_coverage(_compute_log2_ratio(mean_draws), true_ratios),
    )


def _compute_coverage(draws, true_values):
    low, high = draws.quantile([0.025, 0.975], ["chain", "draw"], skipna=False)
    return float(((low <= true_values) & (true_values <= high)).mean())


def _compute_log2_ratio(log2_mean):
    return log2_mean.sel(condition="treated") - log2_mean.sel(condition="control")


def split_donors(study, arm, donor_pair):
    """Return condition `arm` of `study` as a null study: `donor_pair` is "A", the rest "B"."""
    arm_study = study.isel(sample=study["condition"] == arm)
    conditions = np.where(arm_study["subject"].isin(donor_pair), "A", "B")
    return arm_study.assign_coords(condition=("sample", conditions))


def count_true_and_false_calls(qvalue, truth):
    """Return the numbers of true and false calls at q <= 0.05, from two Series by gene id."""
    is_true_call = truth[qvalue.index[qvalue <= 0.05]]
    return is_true_call.sum(), (~is_true_call).sum()


def count_true_calls_at_fdp(ranked_gene_ids, truth, max_fdp):
    """Return the most true genes in any top list with a false discovery proportion <= `max_fdp`."""
    true_counts = np.cumsum(truth[ranked_gene_ids].to_numpy())
    call_counts = np.arange(1, len(true_counts) + 1)
    is_within_fdp = true_counts >= (1 - max_fdp) * call_counts - 1e-9  # rounding tolerance
    return true_counts[is_within_fdp].max(initial=0)


def build_screen(study_by_tissue):
    """Concatenate single-tissue studies into one study with a `tissue` coordinate."""
    tissue_studies = []
    for tissue, study in study_by_tissue.items():
        sample_names = "sample", study["sample"].to_numpy() + f" in {tissue}"
        tissue_labels = "sample", np.full(study.sizes["sample"], tissue, object)
        coordinates = {"sample": sample_names, "library": sample_names, "tissue": tissue_labels}
        tissue_studies.append(study[["counts"]].assign_coords(coordinates))
    return xr.concat(tissue_studies, "sample")


def compute_sigmoid_rise(hours):
    """Return a mean count that rises from 5 to 505, with its midpoint at 48 h."""
    return 5 + 500 / (1 + np.exp((48 - hours) / 8))


def simulate_delayed_rise(rise=compute_sigmoid_rise, *, rising_count=20, flat_count=280, seed=0):
    """Return the DyNB paper's simulation: replicate 1 at 72 h equals the other replicates at 48 h.

    In the treated condition, the first `rising_count` genes have the mean count `rise(hours)`,
    a late rise like that of IL17A. The remaining genes are constant.
    """
    gene_count = rising_count + flat_count
    study = tsde.simulate(genes=gene_count, times=(0, 12, 24, 48, 72))[["counts"]]
    hours = study["time"] * np.where(study["replicate"] == "1", 48 / 72, 1)
    rng = np.random.default_rng(seed)
    mean = rng.lognormal(5, 1.5, (gene_count, 1)).repeat(len(hours), axis=1)
    mean[:rising_count] = rise(hours.where(study["condition"] == "treated", 0).to_numpy())
    study["counts"][:] = rng.poisson(mean * rng.gamma(30, 1 / 30, mean.shape))
    return study


def select_dynamic_genes(study):
    """Return the ids of simulated genes with mean count > 30 and a control range over two-fold."""
    log2_mean = study["true_log2_mean"].isel(sample=study["condition"] == "control")
    log2_range = log2_mean.max("sample") - log2_mean.min("sample")
    return study["gene"][(log2_range > 1) & (study["counts"].mean("sample") > 30)].to_numpy()
