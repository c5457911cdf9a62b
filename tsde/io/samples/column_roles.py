"""Assign the columns of a sample sheet to the roles sample, condition, time and so on."""

import logging
import re
from collections.abc import Iterable, Mapping, Sequence

import pandas as pd

from tsde.errors import InputError, format_name_list
from tsde.io.samples.dates import find_date_components
from tsde.io.samples.indicators import read_indicators
from tsde.io.samples.times import extract_times
from tsde.io.source_table import SourceTable, build_name_key, convert_to_text, has_non_numeric_cell

REQUIRED_ROLES = ("sample", "condition", "time")
OPTIONAL_ROLES = ("replicate", "subject", "batch", "tissue", "size_factor")
DEFAULT_CONDITION = "all"
"""The condition of every sample if the sheet has no condition column."""
LIBRARY_COLUMN = "library_column"
"""The stored name of the column that has the header `library`, or that `--column library=` sets."""

_RESERVED_NAMES = frozenset(
    {"gene", "counts", "library", "ortholog", "symbol", "offset", "spike_in", "dynb", "jtk"}
)
_MAX_NAME_LENGTH = 100
_TIME_UNIT = r"h|hrs?|hours?|mins?|minutes?|d|days?|weeks?|months?"
_DATE_HEADER = r"((collection|sampling|sample|harvest|visit)_?)?date(_?time)?"
_HEADER_PATTERN_BY_ROLE = {
    "sample": (
        r"sample_?(id|name)?s?|(library|lib)_?(id|name|column)|run|name|id|label|files?(_?name)?"
    ),
    "condition": r"conditions?|cond|group|treatment|genotype|strain|species|arm",
    "time": (
        rf"time_?(point)?s?(_?({_TIME_UNIT}))?|(hour|minute|day|week|month)s?|[hd]p[if]|zt|tp|stage"
    ),
    "replicate": r"(bio(logical)?_?)?rep(licate)?s?(_?(id|no|number))?",
    "subject": r"(subject|donor|patient|individual|animal|mouse|participant)(_?id)?",
    "batch": r"batch(_?id)?",
    "tissue": r"tissues?|organ",
    "size_factor": r"size_?factors?",
}

logger = logging.getLogger(__name__)


def normalize_header(header: object) -> str:
    """Return `header` as a name that is safe in paths and Python, and not reserved by the store."""
    name = re.sub(r"\W+", "_", build_name_key(header)).strip("_")[:_MAX_NAME_LENGTH]
    return f"{name}_column" if name in _RESERVED_NAMES else name


def validate_roles(role_headers: Mapping[str, str]) -> None:
    """Raise InputError if a key of `role_headers` is not a role."""
    valid_roles = *REQUIRED_ROLES, *OPTIONAL_ROLES, "library"
    if invalid_roles := [role for role in role_headers if role not in valid_roles]:
        raise InputError(
            f"--column: {format_name_list(invalid_roles)} is not a role. Choose "
            f"{format_name_list(valid_roles, len(valid_roles))}."
        )


def score_sheet_header(role_headers: Mapping[str, str], row: Sequence[str]) -> float:
    """Return the fraction of REQUIRED_ROLES that have a header in `row`.

    A single match scores 0, since it is more likely a value than a header.
    """
    names = list(map(normalize_header, row))

    def has_header(role: str) -> bool:
        if header := role_headers.get(role):
            first_part = header.split("+")[0]
            return normalize_header(first_part) in names or normalize_header(header) in names
        return bool(_match_role_headers(role, names)) or (role == "time" and "date" in names)

    match_count = sum(map(has_header, REQUIRED_ROLES))
    return match_count / len(REQUIRED_ROLES) if match_count > 1 else 0


