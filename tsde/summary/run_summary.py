"""The summary that the terminal shows. It is plain JSON, so that a worker can store it."""

from collections.abc import Iterator
from typing import TypedDict

import pandas as pd

from tsde.methods.table_builder import ColumnFormats
from tsde.summary.analysis_results import AnalysisResults
from tsde.summary.comparisons import add_contrast_column
from tsde.summary.formatting import describe_comparisons, format_hit_summary
from tsde.summary.noise import describe_noise

SummaryTable = TypedDict(  # noqa: UP013 - its keys are stored, so they are literals
    "SummaryTable", {"labels": list[str], "figures": list[str], "rows": list[list[str]]}
)
"""The headings of the text columns, those of the numeric columns, and the cells of each row."""

type SummaryPart = str | SummaryTable

_LISTED_GENE_COUNT = 10
_STATUS_DESCRIPTIONS = {
    "all_zero": "not tested: all counts are zero",
    "outlier_only": "not tested: zero but for one outlying count",
    "not_converged": "tested, but the chains did not converge",
    "failed": "not tested: the fit failed",
    "too_few_times": "not tested: missing values leave fewer than two times",
}


def summarize_genes(results: AnalysisResults) -> Iterator[SummaryPart]:
    table, layout = results.table, results.method.table_layout
    listed_genes = table[table["significant"]].head(_LISTED_GENE_COUNT)
    if listed_genes.empty and layout.lists_genes_without_hits and table["qvalue"].count():
        yield "\nThe closest to significant:"
        listed_genes = table.head(_LISTED_GENE_COUNT).dropna(subset="qvalue")
    if not listed_genes.empty:
        listed_genes = add_contrast_column(listed_genes, results.method, results.datasets)
        yield _format_table(listed_genes, layout.summary_formats)
    yield format_hit_summary(results, ascii_only=True)
    for line in (*results.method.summarize_table(table), *describe_comparisons(results)):
        yield f"  {line}"
    status_counts = table["status"].value_counts()
    for status, description in _STATUS_DESCRIPTIONS.items():
        if status in status_counts:
            yield f"  {status_counts[status]:,} {description}"
    if "outlier" in table and (outlier_count := table["outlier"].count()):
        yield f"  {outlier_count:,} with one outlying count left out"
    if "single_sample" in table and (
        hit_count := table["single_sample"][table["significant"]].count()
    ):
        yield f"  {hit_count:,} significant because of one sample: see the column single_sample"
    yield from describe_noise(results)


def summarize_tissues(
    tissue_table: pd.DataFrame, gene_table: pd.DataFrame
) -> Iterator[SummaryPart]:
    """Summarize the results of `tissue_summary` and `genes_by_tissue`."""
    formats = {name: (name, "{:,}".format) for name in ("tested", "hits", "specific", "shared")}
    is_skipped = tissue_table["skipped"].notna()
    yield _format_table(tissue_table[~is_skipped], formats)
    shared_count = (gene_table["hits"] > 1).sum()
    specific_count = (gene_table["hits"] == 1).sum()
    yield f"{shared_count:,} genes are hits in several tissues, {specific_count:,} in one."
    if is_skipped.any():
        yield f"Skipped: {', '.join(tissue_table['tissue'][is_skipped])}"


def summarize_replicates(replicate_table: pd.DataFrame) -> Iterator[SummaryPart]:
    is_anchor = replicate_table["anchor"]
    anchors = ", ".join(replicate_table["replicate"][is_anchor].unique())
    yield f"\nTime differences at the last time, against replicate {anchors}. Negative is a delay."
    formats = {
        "time_difference": ("mean", "{:+.3g}".format),
        "delayed": ("genes clearly delayed", "{:.0%}".format),
        "ahead": ("ahead", "{:.0%}".format),
        "time_difference_of_hits": ("mean of hits", "{:+.3g}".format),
    }
    yield _format_table(replicate_table[~is_anchor], formats)


def _format_table(table: pd.DataFrame, formats: ColumnFormats) -> SummaryTable:
    series_columns = ("condition", "replicate") if "replicate" in table else ()
    candidates = ("gene", "symbol", "tissue", "contrast", *series_columns)
    text_columns = [name for name in candidates if name in table]
    rows = []
    for row in table.fillna({"symbol": ""}).to_dict("records"):
        numbers = [
            "NA" if pd.isna(row[name]) else format_value(row[name])
            for name, (_, format_value) in formats.items()
        ]
        rows.append([*(row[name] for name in text_columns), *numbers])
    headings = [heading for heading, _ in formats.values()]
    return {"labels": text_columns, "figures": headings, "rows": rows}
