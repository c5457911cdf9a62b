"""DyNB's accuracy under real noise, compared with the best of several limma recipes.

The replicates of one condition of a public data set are split into two groups, so no gene differs
systematically. An effect split then adds known effects to a tenth of the genes by binomial
thinning; a null split adds none. No method receives the data set's batch columns.
"""

import argparse
import hashlib
import json
import logging
import zlib
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import pandas as pd

import tsde
from benchmarks.common import DATA_HELP, get_input_paths, print_table, run_peer
from tests.support.metrics import compute_average_precision, count_true_and_false_calls

GENE_COUNT = 3000
EFFECT_FRACTION = 0.1
MIN_MEAN_COUNT = 5
PEAK_LOG2FC_RANGE = 0.5, 2.0
MIN_RESIDUAL_DOF = 2
PEER_SCRIPT = Path(__file__).parents[1] / "peers.R"


class Source(NamedTuple):
    """The samples of one condition, which are split in two."""

    dataset: str
    condition: str
    tissue: str | None = None
    has_series: bool = False
    """Whether a replicate is followed over time, so that all its samples join the same group."""

    @property
    def name(self):
        return " ".join(filter(None, [self.dataset, self.tissue, self.condition]))


SOURCES = (
    Source("motrpac-muscle", "Female", "gastrocnemius"),
    Source("motrpac-muscle", "Male", "vastus_lateralis"),
    Source("tcell-activation", "act", has_series=True),
    Source("tcell-activation", "ctr", has_series=True),
    Source("mouse-rat-organs", "Mouse", "Liver"),
    Source("mouse-rat-organs", "Rat", "Brain"),
    Source("fly-immune", "immune_response", has_series=True),
    Source("stategra-ikaros", "Control", has_series=True),
)


class Split(NamedTuple):
    counts: pd.DataFrame
    """(gene, sample), indexed by gene id."""
    samples: pd.DataFrame
    truth: pd.Series
    """By gene id: whether the gene has an added effect."""


class Score(NamedTuple):
    """Calls are at q <= 0.05. `average_precision` is None in a null split."""

    average_precision: float | None
    true_count: int
    false_count: int


def read_source(data_directory, source):
    """Return the counts of the expressed genes, and the sample sheet, of `source`."""
    counts_path, samples_path = get_input_paths(data_directory / source.dataset)
    samples = pd.read_csv(samples_path, sep="\t", dtype={"sample": str, "replicate": str})
    samples = samples[samples["condition"] == source.condition]
    if source.tissue:
        samples = samples[samples["tissue"] == source.tissue]
    counts = pd.read_csv(counts_path, sep="\t", index_col=0)[samples["sample"]]
    counts = counts[counts.mean(axis=1) >= MIN_MEAN_COUNT].round().astype(int)
    return counts.rename_axis(index="gene", columns=None), samples.reset_index(drop=True)


