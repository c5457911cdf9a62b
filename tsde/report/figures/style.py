"""Style and layout helpers for figures. They avoid pyplot, its global state and any display."""

import io
import math
import textwrap
import warnings
from collections.abc import Callable, Iterable
from functools import wraps
from itertools import accumulate
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from tsde.report.axes import DisplayTimeAxis
from tsde.report.formatting import format_label
from tsde.report.palette import COLORS, FOREGROUND_COLOR, LineStyle

DIVERGING_COLORMAP = mpl.colormaps["RdBu_r"].with_extremes(bad="#DDDDDD")
MARKERS = "os^DvPX<"
HIGHLIGHT_STYLE: LineStyle = {
    "linestyle": "",
    "marker": "o",
    "markersize": 10.5,
    "markerfacecolor": "none",
    "markeredgecolor": FOREGROUND_COLOR,
}
"""A ring around a flagged point."""

_DASH_PATTERNS = ("-", "-", (0, (4, 1.5)), (0, (5, 1, 1, 1)), (0, (1.5, 1)))
_LEGEND_HANDLE_INCHES = 0.5
_LEGEND_CHAR_INCHES = 0.066
_TIME_MARGIN_FRACTION = 0.04
_NOTEBOOK_DPI = 110
_DRAWING_RC_PARAMS: Any = {
    "font.size": 8,
    "axes.titlesize": 8.5,
    "axes.titlelocation": "left",
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "xtick.major.width": 0.6,
    "ytick.major.width": 0.6,
    "figure.titlesize": 10,
    "figure.titleweight": "bold",
    "figure.labelsize": 8,
    "legend.frameon": False,
    "legend.handletextpad": 0.5,
    "legend.columnspacing": 1.2,
    "text.usetex": False,
    "text.parse_math": True,
}
_EXPORT_RC_PARAMS: Any = {"pdf.fonttype": 42, "svg.fonttype": "none", "svg.hashsalt": "tsde"}
"""These keep text editable and SVG ids deterministic."""
_METADATA_WITHOUT_DATE = {"pdf": {"CreationDate": None}, "svg": {"Date": None}}


class _NotebookFigure(Figure):
    def _repr_png_(self) -> bytes:
        """Render for IPython, which displays a plain `Figure` only after pyplot has been used."""
        return render_figure(self, "png", _NOTEBOOK_DPI)


def apply_style[**Params](build_figure: Callable[Params, Figure]) -> Callable[Params, Figure]:
    """Decorate `build_figure` so that it runs under tsde's rcParams."""

    @wraps(build_figure)
    def build_styled_figure(*args: Params.args, **kwargs: Params.kwargs) -> Figure:
        with mpl.rc_context(_DRAWING_RC_PARAMS):
            figure = build_figure(*args, **kwargs)
        for axes in figure.axes:  # ticks are created at render time, outside the rc_context
            axes.tick_params(labelsize=7.5)
        return figure

    return build_styled_figure


def create_figure(width_inches: float, height_inches: float) -> Figure:
    """Return an empty figure. One journal column is 3.5 inches wide, and two are 7."""
    return _NotebookFigure((width_inches, height_inches), layout="constrained")


def render_figure(figure: Figure, file_format: str, dpi: int) -> bytes:
    """Return `figure` as a reproducible "png", "pdf" or "svg" file."""
    buffer = io.BytesIO()
    metadata = _METADATA_WITHOUT_DATE.get(file_format)
    with mpl.rc_context(_EXPORT_RC_PARAMS), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        figure.savefig(buffer, format=file_format, dpi=dpi, metadata=metadata)
    return buffer.getvalue()


def wrap_label(text: str, width_chars: int) -> str:
    """Wrap `text` to `width_chars`, and escape it like `format_label`."""
    return "\n".join(format_label(line, width_chars) for line in textwrap.wrap(text, width_chars))


def get_line_style(line_index: int) -> LineStyle:
    """Return the style of `results.line_names[line_index]`. Lines after the second are dashed."""
    return {
        "color": COLORS[line_index % len(COLORS)],
        "linestyle": _DASH_PATTERNS[line_index % len(_DASH_PATTERNS)],
        "linewidth": 1.4,
    }


def add_legend(figure: Figure, entries: Iterable[tuple[object, LineStyle]]) -> None:
    """Add the (name, style) `entries` below `figure`, in as many rows as its width requires."""
    names, styles = zip(*entries, strict=True)
    labels = [format_label(name) for name in names]
    entry_widths = [_LEGEND_HANDLE_INCHES + _LEGEND_CHAR_INCHES * len(label) for label in labels]
    row_widths = accumulate(sorted(entry_widths, reverse=True))
    max_column_count = max(sum(width < figure.get_figwidth() for width in row_widths), 1)
    row_count = math.ceil(len(labels) / max_column_count)
    column_count = math.ceil(len(labels) / row_count)
    handles = [Line2D([], [], **style) for style in styles]
    figure.legend(handles, labels, loc="outside lower center", ncols=column_count)


def set_time_axis(
    axes: Axes, time_axis: DisplayTimeAxis, *, has_label: bool, width_chars: int
) -> None:
    """Set the x scale, ticks and limits of `axes`, which must already hold its data.

    `width_chars` is the approximate number of characters that fit along the axis.
    """
    if time_axis.is_log_scale:
        transforms = time_axis.compute_positions, time_axis.compute_times
        axes.set_xscale("function", functions=transforms)
    ticks = time_axis.select_ticks(width_chars)
    axes.set_xticks(list(ticks), ticks.values())
    positions = time_axis.compute_positions(np.r_[time_axis.knots[[0, -1]], axes.dataLim.intervalx])
    positions = positions[np.isfinite(positions)]
    margin = np.ptp(positions) * _TIME_MARGIN_FRACTION
    limits = np.array([positions.min() - margin, positions.max() + margin])
    axes.set_xlim(*time_axis.compute_times(limits))
    if has_label:
        axes.set_xlabel(format_label(time_axis.label))
