"""The comparisons of an analysis, and the results table of each.

A comparison is a test with its own evidence, q-values and calls: the main test of all conditions,
or the test of one pair. A contrast is the difference of two conditions' curves.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd
import xarray as xr

from tsde.errors import InputError, format_name_list
from tsde.formatting import format_pair_name, format_time
from tsde.methods.base import Method
from tsde.methods.table_builder import TableLayout, TissueDatasets, read_coordinate
from tsde.stats.design import ConditionPair

ALL_CONDITIONS = "all_conditions"
FIRST_TIME_LABEL = "first_time"
"""The denominator in an analysis of one condition."""

_GENE_COLUMNS = ("gene", "symbol", "tissue", "ortholog", "status", "mean_count")
_PAIR_COLUMNS = (
    *("log10_bf", "max_log2fc", "tau", "p_tau", "pvalue", "qvalue", "significant"),
    "single_sample",
)


@dataclass(frozen=True)
class Comparison:
    name: str
    """`A_vs_B`, or `ALL_CONDITIONS`."""
    condition: str
    """Its value in a `condition` column: the name, shortened to `A` if B is the reference."""
    description: str
    """For titles: "A against B"."""
    ratio_description: str
    """The numerator and the denominator of its fold changes: "A over B"."""
    column_suffix: str = ""
    """The suffix of its columns in the results table."""

    @property
    def is_overall(self) -> bool:
        return self.name == ALL_CONDITIONS


def list_comparisons(method: Method[Any], datasets: TissueDatasets) -> tuple[Comparison, ...]:
    """Return the main comparison, followed by each other pair that was tested in any tissue."""
    reference = method.settings.reference
    contrasts = _list_contrasts(*datasets.values())
    if contrasts == [reference]:
        first_times = {float(read_coordinate(dataset, "time")[0]) for dataset in datasets.values()}
        is_common = len(first_times) == 1
        start = f"time {format_time(first_times.pop())}" if is_common else "the first time"
        name = format_pair_name((reference, FIRST_TIME_LABEL))
        description, direction = f"{reference} against {start}", f"each time over {start}"
        return (Comparison(name, reference, description, direction),)

    if len(contrasts) == 1:
        main = _build_comparison((contrasts[0], reference), reference, "")
    else:
        direction = f"each condition over {reference}"
        main = Comparison(ALL_CONDITIONS, ALL_CONDITIONS, "all conditions", direction)
    comparisons = {main.name: main}
    for dataset in datasets.values():
        for pair in _iterate_requested_pairs(dataset, reference):
            label = method.find_pair_label(dataset, pair)
            if label is None:
                continue
            # A single contrast has suffixed columns only if it was also fitted as a pair.
            suffix = f"_{label}" if "pair" in dataset or main.is_overall else ""
            comparison = _build_comparison(pair, reference, suffix)
            comparisons.setdefault(comparison.name, comparison)
    return tuple(comparisons.values())


def find_comparison(comparisons: Sequence[Comparison], name: str) -> Comparison:
    """Return the comparison `name`: A_vs_B, A:B, ALL_CONDITIONS, or A if B is the reference."""
    for comparison in comparisons:
        if name in (comparison.name, comparison.condition, comparison.name.replace("_vs_", ":")):
            return comparison
    names = format_name_list((comparison.name for comparison in comparisons), 20)
    raise InputError(f"the analysis has no comparison {name!r}. Choose {names}.")


def extract_comparison(
    table: pd.DataFrame, comparison: Comparison, layout: TableLayout
) -> pd.DataFrame:
    """Return the table of `comparison`: unsuffixed columns, best first, with `table`'s index."""
    suffix = comparison.column_suffix
    if comparison.is_overall:
        return table
    contrast_column = {layout.contrast_column: comparison.condition}
    if not suffix:
        return table.assign(**contrast_column)
    columns = {name: table[name + suffix] for name in _PAIR_COLUMNS if name + suffix in table}
    extracted = table.filter(_GENE_COLUMNS).assign(**columns, **contrast_column)
    extracted["significant"] = _get_calls(table, comparison)
    is_untested = extracted["qvalue"].isna() & table["qvalue"].notna()
    extracted.loc[is_untested, "status"] = layout.untested_pair_status
    sort_keys = layout.is_ascending_by_sort_key
    return extracted.sort_values(list(sort_keys), ascending=list(sort_keys.values()))


def count_calls(table: pd.DataFrame, comparison: Comparison) -> int:
    return int(_get_calls(table, comparison).sum())


def add_contrast_column(
    table: pd.DataFrame, method: Method[Any], datasets: TissueDatasets
) -> pd.DataFrame:
    """With several contrasts, add the `A_vs_B` of each row's strongest effect."""
    comparisons = list_comparisons(method, datasets)
    if not comparisons[0].is_overall:
        return table
    reference = method.settings.reference
    names = {key: format_pair_name((key, reference)) for key in _list_contrasts(*datasets.values())}
    names |= {comparison.condition: comparison.name for comparison in comparisons}
    contrasts = table[method.table_layout.contrast_column]
    return table.assign(contrast=contrasts.map(names).astype("str"))


def _get_calls(table: pd.DataFrame, comparison: Comparison) -> pd.Series:
    """Return the comparison's `significant` column. Without one, its q-values decide."""
    suffix = comparison.column_suffix
    if f"significant{suffix}" in table:
        return table[f"significant{suffix}"]
    return table[f"qvalue{suffix}"] <= table.attrs["fdr"]


def _build_comparison(pair: ConditionPair, reference: str, column_suffix: str) -> Comparison:
    name = format_pair_name(pair)
    condition = pair[0] if pair[1] == reference else name
    return Comparison(name, condition, " against ".join(pair), " over ".join(pair), column_suffix)


def _list_contrasts(*datasets: xr.Dataset) -> list[str]:
    labels = (read_coordinate(dataset, "contrast").to_numpy().tolist() for dataset in datasets)
    return list(dict.fromkeys(label for tissue_labels in labels for label in tissue_labels))


def _iterate_requested_pairs(dataset: xr.Dataset, reference: str) -> Iterator[ConditionPair]:
    """Yield the candidates for the pairs in one tissue's settings."""
    pair_names = dataset.attrs["settings"].get("pairs")
    if not pair_names:
        yield from ((condition, reference) for condition in _list_contrasts(dataset))
        return
    for name in pair_names:
        # A condition's name may contain the separator, so every split is a candidate.
        separator_indices = (index for index, character in enumerate(name) if character == ":")
        yield from ((name[:index], name[index + 1 :]) for index in separator_indices)
