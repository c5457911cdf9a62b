"""Input for enrichment tools: ranked lists of all tested genes, and gene sets, by symbol."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from tsde.errors import InputError
from tsde.summary.analysis_results import AnalysisResults
from tsde.summary.comparisons import ALL_CONDITIONS
from tsde.summary.hits import get_largest_fold_changes, take_at_largest_fold_change
from tsde.summary.tissue_results import TissueResults


class GeneSet(NamedTuple):
    name: str
    description: str
    """The comparisons that its genes are hits of."""
    gene_names: list[str]


def build_ranking_table(results: AnalysisResults) -> pd.DataFrame:
    """Rank the genes of each tissue and pair. A repeated symbol keeps its strongest score."""
    selections = results.split_by_comparison()
    if results.comparison.is_overall and results.has_pair_tests:
        selections = selections[1:]
    tables = [
        table
        for name in results.tissues
        for selection in selections
        if name in selection.tissues
        for table in _rank_contrasts(selection, selection.tissues[name])
    ]
    return pd.concat(tables, ignore_index=True)


def _rank_contrasts(results: AnalysisResults, tissue: TissueResults) -> Iterator[pd.DataFrame]:
    rows = results.get_row_indices(tissue)
    rows = rows[results.table["qvalue"].notna().to_numpy()[rows]]
    gene_indices = results.gene_indices[rows]
    if tissue.has_variable("log2fc_sd"):
        sds = take_at_largest_fold_change(tissue, tissue.log2fc_sd)[:, gene_indices]
        scores = get_largest_fold_changes(results, tissue, rows) / np.where(sds > 0, sds, np.inf)
    else:
        scores = 0.0 - np.log10(_read_pvalues(tissue, gene_indices))  # 0.0 - avoids -0.0
    for contrast, contrast_scores in zip(tissue.contrast_conditions, scores, strict=True):
        tissue_column = {"tissue": tissue.name} if results.is_screen else {}
        columns = {
            "condition": contrast,
            "name": results.gene_lookup.display_names[gene_indices],
            "score": contrast_scores.astype(float),
            "comparison": tissue.format_contrast_name(contrast),
        }
        table = pd.DataFrame(tissue_column | columns).dropna(subset="score")
        table = table.sort_values("score", key=abs, ascending=False).drop_duplicates("name")
        yield table.sort_values(["score", "name"], ascending=[False, True])


def _read_pvalues(tissue: TissueResults, gene_indices: np.ndarray) -> list[np.ndarray]:
    """Return the (gene,) p-values of each of the tissue's contrasts."""
    stored = dict(zip(tissue["contrast"].tolist(), tissue["pvalue"][:, gene_indices], strict=True))
    # A pair that starts with the reference is stored under the name of its denominator.
    return [
        stored[contrast if contrast in stored else tissue.design.conditions[denominator]]
        for contrast, (denominator, _) in tissue.contrast_conditions.items()
    ]


def build_gene_sets(hits: pd.DataFrame) -> dict[str, list[str]]:
    if not isinstance(hits, pd.DataFrame) or not {"gene", "cluster"} <= set(hits):
        raise InputError("table must be the table that `tsde.hits` returns.")
    return {gene_set.name: gene_set.gene_names for gene_set in iterate_gene_sets(hits)}


def iterate_gene_sets(hits: pd.DataFrame) -> Iterator[GeneSet]:
    """Yield sets from the table of hits: all, and by comparison, direction, label and cluster."""
    comparison = hits.get("comparison", pd.Series("", hits.index))
    main = hits.attrs.get("main_comparison", next(iter(comparison), None))
    # A table that was read from a file has lost its attrs.
    has_other_control = (
        "condition" in hits and hits["condition"].astype(str).str.contains("_vs_").any()
    )
    name_column = hits.attrs.get("name_column", "comparison" if has_other_control else "condition")
    prefix = hits.get(name_column, comparison)
    is_main = comparison == main
    is_overall = prefix == ALL_CONDITIONS
    keys = hits.filter(["tissue", "direction", "label"]).assign(
        name=hits["symbol"].fillna(hits["gene"]) if "symbol" in hits else hits["gene"],
        comparison=comparison,
        all="hits",
        # A missing key excludes a row from the sets of that kind.
        test=prefix.where(is_overall | ~is_main),
        contrast=prefix.where(~is_overall),  # the overall test has no direction
        cluster=prefix.astype(str).where(~is_main, "") + " cluster " + hits["cluster"].astype(str),
    )
    by_direction = ["contrast", "direction"]
    for key_columns in (
        ["all"],
        ["test", "all"],
        by_direction,
        [*by_direction, "label"],
        ["cluster"],
    ):
        if set(key_columns) <= set(keys):
            for key, rows in keys.groupby(
                [name for name in ["tissue", *key_columns] if name in keys]
            ):
                name = "_".join(" ".join(map(str, key)).split())
                description = ", ".join(rows["comparison"].unique())
                yield GeneSet(name, description, rows["name"].unique().tolist())
