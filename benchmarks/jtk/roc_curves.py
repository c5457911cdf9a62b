"""Redraw the ROC curves of Iuchi and Hamada 2021 (figures 2, 3 and 5) as PNG files."""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import tsde
from benchmarks.common import DATA_HELP, SPIES_DATASETS, get_input_paths, read_truth

NOISE_LEVELS = 0.05, 0.1, 0.5, 1
TIME_COUNTS = 4, 8, 16, 32
COLORS = {"tau": "#E69F00", "order test": "#0072B2", "DyNB": "#009E73"}  # Okabe-Ito palette

# Options of tsde.simulate, by the paper's figure number and the column's title.
COLUMNS_BY_FIGURE = {
    "2c": {f"{count} times, 1 apart": {"times": range(count)} for count in TIME_COUNTS},
    "2d": {
        f"{count} times from 0 to 15": {"times": np.linspace(0, 15, count)} for count in TIME_COUNTS
    },
    "3": {
        "16 times, 1 replicate": {"replicates": 1},
        **{f"16 times, {count} replicates": {"replicates": count} for count in (2, 4, 8)},
    },
}


def compute_jtk_scores(study, **options):
    """Return a score Series by method, higher for stronger evidence."""
    table = tsde.results(tsde.jtk(study, **options)).set_index("gene")
    scores = {"tau": -table["tau"]}
    if not table["pvalue"].equals(table["p_tau"]):  # the order test needs replicates
        scores["order test"] = -table["pvalue"]
    return scores


def compute_positive_rate(score, gene_mask):
    """Return the fraction of `gene_mask` at or above each distinct score, descending, from 0."""
    return np.append(0, gene_mask.groupby(-score).sum().cumsum() / gene_mask.sum())


def plot_roc_curves(axes, scores, truth):
    """Plot a curve per method. Tied genes form one segment; genes without a score rank last."""
    for method, score in scores.items():
        score = score.reindex(truth.index).fillna(-np.inf)
        false_positive_rate = compute_positive_rate(score, ~truth)
        true_positive_rate = compute_positive_rate(score, truth)
        label = f"{method} {np.trapezoid(true_positive_rate, false_positive_rate):.2f}"
        axes.plot(false_positive_rate, true_positive_rate, color=COLORS[method], label=label)
    axes.plot([0, 1], [0, 1], color="0.8", linewidth=0.8, zorder=0)
    axes.legend(loc="lower right", frameon=False, fontsize="small", handlelength=1)


def create_panel_grid(row_count, column_count):
    figure = Figure(figsize=(2.5 * column_count, 2.1 * row_count + 0.7), layout="constrained")
    figure.supxlabel("False positive rate; legends give the area under each curve")
    figure.supylabel("True positive rate")
    return figure, figure.subplots(row_count, column_count, sharex=True, sharey=True)


def plot_simulations(options_by_title):
    """Return a figure with a row per noise level and a column per item of `options_by_title`."""
    figure, panels = create_panel_grid(len(NOISE_LEVELS), len(options_by_title))
    for row, noise in enumerate(NOISE_LEVELS):
        for column, (title, options) in enumerate(options_by_title.items()):
            study = tsde.simulate(model="jtk", genes=2000, differing=0.5, noise=noise, **options)
            truth = study["differs"].to_series()
            plot_roc_curves(panels[row, column], compute_jtk_scores(study, normalize="none"), truth)
            panels[0, column].set_title(title, fontsize="medium")
        panels[row, 0].set_ylabel(f"noise {noise}")
    return figure


def plot_spies_datasets(data_directory):
    figure, panels = create_panel_grid(1, len(SPIES_DATASETS))
    for axes, dataset in zip(panels, SPIES_DATASETS, strict=True):
        study = tsde.read(*get_input_paths(data_directory / dataset))
        dynb_score = tsde.results(tsde.dynb(study, draws=0)).set_index("gene")["log10_bf"]
        scores = compute_jtk_scores(study) | {"DyNB": dynb_score}
        plot_roc_curves(axes, scores, read_truth(data_directory / dataset))
        axes.set_title(dataset, fontsize="medium")
    return figure


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help=DATA_HELP)
    parser.add_argument("out", type=Path, help="the output directory for the PNG files")
    arguments = parser.parse_args()
    figures = {name: plot_simulations(columns) for name, columns in COLUMNS_BY_FIGURE.items()}
    arguments.out.mkdir(exist_ok=True)
    figures["5"] = plot_spies_datasets(arguments.data)
    for name, figure in figures.items():
        figure.savefig(arguments.out / f"jtk-figure-{name}.png", dpi=80)


if __name__ == "__main__":
    main()
