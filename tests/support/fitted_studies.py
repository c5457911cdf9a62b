"""Session fixtures of fitted studies that several test modules share, and a CLI runner."""

import numpy as np
import pandas as pd
import pytest

import tsde
from tests.support import commands
from tests.support.knockouts import PAIRS, simulate_knockouts
from tests.support.metrics import build_screen, simulate_delayed_rise
from tests.support.special_names import SPECIAL_CONDITION, SPECIAL_GENE_IDS, SPECIAL_SAMPLE_NAMES
from tsde.io.study import extract_input_tables


@pytest.fixture(scope="session")
def special_names_directory(tmp_path_factory):
    """An output directory of both methods, with special characters in its names.

    The special names are those of the top hits, the first samples and the treated condition.
    """
    gene_count = 300
    study = tsde.simulate(genes=gene_count, times=(0, 4, 12, 24), differing=0.25, seed=1)
    counts, sheet = extract_input_tables(study)

    log2_mean = study["true_log2_mean"].to_numpy().reshape(gene_count, 2, -1)
    max_abs_log2fc = np.ptp(log2_mean, axis=1).max(axis=1)
    is_expressed = study["counts"].mean("sample").to_numpy() > 50
    ranked_indices = np.argsort(-max_abs_log2fc * is_expressed)
    counts.loc[ranked_indices[: len(SPECIAL_GENE_IDS)], "gene"] = SPECIAL_GENE_IDS
    symbols = pd.Series([f"Sym{i}" for i in range(gene_count)])
    symbols = symbols.mask(counts["gene"].isin(SPECIAL_GENE_IDS), "")
    symbols[[298, 299]] = "Twin"  # a symbol that two genes share
    counts.insert(1, "symbol", symbols)

    sample_renames = dict(zip(sheet["sample"], SPECIAL_SAMPLE_NAMES, strict=False))
    sheet = sheet.replace({"sample": sample_renames, "condition": {"treated": SPECIAL_CONDITION}})
    sheet["time"] = [f"{time:g}h" for time in sheet["time"]]
    counts = counts.rename(columns=sample_renames)
    counts[SPECIAL_SAMPLE_NAMES[0]] //= 20  # low depth, so that sample QC reports this name

    study = tsde.read(counts, sheet)
    directory = tmp_path_factory.mktemp("special-names") / "run"
    tsde.dynb(study, out=directory, chunk_size=128)
    tsde.jtk(study, out=directory)
    return directory


@pytest.fixture(scope="session")
def screen_fit():
    """A DyNB fit of two tissues with different time points."""
    times_by_tissue = {"liver": (0, 1, 2, 4, 40), "$x$ <b>": (1, 2, 4)}
    studies = {
        tissue: tsde.simulate(genes=128, times=times, differing=0.3, seed=len(times))
        for tissue, times in times_by_tissue.items()
    }
    return tsde.dynb(build_screen(studies), draws=40)


@pytest.fixture(scope="session")
def time_scaled_fit():
    study = simulate_delayed_rise(rising_count=10, flat_count=54)
    return tsde.dynb(study, time_scaling=True, anchor_replicate=2, draws=20)


@pytest.fixture(scope="session")
def fit_without_draws(small_study):
    return tsde.dynb(small_study, draws=0)


@pytest.fixture
def run_command():
    """The function `commands.run_command`."""
    return commands.run_command


@pytest.fixture(scope="session")
def pairs_directory(tmp_path_factory):
    """An output directory of both methods, with two knockouts tested against separate controls."""
    directory = tmp_path_factory.mktemp("pairs") / "run"
    options = {"out": directory, "reference": "wt1", "pairs": PAIRS}
    tsde.dynb(simulate_knockouts(), draws=40, **options)
    tsde.jtk(simulate_knockouts(), **options)
    return directory
