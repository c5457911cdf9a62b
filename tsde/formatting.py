"""Text representations of values, shared by every layer."""

from decimal import Decimal

TIME_COLUMNS = frozenset(
    ["time", "max_log2fc_time"]
    + [name + suffix for name in ("onset", "peak", "lag") for suffix in ("", "_low", "_high")]
)
"""The table columns whose values are formatted with `format_time`."""


def format_time(time: float) -> str:
    """Format `time` in positional notation without rounding: 20220104, 1000.125, 0.5.

    Fifteen significant digits reproduce every decimal that a float64 can hold, and omit the
    representation error of a unit conversion (0.1 * 3 is formatted as 0.3).
    """
    return format(Decimal(f"{time + 0.0:.15g}"), "f")  # adding 0.0 turns -0.0 into 0.0


def format_pair_name(pair: tuple[str, str]) -> str:
    """Return `A_vs_B` for the conditions (A, B), as in stored labels, columns and file names."""
    return "_vs_".join(pair)


def format_direction(ratio_description: str) -> str:
    """Return the line that defines the fold changes, from a description such as "A over B"."""
    return f"log2FC is {ratio_description}"
