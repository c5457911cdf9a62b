"""The scale and ticks of the time axis, for the figures and the page's chart."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from matplotlib.ticker import MaxNLocator

from tsde.formatting import format_time

_LOG_SCALE_FRACTION = 0.15
"""The scale is logarithmic if the median knot is within this initial fraction of the range."""
_MAX_KNOT_TICKS = 25
_MAX_KNOT_LABEL_CHARS = 5
_MIN_LABEL_GAP_CHARS = 0.8
_TICK_DECIMALS = 6


def format_tick(time: float) -> str:
    """Format `time` like `format_time`, but round a repeating decimal such as 1/3."""
    return format_time(round(time, _TICK_DECIMALS))


@dataclass(frozen=True)
class DisplayTimeAxis:
    """A linear time axis, or an asinh one if half of the `knots` are near the first."""

    knots: np.ndarray
    """`(knot,)`, ascending, in time units."""
    unit: str | None

    @cached_property
    def is_log_scale(self) -> bool:
        median_offset = np.median(self.knots) - self.knots[0]
        return bool(median_offset < _LOG_SCALE_FRACTION * np.ptp(self.knots))

    @property
    def label(self) -> str:
        qualifiers = [self.unit] if self.unit else []
        if self.is_log_scale:
            qualifiers.append("log scale")
        return f"Time ({', '.join(qualifiers)})" if qualifiers else "Time"

    def compute_positions(self, times: np.ndarray) -> np.ndarray:
        """Return the axis coordinates of `times`."""
        if not self.is_log_scale:
            return times
        return np.arcsinh((times - self.knots[0]) / self._linear_width)

    def compute_times(self, positions: np.ndarray) -> np.ndarray:
        """Return the times at the axis coordinates `positions`."""
        if not self.is_log_scale:
            return positions
        return self.knots[0] + self._linear_width * np.sinh(positions)

    def select_ticks(self, width_chars: int) -> dict[float, str]:
        """Return tick labels, by time, that do not overlap on an axis `width_chars` wide.

        Ticks are at the knots, or at round times if the knots are many or have long labels.
        """
        times = self.knots
        if (
            len(times) > _MAX_KNOT_TICKS
            or max(len(format_tick(time)) for time in times) > _MAX_KNOT_LABEL_CHARS
        ):
            times = self._compute_round_times(width_chars // (_MAX_KNOT_LABEL_CHARS + 1))
        axis_length = np.ptp(self.compute_positions(self.knots))
        positions_chars = self.compute_positions(times) * width_chars / axis_length
        labels = [format_tick(time) for time in times]
        # The last labels are usually the longest. Their width as a minimum keeps ticks equidistant.
        min_label_chars = max(map(len, labels[-2:]))
        tick_indices = [0]
        for i in range(1, len(times)):
            previous_index = tick_indices[-1]
            label_chars = max((len(labels[i]) + len(labels[previous_index])) / 2, min_label_chars)
            distance_chars = positions_chars[i] - positions_chars[previous_index]
            if distance_chars >= label_chars + _MIN_LABEL_GAP_CHARS:
                tick_indices.append(i)
        return {float(times[i]): labels[i] for i in tick_indices}

    def _compute_round_times(self, max_intervals: int) -> np.ndarray:
        """Return round times in the range of the knots, or its ends if fewer than two exist."""
        first_time, last_time = self.knots[[0, -1]]
        margin = self._linear_width / 2
        if self.is_log_scale:
            times = np.r_[0, np.outer(10.0 ** np.arange(-4, 10), [1, 3]).ravel()]
            times = times[(times <= first_time) | (times >= first_time + margin)]
        else:
            locator = MaxNLocator(max_intervals, steps=[1, 2, 5, 10])
            times = np.asarray(locator.tick_values(first_time, last_time))
        times = times[(first_time - margin <= times) & (times <= last_time + margin)]
        return times if len(times) > 1 else self.knots[[0, -1]]

    @property
    def _linear_width(self) -> float:
        """The extent of the asinh scale's linear region, in time units."""
        return float(np.quantile(self.knots[1:], 0.1, method="lower") - self.knots[0])
