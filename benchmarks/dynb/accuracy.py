"""DyNB's accuracy with default settings, compared with DESeq2, edgeR and voom."""

from itertools import combinations
from pathlib import Path
from tempfile import TemporaryDirectory

import arviz
import numpy as np

import tsde
from benchmarks.common import (
    PEER_METHODS,
    SPIES_DATASETS,
    get_input_paths,
    read_truth,
    run_peer,
    run_sections,
)
from tests.reference.dynb import compute_log10_bayes_factor
from tests.support.column_studies import plan_design
from tests.support.metrics import (
    TH17_MARKERS,
    compute_average_precision,
    compute_band_coverage,
    split_donors,
)
from tsde.cli.actions.simulate import write_simulation
from tsde.methods.dynb.prior_record import decode_prior
from tsde.stats.hypotheses import build_main_hypothesis

R_PEER_METHODS = [method for method in PEER_METHODS if method != "PyDESeq2"]
SIMULATION_OPTIONS = {
    "donor effects": {},
    "strong donor effects": {"donor_sd": 0.4},
    "a delayed replicate": {"delay": 24},
    "2 replicates, 4 times": {"replicates": 2, "times": (0, 2, 8, 24)},
    "6 replicates, 3 times": {"replicates": 6, "times": (0, 1, 2)},
    "no replicates, 10 times": {"replicates": 1, "times": range(10), "donor_sd": 0},
}
CONVERGENCE_DATASETS = (
    *SPIES_DATASETS,
    "th17",
    "fission",
    "tcell-activation",
    "stategra-ikaros",
    "aid-no-replicates",
    "liver-clock-ko",
)
MAX_RHAT = 1.05
MIN_ESS = 100


def fit_and_get_table(study):
    return tsde.results(tsde.dynb(study, draws=0)).set_index("gene")


def score_methods(directory, peer_methods):
    """Return a cell per method: average precision; true calls and FDP at q <= 0.05."""
    truth = read_truth(directory)
    table = fit_and_get_table(tsde.read(*get_input_paths(directory)))
    scores_and_qvalues = {"tsde": (table["log10_bf"], table["qvalue"])}
    for method in peer_methods:
        peer_table = run_peer(method, directory).table
        scores_and_qvalues[method] = -peer_table["pvalue"], peer_table["qvalue"]
    row = dict.fromkeys(["tsde", *R_PEER_METHODS], "")
    for method, (score, qvalue) in scores_and_qvalues.items():
        is_true_call = truth[qvalue.index[qvalue <= 0.05]]
        precision = compute_average_precision(score, truth)
        row[method] = f"{precision:.3f}; {is_true_call.sum()}, {1 - is_true_call.mean():.1%}"
    return row


def benchmark_spies(data_directory):
    """Report average precision; true calls and false discovery proportion at q <= 0.05."""
    for dataset in SPIES_DATASETS:
        yield {"set": dataset, **score_methods(data_directory / dataset, R_PEER_METHODS)}


def benchmark_simulations(_data_directory):
    """Report the metrics of `spies`, and 95% band coverage, for 10,000 genes with 1,000 true."""
    for seed, (name, options) in enumerate(SIMULATION_OPTIONS.items(), start=100):
        peer_methods = () if options.get("replicates") == 1 else R_PEER_METHODS
        with TemporaryDirectory() as temp_directory:
            study = write_simulation(Path(temp_directory), genes=10_000, seed=seed, **options)
            row = score_methods(Path(temp_directory), peer_methods)
        curve_coverage, ratio_coverage = compute_band_coverage(study, tsde.dynb(study))
        null_study = tsde.simulate(genes=10_000, seed=seed, differing=0, **options)
        yield {
            "design": name,
            **row,
            "curves covered": f"{curve_coverage:.1%}",
            "ratios covered": f"{ratio_coverage:.1%}",
            "calls if none differ": (fit_and_get_table(null_study)["qvalue"] <= 0.05).sum(),
        }