def assign_roles(table: SourceTable, role_headers: Mapping[str, str]) -> pd.DataFrame:
    """Return the columns of `table` as text under normalized names, and one per assigned role.

    `role_headers` holds the values of `--column ROLE=HEADER`. An empty header disables the role.
    """
    columns = _normalize_columns(table)
    role_columns: dict[str, pd.Series] = {}
    if "time" not in role_headers and "time" not in columns:
        role_headers = {**role_headers, **_infer_date_header(table, columns)}
    for role in dict.fromkeys(("sample", "time", *role_headers, "condition")):
        stored_name = normalize_header(role)
        if role == "condition" and role not in columns and _is_condition_column_used(role_headers):
            _convert_indicator_columns(table, columns, role_columns["time"])
        if role_headers.get(role) == "" and role not in ("sample", "time"):
            columns.pop(stored_name, None)
        elif role in role_headers:
            role_columns[stored_name] = _select_column(table, columns, role, role_headers[role])
        elif role in columns:
            role_columns[role] = columns[role]
        elif inferred_name := _infer_role_column(table, columns, role):
            role_columns[role] = columns[inferred_name]
    time_name = normalize_header(role_headers.get("time", ""))
    _validate_not_date_component(table, columns, time_name)
    sample_names = role_columns["sample"]
    role_columns.setdefault("condition", sample_names.mask(sample_names != "", DEFAULT_CONDITION))
    if "tissue" in (normalize_header(role_headers.get("condition", "")), time_name):
        columns.pop("tissue", None)  # the tissues are compared, not analyzed separately
    return pd.DataFrame(columns | role_columns)


def warn_about_unused_time_columns(rows: pd.DataFrame, role_headers: Mapping[str, str]) -> None:
    """Log a warning for a second numeric time column, since `time` may be only its index."""
    if "time" in role_headers or find_date_components(dict(rows.items())):
        return
    for name in _match_role_headers("time", rows):
        if (
            name != "stage"
            and not has_non_numeric_cell(rows[name])
            and not rows[name].equals(rows["time"])
        ):
            logger.warning("Times are from 'time'. For %r, add --column time=%s.", name, name)


def is_time_column(name: str, labels: pd.Series) -> bool:
    """Return whether the header `name`, or the `labels`, indicate a column of times."""
    has_time_header = name != "stage" and bool(_match_role_headers("time", [name]))
    return has_time_header or name == "year" or _has_time_values(name, labels)


def _has_time_values(name: str, labels: pd.Series) -> bool:
    """Return whether `labels` vary, and have a date header `name` or contain times."""
    if labels.nunique() < 2:
        return False
    return bool(re.fullmatch(_DATE_HEADER, name)) or extract_times(labels) is not None


def _infer_date_header(table: SourceTable, columns: Mapping[str, pd.Series]) -> dict[str, str]:
    """Return the value of `--column time=` if the only time columns are components of a date."""
    components = find_date_components(columns)
    if set(_match_role_headers("time", columns)) - set(components):
        return {}
    if components and "year" not in components:
        raise table.make_error(
            "its columns 'month' and 'day' look like a date without its year. Add a column 'year', "
            "or call the column of elapsed times 'time'."
        )
    if header := "+".join(components):
        logger.info("The time is taken from %r.", header)
        return {"time": header}
    return {}


def _validate_not_date_component(
    table: SourceTable, columns: Mapping[str, pd.Series], time_name: str
) -> None:
    """Raise InputError if the column `time_name` is a month or a day that wraps around."""
    components = find_date_components(columns)
    if time_name in components and "year" in components:
        coarser_components = components[: components.index(time_name)]
        if any(columns[name].nunique() > 1 for name in coarser_components):
            raise table.make_error(
                f"the column {time_name!r} is only part of a date. Use --column "
                f"time={'+'.join(components)}."
            )


def _is_condition_column_used(role_headers: Mapping[str, str]) -> bool:
    """Return whether the role `condition` is read from a column of that name, alone or joined."""
    return "condition" in role_headers.get("condition", "condition").split("+")


def _convert_indicator_columns(
    table: SourceTable, columns: dict[str, pd.Series], time: pd.Series
) -> None:
    """Replace any 0/1 columns, one per condition, with a column `condition`, in `columns`."""
    name_by_header = {
        str(header).strip(): normalize_header(header) for header in table.rows.columns
    }
    has_time = time != ""
    columns_by_header = {
        header: columns[name][has_time]
        for header, name in name_by_header.items()
        if name in columns
    }
    condition_names = [
        name for name in _match_role_headers("condition", columns) if columns[name].nunique() > 1
    ]
    indicators = read_indicators(table, columns_by_header, time[has_time])
    if indicators is None:
        return
    indicator_headers, conditions = indicators
    indicator_names = [name_by_header[header] for header in indicator_headers]
    if set(condition_names) <= set(indicator_names):
        logger.info(
            "The conditions are taken from the 0/1 columns %s.",
            format_name_list(indicator_headers, 10),
        )
        columns["condition"] = conditions.reindex(time.index, fill_value="")
        for name in indicator_names:
            del columns[name]


