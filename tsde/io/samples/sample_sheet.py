"""Read and validate a sample sheet."""

import logging
import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import pandas as pd

from tsde.errors import format_name_list
from tsde.io.formats.series_matrix import read_series_matrix
from tsde.io.formats.sources import Source, open_table
from tsde.io.normalization.size_factors import parse_size_factors
from tsde.io.samples.column_roles import (
    OPTIONAL_ROLES,
    REQUIRED_ROLES,
    assign_roles,
    score_sheet_header,
    validate_roles,
)
from tsde.io.samples.stages import convert_stages_to_times
from tsde.io.samples.times import read_times
from tsde.io.source_table import HEAD_ROW_COUNT, SourceTable, build_name_key

MAX_SAMPLES = 10_000

logger = logging.getLogger(__name__)


def load_sheet(source: Source | SourceTable, role_headers: Mapping[str, str]) -> SourceTable:
    """Return the sheet in `source` as text. `role_headers` maps roles to their column headers."""
    validate_roles(role_headers)
    score_header = partial(score_sheet_header, role_headers)
    stream = open_table(read_series_matrix(source) or source, "the sample sheet", score_header)
    head = stream.head
    if len(head.rows) >= HEAD_ROW_COUNT and not score_header(list(head.rows.columns)):
        # This may be a count table. Report its missing columns rather than its length.
        assign_roles(head, role_headers)
    limit_message = f"it lists over {MAX_SAMPLES:,} samples, which is the limit. Split the study."
    table = stream.read_table(max_rows=MAX_SAMPLES, limit_message=limit_message)
    if table.rows.empty:
        raise table.make_error("it lists no samples. Add a row for each.")
    has_one_cell = table.rows.notna().sum(axis="columns") == 1
    is_comment = has_one_cell & table.rows.iloc[:, 0].astype(str).str.startswith("#")
    rows = assign_roles(replace(table, rows=table.rows[~is_comment]), role_headers)
    sheet = replace(table, rows=rows[(rows != "").any(axis="columns")])
    _validate_nonempty_labels(sheet, "sample")
    return sheet


def parse_sheet(
    text_sheet: SourceTable, stages: str | Sequence[str], time_of: Mapping[str, str | float]
) -> tuple[SourceTable, str | None]:
    """Return `text_sheet` validated, with numeric `time` and `size_factor`, and any time unit."""
    rows = text_sheet.rows.copy()
    sheet = replace(text_sheet, rows=rows)
    for role in _list_assigned_roles(rows):
        _validate_nonempty_labels(sheet, role)
        if role not in ("sample", "time", "size_factor"):
            # Precomposed and combining accents look identical, so they get the first spelling.
            composed_labels = rows[role].str.normalize("NFC")
            rows[role] = rows[role].groupby(composed_labels).transform("first")
            _validate_spellings(sheet, role)
    if len(stages) and time_of:
        raise sheet.make_error("give either --stages or --time-of for its times, not both.")
    if len(stages):
        times = convert_stages_to_times(sheet, stages)
        time_unit = None
        rows["stage"] = rows.get("stage", rows["time"])
    else:
        times, time_unit = read_times(sheet, time_of)
    rows["time"] = times
    if "size_factor" in rows:
        rows["size_factor"] = parse_size_factors(sheet, rows["size_factor"])
    sheet = _merge_run_rows(sheet)
    _validate_repeated_samples(sheet)
    return sheet, time_unit


def _list_assigned_roles(rows: pd.DataFrame) -> list[str]:
    return [role for role in REQUIRED_ROLES + OPTIONAL_ROLES if role in rows]


def _merge_run_rows(sheet: SourceTable) -> SourceTable:
    """Merge the rows of a sample that agree in every role, such as one for each lane."""
    rows = sheet.rows
    roles = _list_assigned_roles(rows)
    keys = rows[roles].assign(sample=rows["sample"].map(build_name_key))
    is_repeat = keys.duplicated()
    if not is_repeat.any():
        return sheet
    logger.info(
        "%d rows of %s list a sample again with the same roles, such as %r, and are merged.",
        is_repeat.sum(),
        sheet.name,
        rows["sample"][is_repeat].iloc[0],
    )
    group_codes = keys.groupby(roles).ngroup()
    joined_columns = {
        name: rows[name].groupby(group_codes).transform(join_labels)
        for name in rows.columns.drop(roles)
    }
    return replace(sheet, rows=rows.assign(**joined_columns)[~is_repeat])


def join_labels(labels: pd.Series) -> str:
    """Return one label for merged rows, independent of the order of `labels`."""
    return "+".join(sorted(set(labels)))


def _validate_nonempty_labels(sheet: SourceTable, role: str) -> None:
    is_empty = sheet.rows[role] == ""
    if is_empty.any():
        raise sheet.make_error(
            f"the {role} is empty. Fill it in, or remove the row.", is_empty.idxmax()
        )


def _validate_spellings(sheet: SourceTable, role: str) -> None:
    """Raise InputError if two labels of `role` differ only in letter case or separators."""
    labels = sheet.rows[role].drop_duplicates()
    keys = labels.map(_normalize_spelling)
    is_variant = keys.duplicated()
    if is_variant.any():
        line_number = is_variant.idxmax()
        spellings = format_name_list(labels[keys == keys[line_number]])
        raise sheet.make_error(f"the {role} is spelled {spellings}. Use one spelling.", line_number)


def _normalize_spelling(label: str) -> str:
    """Return one key for `Heat shock`, `heat-shock` and `heat_shock.`. `Tet-` keeps its sign."""
    key = build_name_key(unicodedata.normalize("NFKC", label))
    key = re.sub(r"(?<=\w)[\s_-]+(?=[^\W\d])|[\s_]+", " ", key)
    return re.sub(r"\.0*$", "", key)


def _validate_repeated_samples(sheet: SourceTable) -> None:
    """Raise InputError for a repeated sample, unless it is the baseline of another condition."""
    rows = sheet.rows.assign(key=sheet.rows["sample"].map(build_name_key))
    is_repeated = rows.duplicated("key", keep=False)
    tissue = rows.get("tissue", pd.Series("", rows.index))
    is_after_baseline = rows["time"] > rows["time"].groupby(tissue).transform("min")
    has_second_tissue = tissue != tissue.groupby(rows["key"]).transform("first")
    has_same_condition = rows.duplicated(["key", "condition"])
    is_invalid = (is_repeated & is_after_baseline) | has_second_tissue | has_same_condition
    if is_invalid.any():
        line_numbers = rows.index[rows["key"] == rows["key"][is_invalid.idxmax()]]
        raise sheet.make_error(
            f"the sample {rows['sample'][line_numbers[0]]!r} is already on {sheet.row_noun} "
            f"{line_numbers[0]}. Give each sample a unique name and one row.",
            line_numbers[1],
        )
