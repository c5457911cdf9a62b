"""The roles that an analysis assigns to sample sheet columns, and the canonical order of rows."""

import re
from collections.abc import Mapping
from typing import Literal

import numpy as np
import pandas as pd

from tsde.io.source_table import detect_decimal_mark, normalize_decimal_mark
from tsde.stats.design import list_conditions
from tsde.stats.reference import select_reference

type Sheet = Mapping[str, np.ndarray]
type ColumnRole = Literal["subject", "replicate", "factor", "slope", "ignored"]
type ColumnRoles = Mapping[str, ColumnRole]
"""Maps column names to roles. It is stored in an analysis's settings."""

_MISSING_LABEL = re.compile(
    r"|[-?.]+|#?n[./]?[ad]\.?|nan|null|unknown|missing\b.*"
    r"|not[ _](collected|applicable|provided|available|determined|recorded|measured)"
)


def apply_roles(sheet: Sheet, roles: ColumnRoles) -> dict[str, np.ndarray]:
    """Return the sheet that would specify `roles` by its headers and by `--covariate`."""
    columns = {name: values for name, values in sheet.items() if roles.get(name) != "ignored"}
    # A repeated sample is named "S1 (condition)". Remove the suffix, which depends on row order.
    is_repeat = sheet["sample"] == sheet["library"] + " (" + sheet["condition"] + ")"
    columns["sample"] = np.where(is_repeat, sheet["library"], sheet["sample"])
    for name, role in roles.items():
        if role in ("subject", "replicate"):
            columns[role] = np.where(is_missing_label(sheet[name]), columns["sample"], sheet[name])
        elif role == "factor":
            columns[name] = f"{name} " + sheet[name]
        elif role == "slope":
            columns[name] = impute_mean(parse_numbers(sheet[name])).astype(str).astype(object)
    return columns


def compute_row_order(sheet: Sheet) -> list[int]:
    """Return the row indices by condition (the control first), time, individual and sample."""
    individual = sheet.get("subject", sheet.get("replicate", sheet["sample"]))
    conditions = list_conditions(sheet["condition"], sheet["time"])
    # A separately labeled baseline is sorted as if it were listed under the control.
    tested_conditions = set(conditions) - {select_reference(conditions)}

    def build_sort_key(row_index: int) -> tuple:
        condition = sheet["condition"][row_index]
        sample = sheet["sample"][row_index]
        return (
            condition if condition in tested_conditions else "",
            sheet["time"][row_index],
            _build_natural_sort_key(individual[row_index]),
            _build_natural_sort_key(sample),
            sample,
        )

    return sorted(range(len(individual)), key=build_sort_key)


def parse_numbers(values: np.ndarray) -> np.ndarray:
    """Return a column of text as floats, with NaN for each value that is not a finite number."""
    text = pd.Series(values, dtype="str").str.replace("\u2212", "-")
    text = normalize_decimal_mark(text, detect_decimal_mark(text))
    numbers = np.asarray(pd.to_numeric(text, errors="coerce"), float)
    return np.where(np.isfinite(numbers), numbers, np.nan)


def is_missing_label(values: np.ndarray) -> np.ndarray:
    """Return a mask of the text `values` that denote a missing value, such as "NA"."""
    return np.array([bool(_MISSING_LABEL.fullmatch(value.casefold())) for value in values])


def impute_mean(numbers: np.ndarray) -> np.ndarray:
    """Return `numbers` with each NaN replaced by the mean of the rest."""
    return np.where(np.isnan(numbers), np.nanmean(numbers), numbers)


def _build_natural_sort_key(label: str) -> list[str]:
    """Return a sort key under which S2 precedes S10."""
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", label)]