def _match_role_headers(role: str, names: Iterable[str]) -> list[str]:
    """Return the normalized `names` that are conventional headers for `role`."""
    return [name for name in names if re.fullmatch(_HEADER_PATTERN_BY_ROLE[role], name)]


def _normalize_columns(table: SourceTable) -> dict[str, pd.Series]:
    """Return the nonempty columns of `table` as text, by normalized header."""
    columns: dict[str, pd.Series] = {}
    for header, column in table.rows.items():
        name = normalize_header(header)
        labels = convert_to_text(column)
        if name in columns:
            raise table.make_error(f"two columns are called {name!r}. Rename or remove one.")
        if (labels != "").any() or name in REQUIRED_ROLES or table.rows.empty:
            columns[name or "index"] = labels
    row_names = columns.pop("index", None)  # written by R or pandas
    if row_names is not None and "sample" not in columns:
        has_sample_column = bool(_match_role_headers("sample", columns))
        if not (has_sample_column and row_names.str.isdigit().all()):
            columns["sample"] = row_names
    return columns


def _select_column(
    table: SourceTable, columns: dict[str, pd.Series], role: str, header: str
) -> pd.Series:
    """Return the column that `--column ROLE=HEADER` names. A `header` of A+B joins two."""
    names = [normalize_header(header)]
    if names[0] not in columns:
        names = [normalize_header(part) for part in header.split("+")]
    for name in names:
        if name not in columns:
            raise _make_missing_column_error(table, columns, role, name)
    parts = pd.DataFrame({name: columns[name] for name in names})
    return parts.agg("_".join, axis="columns").where((parts != "").all(axis="columns"), "")


def _infer_role_column(table: SourceTable, columns: dict[str, pd.Series], role: str) -> str | None:
    """Return the name of the one column with a conventional header for `role`.

    Return None if `role` is the condition and no column could hold it.
    """
    names = _match_role_headers(role, columns)
    if role == "sample":  # a wrong choice is harmless, since it would match no counts
        names = sorted(names, key=lambda name: not name.startswith("sample"))[:1]
    elif role == "condition":  # a constant column, such as one strain, defines no comparison
        names = [name for name in names if columns[name].nunique() > 1]
    if len(names) == 1:
        logger.info("The %s is taken from the column %r.", role, names[0])
        return names[0]
    if role == "condition" and not names:
        names = _find_condition_candidates(columns)
        if not names:
            logger.warning(
                "%s has no column for the condition, so all samples share one.", table.name
            )
            return None
    if not names:
        raise _make_missing_column_error(table, columns, role, role)
    message = (
        f"it has no column {role!r}, but {format_name_list(names)} could be it. Choose with "
        f"--column {role}={names[0]}."
    )
    if role == "condition":
        message += " If there is one condition, write --column condition= and no name."
    raise table.make_error(message)


def _find_condition_candidates(columns: dict[str, pd.Series]) -> list[str]:
    """Return the columns that have no role, have recurring labels, and do not determine a time."""
    role_names = {
        name for role in _HEADER_PATTERN_BY_ROLE for name in _match_role_headers(role, columns)
    }
    time_columns = [
        columns[name]
        for name in _match_role_headers("time", columns)
        if columns[name].nunique() > 1
    ]
    return [
        name
        for name, labels in columns.items()
        if name not in role_names
        and 1 < labels[labels != ""].nunique() <= len(labels) / 2
        and not any((time.groupby(labels).nunique() == 1).all() for time in time_columns)
    ]


def _make_missing_column_error(
    table: SourceTable, columns: Mapping[str, pd.Series], role: str, missing_name: str
) -> InputError:
    if missing_name == role == "time":
        time_names = [name for name, labels in columns.items() if _has_time_values(name, labels)]
        if time_names:
            options = " or ".join(f"--column time={name}" for name in time_names[:3])
            return table.make_error(
                "it has no column 'time', but there are times or dates in "
                f"{format_name_list(time_names)}. To use them, add {options}."
            )
    message = (
        f"it has no column {missing_name!r}, only {format_name_list(table.rows.columns, 8)}. Add "
        f"one, or name the column that holds the {role} with --column {role}=NAME."
    )
    if not (_match_role_headers("condition", columns) or _match_role_headers("time", columns)):
        message += " If this is the count table, give it first."
    return table.make_error(message)
