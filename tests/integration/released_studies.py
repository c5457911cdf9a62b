"""The studies in released-stores.tar.xz, and the commands that analyzed them."""

from typing import NamedTuple

import numpy as np
import pandas as pd

GENE_COUNT = 24


class ReleasedStudy(NamedTuple):
    sheet: pd.DataFrame
    commands: tuple[str, ...]
    """Each is a subcommand and its options, without the input files and --out."""


def build_sheet(**levels):
    """Return a sample sheet with a row for each combination of the columns' `levels`."""
    index = pd.MultiIndex.from_product(levels.values(), names=list(levels))
    return index.to_frame(index=False)


_TIMES = [0, 2, 8, 24]
_TWO_CONDITIONS = build_sheet(condition=["control", "treated"], time=_TIMES, replicate=[1, 2, 3])
_THREE_CONDITIONS = build_sheet(
    condition=["control", "ko", "treated"], time=_TIMES, replicate=[1, 2]
)
_SCREEN = build_sheet(
    tissue=["Brain", "left kidney"], condition=["control", "treated"], time=_TIMES, replicate=[1, 2]
)
_DONORS = build_sheet(condition=["LPS", "PBS"], time=[0, 2, 8], donor=["d1", "d2", "d3"])
_SCATTERED_TIMES = np.r_[np.repeat([0, 7, 14], 4), 30 + 11 * np.arange(24)]

RELEASED_STUDIES = {
    "draws": ReleasedStudy(_TWO_CONDITIONS, ("jtk", "dynb --draws 10")),
    "pairs": ReleasedStudy(_THREE_CONDITIONS, ("jtk --pair all", "dynb --draws 10 --pair all")),
    "time-scaling": ReleasedStudy(_TWO_CONDITIONS, ("dynb --draws 10 --time-scaling",)),
    "published": ReleasedStudy(
        _TWO_CONDITIONS, ("dynb --draws 10 --method published --iterations 2000",)
    ),
    "screen": ReleasedStudy(_SCREEN, ("jtk", "dynb --draws 0")),
    # Commit 74b55fb had other default design rules for the next two. In the first, the reference
    # is LPS, the rows are shuffled, `donor` is unused, and LPS shares time 0 of PBS.
    "shared-baseline": ReleasedStudy(
        _DONORS.query("time > 0 or condition == 'PBS'").sample(frac=1, random_state=0),
        ("dynb --draws 10",),
    ),
    "scattered-times": ReleasedStudy(
        pd.DataFrame({"condition": ["control", "treated"] * 18, "time": _SCATTERED_TIMES}),
        ("dynb --draws 10",),
    ),
}


def simulate_tables(sheet):
    """Return the counts and the sample sheet. Four genes are 5 times higher after treatment."""
    rng = np.random.default_rng(0)
    sheet = sheet.reset_index(drop=True).assign(sample=[f"s{i:02}" for i in range(len(sheet))])
    mean = rng.lognormal(5, 1, (GENE_COUNT, 1)) * rng.uniform(0.5, 2, len(sheet))
    is_treated = sheet["condition"].isin(["LPS", "treated"]) & (sheet["time"] > 0)
    mean[:4] *= np.where(is_treated, 5, 1)
    counts = rng.poisson(mean * rng.gamma(40, 1 / 40, mean.shape))
    gene_ids = pd.Index([f"g{i}" for i in range(GENE_COUNT)], name="gene")
    return pd.DataFrame(counts, gene_ids, sheet["sample"]), sheet
