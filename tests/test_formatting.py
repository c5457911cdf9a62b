"""Times are formatted without rounding."""

import numpy as np
import pytest

from tsde.formatting import format_time


@pytest.mark.parametrize(
    ("time", "expected"),
    [
        (20220104.0, "20220104"),
        (1234567, "1234567"),
        (np.float64(1000.125), "1000.125"),
        (1641254400.25, "1641254400.25"),
        (100.0, "100"),
        (-2.5, "-2.5"),
        (-0.0, "0"),
        (0.00001, "0.00001"),
        (0.1 * 3, "0.3"),
    ],
)
def test_format_time_is_exact_and_positional(time, expected):
    assert format_time(time) == expected
