"""Parse time labels such as 24, 30min, 2 hours, day 3 and ZT4."""

import logging
import re
import shlex
import unicodedata
from collections.abc import Mapping

import numpy as np
import pandas as pd

from tsde.errors import InputError, format_name_list
from tsde.io.samples.dates import read_dates
from tsde.io.source_table import (
    SourceTable,
    build_name_key,
    detect_decimal_mark,
    normalize_decimal_mark,
)

_SECONDS_PER_YEAR = 31_557_600
_SECONDS_PER_UNIT = {"s": 1, "min": 60, "h": 3600, "d": 86_400, "wk": 604_800}
_SECONDS_PER_UNIT |= {"mo": _SECONDS_PER_YEAR // 12, "yr": _SECONDS_PER_YEAR}
_PATTERN_BY_UNIT = {
    "s": r"s|secs?|seconds?",
    "min": r"mins?|minutes?|['\u2032]",
    "h": r"h|hrs?|hours?|hp[ift]|zt|ct",
    "d": r"d|days?|dp[ift]",
    "wk": r"w|wks?|weeks?|wpi",
    "mo": r"mos?|months?",
    "yr": r"y|yrs?|years?",
    "m": r"m",
}
_NUMBER = r"(?P<number>[+-]?(\d+\.?\d*|\.\d+))"
_UNIT_LAST = re.compile(rf"t?{_NUMBER}[ _-]*(?P<unit>[^\d\s.]+)\.?")
_UNIT_FIRST = re.compile(rf"(?P<unit>zt|ct|d|day|w|wk|week|h|hour|month|year)[ _]*{_NUMBER}")
_TIME_IN_PHRASE = re.compile(
    r"(?<![\w.,])((?:zt|ct|day|week|hour|month) ?-?\d+(?:\.\d+)?(?![.,]?\d)"
    rf"|-?\d+(?:\.\d+)?[ -]?(?:{'|'.join(_PATTERN_BY_UNIT.values())}))(?!\w)"
)
_NEGATING_WORD = re.compile(r"\b(before|prior|pre|ante|minus|until)\b")
_DASHES_TO_HYPHEN = str.maketrans(dict.fromkeys("\u2010\u2011\u2012\u2013\u2014\u2212", "-"))

logger = logging.getLogger(__name__)


def read_times(
    sheet: SourceTable, time_of: Mapping[str, str | float]
) -> tuple[pd.Series, str | None]:
    """Return the numeric times of `sheet`, and their unit if the labels have one.

    `time_of` overrides the times of labels. Mixed units are converted to hours if any label is in
    hours, and to the smallest unit otherwise.
    """
    labels = sheet.rows["time"]
    label_keys = labels.map(build_name_key)
    overrides = {build_name_key(label): str(time).strip() for label, time in time_of.items()}
    if unused_keys := overrides.keys() - set(label_keys):
        raise InputError(
            f"--time-of: no sample has the time {format_name_list(sorted(unused_keys))}. The "
            f"sheet's times are {format_name_list(labels.unique(), 12)}."
        )
    text = labels.map(lambda label: overrides.get(build_name_key(label), label))
    text = text.map(_normalize_signs)
    days = read_dates(sheet, text)
    if days is not None:
        return days, "d"
    text = _replace_phrases(sheet, text, label_keys.isin(overrides))
    decimal_mark = detect_decimal_mark(text.str.replace(r"[^\d,.]", "", regex=True))
    text = normalize_decimal_mark(text, decimal_mark)
    unitless_times = pd.to_numeric(text, errors="coerce").astype(float)
    if np.isfinite(unitless_times).all():
        unit_column = _find_unit_column(sheet.rows)
        if unit_column is None:
            return unitless_times, None
        text = text + unit_column
        unitless_times = unitless_times.where(unit_column == "")
    return _parse_times_with_units(sheet, text, unitless_times)


def _parse_times_with_units(
    sheet: SourceTable, text: pd.Series, unitless_times: pd.Series
) -> tuple[pd.Series, str]:
    """Return `text` as times in one unit, and that unit.

    `unitless_times` is finite where `text` is a plain number, which is valid only for 0.
    """
    labels = sheet.rows["time"]
    is_unitless = np.isfinite(unitless_times)
    unit_text = text[~is_unitless].map(build_name_key)
    # A hyphen in every label is a separator. If day1 occurs too, day-1 is a negative time.
    if unit_text.str.match(r"[a-z]+-").all():
        unit_text = unit_text.str.replace("-", " ", n=1)
    parts = pd.DataFrame(
        map(_split_number_and_unit, unit_text), unit_text.index, ["number", "unit"]
    )
    is_unparsable = parts["unit"].isna()
    if is_unparsable.any():
        raise _make_unparsable_time_error(sheet, is_unparsable.idxmax())
    lacks_unit = is_unitless & (unitless_times != 0)
    if lacks_unit.any():
        line_number = lacks_unit.idxmax()
        raise sheet.make_error(
            f"the time {labels[line_number]!r} has no unit, but {labels[unit_text.index[0]]!r} "
            "has. Give every time a unit, or none.",
            line_number,
        )
    if {"zt", "ct"} <= set(unit_text.str[:2]):
        raise sheet.make_error("it has both ZT and CT times. Write them as hours from one origin.")

    units = _resolve_unit_m(sheet, parts["unit"])
    common_unit = units.iloc[0]
    times = parts["number"]
    if units.nunique() > 1:
        common_unit = "h" if "h" in set(units) else min(units, key=_SECONDS_PER_UNIT.__getitem__)
        seconds = times * units.map(_SECONDS_PER_UNIT)
        times = (seconds / _SECONDS_PER_UNIT[common_unit]).round(9)  # so that 66min equals 1.1h
    return times.reindex(labels.index, fill_value=0.0), common_unit


def _make_unparsable_time_error(sheet: SourceTable, line_number: int) -> InputError:
    labels = sheet.rows["time"]
    label = labels[line_number]
    message = (
        f"the time {label!r} is not a number. Write times such as 0.5, 24, 30min or 2 days; "
        f"or give this one's time, as in --time-of {shlex.quote(f'{label}=0')}"
    )
    if not labels.str.contains("[,=]").any():  # --stages splits its value at these characters
        message += "; or list named stages in their order with --stages"
    return sheet.make_error(f"{message}.", line_number)


def _normalize_signs(label: str) -> str:
    """Return `label` with ASCII hyphens. U+2212 after a word stays a sign, not a separator."""
    label = unicodedata.normalize("NFKC", label)
    label = re.sub(r"(?<=[^\W\d])\u2212(?=[\d.,]+$)", " -", label)
    return label.translate(_DASHES_TO_HYPHEN)


def extract_times(phrases: pd.Series, groups: pd.Series | None = None) -> pd.Series | None:
    """Return the one time that varies in `phrases` such as "12 weeks, 6 hours after surgery".

    Return None unless the rest of the phrase is the same throughout, or within each of `groups`.
    """
    # Columns with odd indices hold times, and those with even indices the text around them.
    parts = pd.DataFrame(map(_TIME_IN_PHRASE.split, phrases.map(build_name_key)), phrases.index)
    varying_indices = [i for i in range(1, parts.shape[1], 2) if parts[i].nunique() > 1]
    if len(varying_indices) != 1 or parts.isna().any(axis=None):
        return None
    # Adjacent times, as in "1h 30min" or "24h + 2h", are components of one time.
    if any(parts[i].str.fullmatch(r"[\s+_-]*|\s*and\s*").any() for i in parts.columns[2:-1:2]):
        return None
    context = parts.drop(columns=varying_indices).agg(" ".join, axis="columns")
    context_count = context.nunique() if groups is None else context.groupby(groups).nunique().max()
    if context_count > 1 or context.map(_NEGATING_WORD.search).notna().any():
        return None
    return parts[varying_indices[0]]


def _replace_phrases(sheet: SourceTable, text: pd.Series, is_overridden: pd.Series) -> pd.Series:
    """Replace each phrase in `text` with its time, if all other labels are 0 or overridden.

    If there were plain times too, "6h recovery" would become indistinguishable from "6h".
    """
    numbers = text.map(
        lambda label: _split_number_and_unit(build_name_key(label).replace(",", "."))[0]
    )
    is_zero = (numbers == 0) | (pd.to_numeric(text, errors="coerce") == 0)
    is_phrase = ~(is_overridden | is_zero)
    if not is_phrase.any() or numbers[is_phrase].notna().any():
        return text
    times = extract_times(text[is_phrase], sheet.rows["condition"][is_phrase])
    if times is None:
        return text
    logger.info(
        "Times are taken from inside the labels, such as %r from %r: %s.",
        times.iloc[0],
        text[times.index[0]],
        format_name_list(times.unique(), 12),
    )
    return text.mask(is_phrase, times)


def _find_unit_column(rows: pd.DataFrame) -> pd.Series | None:
    """Return a column of time units, if it has several, so that the times need conversion."""
    for name in rows.filter(regex=r"^(time_?)?units?$"):
        labels = [build_name_key(label) for label in rows[name].unique() if label]
        units = [_split_number_and_unit(f"1{label}")[1] for label in labels]
        if None not in units and len(set(units)) > 1:
            return rows[name]
    return None


def _split_number_and_unit(label: str) -> tuple[float, str | None]:
    """Return the number and the canonical unit of `label`, or NaN and None."""
    if match := _UNIT_LAST.fullmatch(label) or _UNIT_FIRST.fullmatch(label):
        for unit, pattern in _PATTERN_BY_UNIT.items():
            if re.fullmatch(pattern, match["unit"]):
                return float(match["number"]), unit
    return np.nan, None


def _resolve_unit_m(sheet: SourceTable, units: pd.Series) -> pd.Series:
    """Return `units` with "m" as minutes. Raise InputError if it may be months.

    If "m" is the only unit, it needs no conversion and is left unchanged.
    """
    unambiguous_units = set(units) - {"m"}
    if "m" not in set(units) or not unambiguous_units:
        return units
    line_number = (units == "m").idxmax()
    labels = sheet.rows["time"]
    has_capital_m = "M" in labels[line_number] and not labels[units.index].str.isupper().all()
    has_short_unit = not unambiguous_units.isdisjoint({"s", "min", "h"})
    has_long_unit = not unambiguous_units.isdisjoint({"wk", "mo", "yr"})
    if has_capital_m or not has_short_unit or has_long_unit:
        raise sheet.make_error(
            f"the time {labels[line_number]!r} may be minutes or months. Write min or mo.",
            line_number,
        )
    return units.replace("m", "min")
