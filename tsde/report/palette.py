"""Colors and line styles that the figures, the page and the method views share."""

from typing import Any

COLORS = ("#4D4D4D", "#D55E00", "#0072B2", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#882255")
"""By condition: gray for the reference, then mostly the colorblind-safe Okabe-Ito palette."""
BASELINE_COLOR = "#999999"
"""Of libraries that all conditions share."""
UP_COLOR = "#D55E00"
DOWN_COLOR = "#0072B2"
MUTED_COLOR = "#B8B8B8"
FOREGROUND_COLOR = "#222222"

type LineStyle = dict[str, Any]
"""Keyword arguments of matplotlib's `Line2D`."""

GUIDE_STYLE: LineStyle = {"color": "#888888", "linewidth": 0.6, "linestyle": ":", "zorder": 1}
"""Of threshold and reference lines."""