def assign_groups(samples, has_series, rng):
    """Return a sample sheet whose conditions "A" and "B" are random halves of the replicates."""

    def select_half(labels):
        distinct_labels = rng.permutation(sorted(set(labels)))
        return labels.isin(distinct_labels[: len(distinct_labels) // 2])

    if has_series:
        is_in_b = select_half(samples["replicate"])
    else:
        is_in_b = samples.groupby("time")["sample"].transform(select_half)
    columns = ["sample", "time", "replicate"] if has_series else ["sample", "time"]
    return samples[columns].assign(condition=np.where(is_in_b, "B", "A"))


def draw_effects(times, gene_count, rng):
    """Return (gene, sample) log2 fold changes: ramps, steps and pulses in the rank of time."""
    ranks = np.unique(times, return_inverse=True)[1]
    positions = ranks / ranks.max()
    centers = rng.uniform(0.2, 0.8, (gene_count, 1))
    widths = rng.uniform(0.1, 0.3, (gene_count, 1))
    distances = (positions - centers) / widths
    shapes = np.choose(
        rng.integers(3, size=(gene_count, 1)),
        [positions, 1 / (1 + np.exp(-3 * distances)), np.exp(-(distances**2) / 2)],
    )
    peaks = rng.uniform(*PEAK_LOG2FC_RANGE, (gene_count, 1)) * rng.choice([-1, 1], (gene_count, 1))
    return peaks * shapes / shapes.max(axis=1, keepdims=True)


def build_split(counts, samples, source, *, has_effects, seed):
    rng = np.random.default_rng([seed, zlib.crc32(source.name.encode()), has_effects])
    samples = assign_groups(samples, source.has_series, rng)
    counts = counts.sample(GENE_COUNT, random_state=rng)
    effect_count = round(EFFECT_FRACTION * GENE_COUNT) if has_effects else 0
    truth = pd.Series(rng.permutation(GENE_COUNT) < effect_count, counts.index)
    log2fc = np.zeros(counts.shape)
    log2fc[truth] = draw_effects(samples["time"], effect_count, rng)
    # Thinning only removes reads, so a positive log2 fold change of B over A thins A.
    log2_retained = np.minimum(np.where(samples["condition"] == "B", log2fc, -log2fc), 0)
    thinned = rng.binomial(counts.to_numpy(), 2**log2_retained)
    return Split(pd.DataFrame(thinned, counts.index, counts.columns), samples, truth)


def list_recipes(samples):
    """Return the arguments of peers.R, by name, for each recipe that `samples` can estimate."""
    time_count = samples["time"].nunique()
    spline = f"splines::ns(as.integer(stage), df = {2 if time_count <= 6 else 4})"
    formulas = {"splines": f"~ stage + condition * {spline}"}
    if len(samples) - samples.groupby(["condition", "time"]).ngroups >= MIN_RESIDUAL_DOF:
        formulas["factor"] = "~ stage * condition"
    adjustments = ["voom", "quality weights", "sva"]
    if "replicate" in samples and samples["replicate"].nunique() > 2:
        adjustments.append("duplicateCorrelation")
    recipes = {
        f"{adjustment}, {model}": (f"limma {adjustment}", formula, "~ stage")
        for model, formula in formulas.items()
        for adjustment in adjustments
    }
    return recipes | {
        "voom, additive": ("limma voom", "~ stage + condition", "~ stage"),
        "voom, shared splines": ("limma voom", f"~ condition * {spline}", f"~ {spline}"),
    }


def compute_score(evidence, qvalue, truth):
    precision = float(compute_average_precision(evidence, truth)) if truth.any() else None
    return Score(precision, *map(int, count_true_and_false_calls(qvalue, truth)))


def score_tsde(split):
    fit = tsde.dynb(tsde.read(split.counts, split.samples), draws=0)
    table = tsde.results(fit).set_index("gene")
    return compute_score(table["log10_bf"], table["qvalue"], split.truth)


def score_recipes(split, cache_path):
    """Return a Score by recipe. A cache key is a hash of the split, the recipe and peers.R."""
    cache = json.loads(cache_path.read_text()) if cache_path and cache_path.exists() else {}
    input_text = "".join(table.to_csv() for table in split) + PEER_SCRIPT.read_text()
    scores = {}
    with TemporaryDirectory() as temp_directory:
        directory = Path(temp_directory)
        counts_path, samples_path = get_input_paths(directory)
        split.counts.to_csv(
            counts_path, sep="\t", compression={"method": "gzip", "compresslevel": 1}
        )
        split.samples.to_csv(samples_path, sep="\t", index=False)
        for name, (method, *formulas) in list_recipes(split.samples).items():
            key = hashlib.sha256(f"{method}{formulas}{input_text}".encode()).hexdigest()
            if key not in cache:
                table = run_peer(method, directory, *formulas).table.rename(index=str)
                cache[key] = compute_score(-table["pvalue"], table["qvalue"], split.truth)
                if cache_path:
                    cache_path.write_text(json.dumps(cache, indent=0))
            scores[name] = Score(*cache[key])
    return scores


def format_score(score):
    return f"{score.average_precision:.3f}; {score.true_count:,}, {score.false_count:,}"


def aggregate_scores(scores):
    """Return the mean average precision, and the total calls."""
    precisions, true_counts, false_counts = zip(*scores, strict=True)
    return Score(np.mean(precisions), sum(true_counts), sum(false_counts))


def benchmark_effects(splits, cache_path):
    """Report average precision (AP); true and false calls. The best recipe has the highest AP."""
    tsde_scores, best_scores = [], []
    for name, split in splits:
        scores = score_recipes(split, cache_path)
        best_recipe = max(scores, key=lambda recipe: scores[recipe].average_precision)
        tsde_scores.append(score_tsde(split))
        best_scores.append(scores[best_recipe])
        yield build_effect_row(name, tsde_scores[-1], best_scores[-1], best_recipe)
    yield build_effect_row("all", aggregate_scores(tsde_scores), aggregate_scores(best_scores), "")


def build_effect_row(name, tsde_score, best_score, best_recipe):
    return {
        "split": name,
        "tsde": format_score(tsde_score),
        "best limma": format_score(best_score),
        "recipe": best_recipe,
        "AP difference": f"{tsde_score.average_precision - best_score.average_precision:+.3f}",
    }


def benchmark_nulls(splits, cache_path):
    """Report false calls: of tsde, and the minimum, median and maximum over the limma recipes."""
    columns = "tsde", "best limma", "median limma", "worst limma"
    totals = np.zeros(len(columns), int)
    for name, split in splits:
        peer_counts = [score.false_count for score in score_recipes(split, cache_path).values()]
        quantiles = np.quantile(peer_counts, [0, 0.5, 1], method="lower")
        false_counts = [score_tsde(split).false_count, *quantiles]
        totals += false_counts
        yield {"split": name, **dict(zip(columns, false_counts, strict=True))}
    yield {"split": "all", **dict(zip(columns, totals, strict=True))}


def iterate_splits(data_directory, *, has_effects, seed):
    """Yield the name and the Split of each of `SOURCES`."""
    for source in SOURCES:
        counts, samples = read_source(data_directory, source)
        yield source.name, build_split(counts, samples, source, has_effects=has_effects, seed=seed)


SECTIONS = {"effects": benchmark_effects, "nulls": benchmark_nulls}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help=DATA_HELP)
    parser.add_argument("sections", nargs="*", choices=SECTIONS, help="by default, all")
    parser.add_argument("--seed", type=int, default=0, help="selects groups, genes and effects")
    parser.add_argument("--peer-cache", type=Path, help="a JSON file that caches limma's scores")
    arguments = parser.parse_args()
    logging.getLogger("tsde").setLevel(logging.ERROR)
    for name in arguments.sections or SECTIONS:
        print(f"\n{name}, seed {arguments.seed}, q <= 0.05: {SECTIONS[name].__doc__}")
        splits = iterate_splits(arguments.data, has_effects=name == "effects", seed=arguments.seed)
        print_table(SECTIONS[name](splits, arguments.peer_cache))


if __name__ == "__main__":
    main()
