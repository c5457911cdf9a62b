"""Convert calendar dates in a sample sheet to days since the earliest."""

import logging
import re
from collections.abc import Mapping

import pandas as pd

from tsde.io.source_table import SourceTable

_TIME_OF_DAY = r"(?:[ t]+(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d))?)?"
_YEAR = r"(?P<year>(?:19|20)\d\d)"
_SHORT_YEAR = r"(?P<year>(?:19|20)?\d\d)"
_MONTH = r"(?P<month>\d\d?)"
_DAY = r"(?P<day>\d\d?)"
_MONTH_NAMES = "jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"
_MONTH_NAME = rf"(?P<month>{'|'.join(_MONTH_NAMES)})[a-z]*\.?"
_DATE_PATTERNS = (
    rf"{_YEAR}(?P<month>\d\d)(?P<day>\d\d)",
    rf"{_YEAR}[-/._]{_MONTH}[-/._]{_DAY}",
    rf"{_YEAR}[-/_ ]{_MONTH_NAME}[-/_ ]{_DAY}",
    rf"{_YEAR}[-/_]{_MONTH}",
    rf"{_YEAR}[-/_ ]{_MONTH_NAME}",
    rf"{_DAY}[-/.]{_MONTH}[-/.]{_SHORT_YEAR}",
    rf"{_MONTH}[-/]{_DAY}[-/]{_SHORT_YEAR}",
    r"(?P<year>\d\d)[-/.](?P<month>\d\d)[-/.](?P<day>\d\d)",
    rf"{_DAY}\.?[-/ ]?{_MONTH_NAME}[-/ ]?{_SHORT_YEAR}",
    rf"{_MONTH_NAME} {_DAY},? {_YEAR}",
)
_SIX_DIGIT_DATE = r"(?P<year>\d\d)(?P<month>\d\d)(?P<day>\d\d)"
_ISO_HINT = "Write dates as YYYY-MM-DD"
_COMPONENT_RANGES = {"year": (1900, 2099), "month": (1, 12), "day": (1, 31)}

logger = logging.getLogger(__name__)


def read_dates(sheet: SourceTable, text: pd.Series) -> pd.Series | None:
    """Return days since the earliest date in `text`, or None unless all its values are dates."""
    text = text.str.casefold()
    parse_results = (_parse_dates(text, pattern) for pattern in _DATE_PATTERNS)
    interpretations = [dates for dates in parse_results if dates is not None]
    if not interpretations:
        if text.nunique() > 2 and _parse_dates(text, _SIX_DIGIT_DATE) is not None:
            raise sheet.make_error(
                f"the time {text.iloc[0]!r} may be a date or a number. {_ISO_HINT}, or give "
                "every time its unit.",
                text.index[0],
            )
        _validate_not_mostly_dates(sheet, text)
        return None
    dates = interpretations[0]
    for alternative_dates in interpretations[1:]:
        is_ambiguous = dates != alternative_dates
        if is_ambiguous.any():
            line_number = is_ambiguous.idxmax()
            raise sheet.make_error(
                f"the date {text[line_number]!r} may be {dates[line_number].date()} or "
                f"{alternative_dates[line_number].date()}. {_ISO_HINT}.",
                line_number,
            )
    origin = dates.min()
    logger.info("Times are days since %s.", str(origin).removesuffix(" 00:00:00"))
    return ((dates - origin) / pd.Timedelta(days=1)).round(9)


def find_date_components(columns: Mapping[str, pd.Series]) -> list[str]:
    """Return those of the columns year, month and day that together hold a date."""

    def is_component(name: str) -> bool:
        is_valid = pd.to_numeric(columns[name], errors="coerce").between(*_COMPONENT_RANGES[name])
        if name == "month":
            is_valid |= columns[name].str.casefold().str.startswith(_MONTH_NAMES)
        return bool(is_valid.all())

    names = [name for name in _COMPONENT_RANGES if name in columns and is_component(name)]
    return names if "month" in names and len(names) > 1 else []


def _parse_dates(text: pd.Series, pattern: str) -> pd.Series | None:
    """Return `text` as timestamps, or None unless every value is a valid date in `pattern`."""
    if not re.fullmatch(pattern + _TIME_OF_DAY, text.iloc[0]):
        return None
    parts = text.str.extract(f"^{pattern}{_TIME_OF_DAY}$")
    month_numbers = {name: str(number) for number, name in enumerate(_MONTH_NAMES, start=1)}
    numbers = parts.replace({"month": month_numbers}).astype(float)
    numbers["year"] = numbers["year"].mask(numbers["year"] < 100, numbers["year"] + 2000)
    numbers["day"] = numbers.get("day", 1)
    numbers = numbers.fillna({"hour": 0, "minute": 0, "second": 0})
    dates = pd.to_datetime(numbers, errors="coerce")
    return None if dates.isna().any() else dates


def _validate_not_mostly_dates(sheet: SourceTable, text: pd.Series) -> None:
    """Raise InputError for dates with a mistyped one, which would otherwise be read as numbers."""
    labels = text.drop_duplicates()
    combined_pattern = "|".join(re.sub(r"\?P<\w+>", "?:", pattern) for pattern in _DATE_PATTERNS)
    if 2 * labels.str.fullmatch(combined_pattern).sum() <= len(labels):
        return
    is_valid = labels.map(_is_valid_date)
    if 2 * is_valid.sum() > len(labels):
        line_number = labels.index[-1] if is_valid.all() else is_valid.idxmin()
        raise sheet.make_error(
            f"the times are dates, but {labels[line_number]!r} is not one, or they are not all in "
            f"one format. {_ISO_HINT}.",
            line_number,
        )


def _is_valid_date(label: str) -> bool:
    return any(_parse_dates(pd.Series([label]), pattern) is not None for pattern in _DATE_PATTERNS)
