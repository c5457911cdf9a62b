"""Test a hypothesis besides the main one, on the libraries of its conditions and without MCMC.

`counts` and `exposure` are (gene, library), for all libraries of `design`.
"""

import numpy as np

from tsde.stats.design import Design, compute_peak_search_mask
from tsde.stats.dynb.fit import GeneFitter, estimate_prior
from tsde.stats.dynb.model.influence import NO_LIBRARY
from tsde.stats.dynb.model.knots import select_knots
from tsde.stats.dynb.model.latent_model import compute_jointly_sampled_mask
from tsde.stats.dynb.model.prior import Prior
from tsde.stats.hypotheses import Hypothesis
from tsde.stats.status import TESTED_STATUSES


def estimate_secondary_prior(
    design: Design,
    hypothesis: Hypothesis,
    counts: np.ndarray,
    exposure: np.ndarray,
    *,
    symmetric: bool,
) -> Prior:
    library_indices, design = design.select_conditions(hypothesis.conditions)
    counts, exposure = counts[:, library_indices], exposure[:, library_indices]
    return estimate_prior(design, hypothesis, counts, exposure, symmetric=symmetric)


def fit_secondary_hypothesis(
    design: Design, hypothesis: Hypothesis, prior: Prior, counts: np.ndarray, exposure: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the log10 Bayes factor, the log2 fold change of largest magnitude, and a library.

    Each is (gene,). The first two are NaN where a gene has no reads in the hypothesis's libraries,
    or its fit failed. The third is the index in `design` of the one library that the evidence
    depends on, or `NO_LIBRARY`.
    """
    library_indices, design = design.select_conditions(hypothesis.conditions)
    gene_hashes = np.zeros(len(counts), np.uint64)  # only MCMC reads them
    fit_genes = GeneFitter(design, prior, draw_count=0, seed=0)
    all_gene_results, tested_indices, tested_results = fit_genes(
        counts[:, library_indices], exposure[:, library_indices], gene_hashes
    )
    log10_bf, max_log2fc = np.full((2, len(counts)), np.nan)
    single_sample = np.full(len(counts), NO_LIBRARY)
    if len(tested_indices):
        tested_status = all_gene_results["status"][tested_indices]
        valid_columns = np.flatnonzero(np.isin(tested_status, TESTED_STATUSES))
        gene_indices = tested_indices[valid_columns]
        log10_bf[gene_indices] = tested_results["log10_bf"][valid_columns]
        pair_indices = tested_results["single_sample"][valid_columns]
        single_sample[gene_indices] = np.append(library_indices, NO_LIBRARY)[pair_indices]

        is_compared = compute_peak_search_mask(
            compute_jointly_sampled_mask(design, select_knots(design))
        )
        log2fc = tested_results["log2fc"][is_compared]  # (contrast and knot, gene)
        peak_indices = abs(log2fc).argmax(axis=0)[valid_columns]
        max_log2fc[gene_indices] = log2fc[peak_indices, valid_columns]
    return log10_bf, max_log2fc, single_sample
