"""JTK's results table: p-values, combined over conditions and tissues, and their q-values."""

import numpy as np
import pandas as pd

from tsde.errors import make_damaged_error
from tsde.methods.jtk.schema import VARIABLES
from tsde.methods.jtk.settings import JtkSettings
from tsde.methods.table_builder import (
    CodedColumn,
    TableLayout,
    TissueDatasets,
    build_sorted_table,
    build_status_column,
    is_screen,
    load_variables,
    stack_by_label,
    stack_tissues,
)
from tsde.settings import Thresholds
from tsde.stats.fdr import adjust_benjamini_bogomolov, adjust_benjamini_hochberg, combine_simes
from tsde.stats.jtk.contrast import MIN_TIME_COUNT
from tsde.stats.status import GeneStatus

TABLE_LAYOUT = TableLayout(
    contrast_column="condition",
    hit_columns=("condition", "tau", "qvalue"),
    summary_formats={
        "tau": ("tau", "{:+.2f}".format),
        "p_tau": ("p_tau", "{:.1e}".format),
        "pvalue": ("p-value", "{:.1e}".format),
        "qvalue": ("q-value", "{:.1e}".format),
    },
    is_ascending_by_sort_key={"qvalue": True, "pvalue": True, "tau": True},
    untested_pair_status="too_few_times",
    lists_genes_without_hits=True,
)

_CONTRAST_VARIABLES = ("tau", "p_tau", "pvalue", "times")


def build_table(datasets: TissueDatasets, thresholds: Thresholds) -> pd.DataFrame:
    names = (*_CONTRAST_VARIABLES, "mean_count")
    datasets = load_variables(datasets, VARIABLES, names, JtkSettings.analysis_name)
    contrasts = sorted(
        {label for dataset in datasets.values() for label in dataset["contrast"].to_numpy()}
    )
    # These four are (gene, tissue, contrast). The table's columns are (gene, tissue).
    taus, p_taus, pvalues, time_counts = (
        stack_by_label(datasets, name, "contrast", contrasts) for name in _CONTRAST_VARIABLES
    )
    time_counts = np.nan_to_num(time_counts)
    is_tested = stack_tissues(datasets, "status") == GeneStatus.OK
    is_compared = is_tested[..., None] & (time_counts >= MIN_TIME_COUNT)
    is_inconsistent = np.isnan(taus + p_taus + pvalues) == is_compared
    if is_inconsistent.any() or not is_compared.any(axis=2)[is_tested].all():
        raise make_damaged_error("results of finished genes are missing")

    has_several_contrasts = len(contrasts) > 1
    p_tau = combine_simes(p_taus) if has_several_contrasts else p_taus[..., 0]
    pvalue = combine_simes(pvalues) if has_several_contrasts else pvalues[..., 0]
    # Outside a screen each gene is a family of one test, and this is plain Benjamini-Hochberg.
    gene_qvalue = adjust_benjamini_hochberg(combine_simes(pvalue))
    if is_screen(datasets):
        qvalue = adjust_benjamini_bogomolov(pvalue, gene_qvalue)
    else:
        qvalue = gene_qvalue[:, None]
    best_contrast = np.lexsort([taus, pvalues])[..., :1]
    tau = np.take_along_axis(taus, best_contrast, axis=2)[..., 0]
    columns = {
        "tau": tau,
        "p_tau": p_tau,
        "pvalue": pvalue,
        "qvalue": qvalue,
        "significant": qvalue <= thresholds.fdr,
        "status": build_status_column(datasets),
        "condition": CodedColumn(contrasts, np.where(is_tested, best_contrast[..., 0], -1)),
        "times": np.take_along_axis(time_counts, best_contrast, axis=2)[..., 0].astype(int),
        "mean_count": stack_tissues(datasets, "mean_count"),
    }
    if is_screen(datasets):
        columns["tissue_qvalue"] = adjust_benjamini_hochberg(pvalue.T).T
        columns["gene_qvalue"] = gene_qvalue[:, None]
    if has_several_contrasts:
        qvalues = adjust_benjamini_bogomolov(pvalues.reshape(-1, len(contrasts)), qvalue.ravel())
        contrast_values = {
            "tau": taus,
            "p_tau": p_taus,
            "pvalue": pvalues,
            "qvalue": qvalues.reshape(taus.shape),
        }
        for index, contrast in enumerate(contrasts):
            for name, values in contrast_values.items():
                columns[f"{name}_{contrast}"] = values[..., index]
    return build_sorted_table(datasets, columns, [qvalue, pvalue, tau])
