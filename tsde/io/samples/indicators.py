"""Read conditions that are coded as one 0/1 column each, as in a maSigPro design table."""

from collections.abc import Mapping
from itertools import combinations

import pandas as pd

from tsde.errors import format_name_list
from tsde.io.source_table import SourceTable

_FLAG_BY_TEXT = {"0": False, "1": True, "0.0": False, "1.0": True, "false": False, "true": True}
_FLAG_BY_TEXT |= {"no": False, "yes": True}
_MAX_SEARCHED_COLUMNS = 10
"""With more 0/1 columns than this, their subsets are not searched."""
_BASELINE_CONDITION = "baseline"


def read_indicators(
    table: SourceTable, columns: Mapping[str, pd.Series], time: pd.Series
) -> tuple[list[str], pd.Series] | None:
    """Return the indicator columns' headers and each row's condition, or None without any.

    `columns` maps each original header to its text. A row is 1 in exactly one indicator, or in
    all of them if it belongs to a time that has no other rows: a shared baseline.
    """
    flag_columns = {}
    for header, text in columns.items():
        column = text.str.casefold().map(_FLAG_BY_TEXT)
        if set(column) == {False, True}:
            flag_columns[header] = column.astype(bool)
    flags = pd.DataFrame(flag_columns)
    headers = list(flags)
    sizes = range(2, len(headers) + 1) if len(headers) <= _MAX_SEARCHED_COLUMNS else [len(headers)]

    def is_partition(subset: list[str]) -> bool:
        is_shared = flags[subset].all(axis="columns")
        is_baseline = (
            time[is_shared].nunique() <= 1 and not time[~is_shared].isin(time[is_shared]).any()
        )
        return bool(is_baseline and (flags.loc[~is_shared, subset].sum(axis="columns") == 1).all())

    subsets = (list(subset) for size in sizes for subset in combinations(headers, size))
    partitions = list(filter(is_partition, subsets))
    if not partitions:
        return None
    if len(partitions) > 1:
        raise table.make_error(
            f"the 0/1 columns {format_name_list(partitions[0])} could be the conditions, and so "
            f"could {format_name_list(partitions[1])}. Add a column 'condition' with each sample's "
            "label."
        )
    indicators = flags[partitions[0]]
    conditions = indicators.idxmax(axis="columns")
    conditions = conditions.mask(indicators.all(axis="columns"), _BASELINE_CONDITION)
    return partitions[0], conditions.astype("str")
