"""Describe results in text, for the terminal, the report and notebooks."""

from collections.abc import Iterator, Mapping

import pandas as pd

from tsde.formatting import format_direction
from tsde.summary.analysis_results import AnalysisResults
from tsde.summary.comparisons import Comparison, count_calls


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def describe_row_unit(table: pd.DataFrame) -> str:
    return "pairs of gene and tissue" if "tissue" in table else "genes"


def format_significance_rule(results: AnalysisResults, *, ascii_only: bool = False) -> str:
    """Return what makes a gene significant. `ascii_only` also abbreviates it, for a terminal."""
    return results.method.format_significance_rule(results.thresholds, ascii_only=ascii_only)


def format_threshold_options(thresholds: Mapping[str, float]) -> str:
    """Return thresholds as command-line options, such as "--bf 3 --fold-change 1.5"."""
    return " ".join(f"--{name.replace('_', '-')} {value:g}" for name, value in thresholds.items())


def format_hit_summary(results: AnalysisResults, *, ascii_only: bool = False) -> str:
    table = results.table
    hit_count, tested_count = table["significant"].sum(), table["qvalue"].count()
    rule = format_significance_rule(results, ascii_only=ascii_only)
    unit = describe_row_unit(table)
    return f"{hit_count:,} of {tested_count:,} tested {unit} are significant ({rule})."


def describe_direction(comparison: Comparison) -> str:
    return format_direction(comparison.ratio_description)


def describe_comparisons(results: AnalysisResults) -> Iterator[str]:
    """Yield the direction of any fold changes, and the number of hits of each tested pair."""
    has_fold_changes = results.has_variable("log2fc")
    main, *pairs = results.comparisons
    if has_fold_changes:
        suffix = "; max_log2fc is the largest of those" if main.is_overall else ""
        yield describe_direction(main) + suffix
    for pair in pairs:
        hits = f"{count_calls(results.table, pair):,} significant"
        if has_fold_changes:
            yield f"{pair.name}, on its own: {hits}; {describe_direction(pair)}"
        else:
            yield f"{pair.name}: {hits}"


def find_pair_call_columns(table: pd.DataFrame) -> dict[str, str]:
    """Return the name of the `significant_*` column of each pair that has one."""
    columns = table.columns[table.columns.str.startswith("significant_")]
    return {column.removeprefix("significant_"): column for column in columns}