def benchmark_donor_splits(data_directory):
    """Report calls between donor pairs of one tcell-activation arm, among genes with mean > 2."""
    study = tsde.read(*get_input_paths(data_directory / "tcell-activation"))
    # The last three combinations are the complements of the first three.
    donor_pairs = list(combinations(["D1", "D2", "D3", "D4"], 2))[:3]
    for arm in "ctr", "act":
        for donor_pair in donor_pairs:
            null_study = split_donors(study, arm, donor_pair)
            is_expressed = null_study["counts"].mean("sample") > 2
            table = fit_and_get_table(null_study).loc[null_study["gene"][is_expressed]]
            yield {
                "arm": arm,
                "split": " ".join(donor_pair),
                "genes": len(table),
                "significant": f"{table['significant'].mean():.2%}",
                "q <= 0.05": f"{(table['qvalue'] <= 0.05).mean():.2%}",
            }


def benchmark_th17(data_directory):
    """Report the results for the marker genes of the DyNB paper."""
    table = fit_and_get_table(tsde.read(*get_input_paths(data_directory / "th17")))
    columns = ["log10_bf", "max_log2fc", "qvalue"]
    for symbol, gene_id in TH17_MARKERS.items():
        cells = table.loc[gene_id, columns].map("{:.3g}".format)
        yield {"gene": symbol, **cells, "significant": table.loc[gene_id, "significant"]}
    yield {"gene": "all", **dict.fromkeys(columns, ""), "significant": table["significant"].sum()}


def benchmark_convergence(data_directory):
    """Report genes with R-hat <= 1.05 and ESS >= 100: by tsde, and rank-normalized by ArviZ."""
    for dataset in CONVERGENCE_DATASETS:
        study = tsde.read(*get_input_paths(data_directory / dataset))
        fit = tsde.dynb(study)
        table = tsde.results(fit)
        reseeded_table = tsde.results(tsde.dynb(study, seed=1))
        sampled_rows = table.dropna(subset="rhat")
        is_converged = (sampled_rows["rhat"] <= MAX_RHAT) & (sampled_rows["ess"] >= MIN_ESS)
        gene_ids = sampled_rows["gene"].sample(500, random_state=0).to_numpy()
        draws = fit["posterior"].to_dataset().sel(gene=gene_ids).load()
        arviz_mask = (arviz.rhat(draws) <= MAX_RHAT) & (arviz.ess(draws) >= MIN_ESS)
        has_converged_means = arviz_mask["log2_mean"].all(["condition", "time"])
        is_arviz_converged = has_converged_means & arviz_mask["log_dispersion"]
        yield {
            "set": dataset,
            "tsde": f"{is_converged.mean():.2%}",
            "ArviZ, 500 genes": f"{float(is_arviz_converged.mean()):.1%}",
            "calls": table["significant"].sum(),
            "changed by the seed": (table["significant"] != reseeded_table["significant"]).sum(),
        }


def benchmark_evidence(data_directory):
    """Report the error in log10 BF against brute-force integration, where |log10 BF| < 3."""
    for dataset in "th17", "spies-4tp", "aid-no-replicates":
        study = tsde.read(*get_input_paths(data_directory / dataset))
        fit = tsde.dynb(study, draws=0)
        design = plan_design(study).design
        prior = decode_prior(fit.attrs["prior"], build_main_hypothesis(design))
        size_factors = fit["size_factor"].to_numpy()
        table = tsde.results(fit)
        table = table[(table["log10_bf"].abs() < 3) & table["outlier"].isna()]
        group_masks = {
            "mean count < 3": table["mean_count"] < 3,
            "mean count >= 3": table["mean_count"] >= 3,
            "log10 BF > 0.5": table["log10_bf"] > 0.5,
        }
        for group, mask in group_masks.items():
            errors = []
            for row in table[mask].sample(6, random_state=0).itertuples():
                counts = study["counts"].sel(gene=row.gene).to_numpy()[design.sample_indices]
                expected = compute_log10_bayes_factor(design, prior, counts, size_factors)
                errors.append(abs(row.log10_bf - expected))
            yield {
                "set": dataset,
                "6 genes with": group,
                "median": f"{np.median(errors):.3f}",
                "largest": f"{max(errors):.3f}",
            }


SECTIONS = {
    "spies": benchmark_spies,
    "simulated": benchmark_simulations,
    "donors": benchmark_donor_splits,
    "th17": benchmark_th17,
    "chains": benchmark_convergence,
    "evidence": benchmark_evidence,
}

if __name__ == "__main__":
    run_sections(__doc__, SECTIONS)
