"""Quality control of a tissue's libraries: depth, principal components, and swapped labels."""

import numpy as np
import pandas as pd

from tsde.formatting import format_time
from tsde.stats.sample_qc import compute_principal_components, find_swaps
from tsde.summary.tissue_results import TissueResults

_MAX_GENES = 4000
_MIN_RELATIVE_DEPTH = 0.2
"""As a fraction of the median depth."""
_MAX_PSEUDOCOUNT = 5


def build_sample_qc_table(tissue: TissueResults) -> pd.DataFrame:
    """Return a row for each library. `attrs["variance"]` has the two components' fractions."""
    design = tissue.design
    mean_counts = np.nan_to_num(tissue["mean_count"])
    blocks = tissue.arrays.iterate_counts(np.arange(len(mean_counts)))
    depths = np.sum([np.nansum(block, axis=0, dtype=float) for block in blocks], axis=0)
    log2_counts = _read_log2_counts(tissue, mean_counts)
    components, variance_fractions = compute_principal_components(log2_counts)

    conditions = np.array(design.conditions, object)[design.membership.argmax(axis=1)]
    conditions[design.shared_baseline_mask] = "shared baseline"
    warnings: list[list[str]] = [[] for _ in conditions]
    for library in np.flatnonzero(depths < _MIN_RELATIVE_DEPTH * np.median(depths)).tolist():
        relative_depth = depths[library] / np.median(depths)
        warnings[library].append(f"It has {relative_depth:.1%} of the median depth.")
    individual_codes = pd.factorize(get_individual_labels(tissue))[0]
    for swap in find_swaps(log2_counts, design.cell_indices, individual_codes):
        library, similar_library = swap.library_index, swap.similar_library_index
        is_same_condition = conditions[library] == conditions[similar_library]
        cause = "swapped, or on another time scale" if is_same_condition else "swapped"
        warnings[library].append(
            f"It may be {cause}: it looks like {conditions[similar_library]} at time "
            f"{format_time(design.time[similar_library])}, in {swap.supporting_fraction:.0%} of "
            f"the {swap.marker_gene_count:,} genes that distinguish that group from its replicates."
        )
    table = pd.DataFrame(
        {
            "sample": tissue.libraries["sample"],
            "condition": conditions,
            "time": design.time,
            "depth": depths,
            "size_factor": tissue["size_factor"],
            "pc1": components[:, 0],
            "pc2": components[:, 1],
            "warning": list(map(" ".join, warnings)),
        }
    )
    table.attrs["variance"] = variance_fractions.tolist()
    return table


def get_individual_labels(tissue: TissueResults) -> np.ndarray:
    """Return each library's subject; or else its replicate, or its sample name."""
    column = next(name for name in ("subject", "replicate", "sample") if name in tissue.libraries)
    return tissue.libraries[column].to_numpy()


def _read_log2_counts(tissue: TissueResults, mean_counts: np.ndarray) -> np.ndarray:
    """Return (gene, library) normalized logs of a sample of the upper two thirds of genes."""
    gene_indices = np.flatnonzero(mean_counts >= np.quantile(mean_counts[mean_counts > 0], 1 / 3))
    counts = tissue.read_normalized_counts(gene_indices[:: 1 + len(gene_indices) // _MAX_GENES])
    # The pseudocount damps the noise of low counts. It scales with the values, which may be TPM.
    pseudocount = min(_MAX_PSEUDOCOUNT, np.median(mean_counts[gene_indices]) / 10)
    log2_counts = np.log2(counts + pseudocount)
    gene_means = np.nanmean(log2_counts, axis=1, keepdims=True)
    return np.where(np.isnan(log2_counts), gene_means, log2_counts)
