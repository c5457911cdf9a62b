"""The y axis of a gene's normalized counts."""

import math

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator


def set_count_axis(axes: Axes, counts: np.ndarray, *, is_log_scale: bool) -> None:
    """Set the y scale and limits of `axes`, which already holds the `(library,)` `counts`."""
    axes.set_ylabel("Normalized count")
    max_count = float(np.nan_to_num(counts).max()) or 1.0
    y_min = max(axes.dataLim.y0, 0)
    y_max = min(max(axes.dataLim.y1, max_count), 4 * max_count)  # clips very wide bands
    if is_log_scale:
        _set_log_scale(axes, y_min, y_max, float(counts[counts > 0].min(initial=1)))
    else:
        axes.set_ylim(-0.03 * y_max, 1.05 * y_max)
    axes.yaxis.set_major_formatter("{x:,.10g}")


def _set_log_scale(axes: Axes, y_min: float, y_max: float, min_positive_count: float) -> None:
    """Set an asinh scale, which can show zero counts.

    It is linear up to 1 or, for fractional values such as TPM, up to about `min_positive_count`.
    """
    exponent = math.ceil(math.log10(max(min_positive_count, y_max * 1e-6)))
    linear_width = 10.0 ** min(exponent, 0)
    axes.set_yscale("asinh", linear_width=linear_width)
    scaled_limits = np.arcsinh(np.array([y_min, y_max]) / linear_width)
    scaled_range = np.ptp(scaled_limits)  # approximately in natural logs
    margin = max(0.05 * scaled_range, 0.03)
    axes.set_ylim(*linear_width * np.sinh(scaled_limits + np.array([-margin, margin])))
    if scaled_range < 1.8:
        axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    else:
        if scaled_range > 6:
            mantissas = [1]
        elif scaled_range > 4:
            mantissas = [1, 3]
        else:
            mantissas = [1, 2, 5]
        ticks = np.r_[0, np.outer(linear_width * 10.0 ** np.arange(12), mantissas).ravel()]
        if scaled_range >= 9:
            ticks = ticks[ticks != linear_width]  # its label would overlap that of 0
        bottom, top = axes.get_ylim()
        axes.set_yticks(ticks[(bottom <= ticks) & (ticks <= top)])
    axes.minorticks_off()
