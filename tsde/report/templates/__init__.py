"""The Jinja environment. It escapes every value, so users' names cannot inject markup."""

import math
from numbers import Integral, Real

from jinja2 import Environment, PackageLoader, StrictUndefined

from tsde.formatting import TIME_COLUMNS, format_time


def _format_value(value: object, column: object = None) -> str:
    """Format `value` for display. Values in a time `column` are not rounded to 4 digits."""
    if column in TIME_COLUMNS and isinstance(value, float):
        return format_time(value)
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, list):
        return ", ".join(map(str, value)) or "none"
    if isinstance(value, Integral):
        return f"{value:,}"
    if isinstance(value, Real):
        return "" if math.isnan(value) else f"{value:.4g}"
    return str(value)


TEMPLATES = Environment(
    loader=PackageLoader("tsde.report"),
    autoescape=True,
    undefined=StrictUndefined,
)
TEMPLATES.filters["format_value"] = _format_value
# Bokeh's JSON defines an object at its first occurrence, so `tojson` must not sort keys.
TEMPLATES.policies["json.dumps_kwargs"] = {"sort_keys": False, "separators": (",", ":")}
