"""The table of hits, and the files that `tsde hits` exports."""

import numpy as np
import pandas as pd
import pytest

import tsde
from tests.support.commands import run_command
from tests.support.responses import score_responses, simulate_builtin_study, simulate_stimulus_study
from tests.support.special_names import SPECIAL_CONDITION, SPECIAL_GENE_IDS


@pytest.mark.parametrize(
    ("simulate_study", "times"),
    [
        (simulate_builtin_study, (0, 6, 12, 24, 48, 72)),
        (simulate_stimulus_study, (0, 1, 2, 4, 8, 24)),
    ],
)
def test_intervals_cover_true_values_and_labels_are_correct(simulate_study, times):
    simulation = simulate_study(times, genes=1200, differing=0.25, seed=7)
    scores = score_responses(simulation, tsde.dynb(simulation.study))
    assert scores["strong"] > 80
    assert min(scores["onset"], scores["peak"], scores["band"]) >= 0.9
    assert min(scores["label, strong"], scores["lag"]) >= 0.85
    assert max(scores["onset width"], scores["peak width"]) < 0.55


def test_hits_are_the_significant_rows_under_the_same_thresholds(special_names_directory):
    table = tsde.results(special_names_directory, bf=100, fold_change=3).query("significant")
    hits = tsde.hits(special_names_directory, bf=100, fold_change=3, clusters=3)
    assert list(hits["gene"]) == list(table["gene"])
    assert hits["max_log2fc"].to_numpy() == pytest.approx(table["max_log2fc"].to_numpy())
    assert ((hits["direction"] == "up") == (hits["max_log2fc"] > 0)).all()
    assert set(hits["cluster"]) == {1, 2, 3}
    assert (hits["lag"].notna() == hits["label"].isin(["delayed", "advanced"])).all()
    assert list(tsde.hits(special_names_directory, bf=1e300)) == list(hits)


def test_hit_has_a_row_for_each_pair_that_differs():
    study = tsde.simulate(genes=128, times=range(4), replicates=6, differing=0.3)
    is_mock = (study["condition"] == "control") & (study["replicate"].astype(int) > 3)
    study = study.assign_coords(condition=study["condition"].where(~is_mock, "mock"))
    fit = tsde.dynb(study, pairs=["mock:control", "mock:treated"], draws=40)
    hits = tsde.hits(fit).pivot(index="gene", columns="condition", values="max_log2fc")
    assert hits.count().reindex(["mock"], fill_value=0)["mock"] <= 2
    common_hits = hits[["all_conditions", "mock_vs_treated"]].dropna()
    assert len(common_hits) > 12
    assert common_hits.corr().iloc[0, 1] < -0.8
    log2_mean = tsde.curves(fit, "gene001", 1.5).set_index("condition")["log2_mean"]
    log2fc = tsde.fold_changes(fit, "gene001", 1.5).set_index("condition")["log2fc"]
    expected_log2fc = log2_mean["mock"] - log2_mean["treated"]
    assert log2fc["mock_vs_treated"] == pytest.approx(expected_log2fc, abs=1e-4)
    assert set(tsde.ranked_genes(fit)["condition"]) == {"mock", "mock_vs_treated"}
    assert tsde.plot_heatmap(fit).axes[2].get_title() == "mock against treated"


def test_single_condition_is_compared_with_its_first_time():
    times = (0, 2, 4, 8, 16)
    simulation = simulate_stimulus_study(times, genes=300, differing=0.5)
    is_treated = simulation.study["condition"] == "treated"
    fit = tsde.dynb(simulation.study.isel(sample=is_treated), draws=40)
    hits = tsde.hits(fit).query("log10_bf > 3")
    gene_indices = hits["gene"].str[1:].astype(int)
    true_log2_mean = simulation.compute_log2_mean(np.array(times, float))[gene_indices, 1]
    true_log2fc = true_log2_mean - true_log2_mean[:, :1]
    largest_log2fc = true_log2fc[np.arange(len(hits)), abs(true_log2fc).argmax(axis=1)]
    assert len(hits) > 50
    assert ((hits["direction"] == "up") == (largest_log2fc > 0)).mean() > 0.85
    assert set(hits["label"]) == {"sustained", "transient", "other"}
    assert "against time 0" in tsde.plot_gene(fit, "g1").axes[1].get_ylabel()


def test_jtk_clusters_separate_opposite_changes_of_trend():
    study = tsde.simulate(model="jtk", genes=300, differing=0.5, noise=0.01)
    hits = tsde.hits(tsde.jtk(study, normalize="none"), clusters=2)
    true_means = 2 ** study["true_log2_mean"].sel(gene=hits["gene"].to_numpy()).to_numpy()
    times = np.arange(16).repeat(3)
    # (gene, condition): the correlation of the true mean with time
    trends = np.array([np.corrcoef(times, means.reshape(2, -1))[0, 1:] for means in true_means])
    trend_changes = trends[:, 1] - trends[:, 0]
    is_reversed = abs(trend_changes) > 1
    assert is_reversed.sum() > 10
    sign_counts = pd.crosstab(hits["cluster"][is_reversed], np.sign(trend_changes)[is_reversed])
    assert sign_counts.min(axis=1).sum() == 0


def test_exported_files_preserve_special_names(special_names_directory, tmp_path):
    assert "sustained" in run_command("hits", special_names_directory, "--out", tmp_path)
    [ranking_path] = tmp_path.glob("dynb_*.rnk")
    hits = pd.read_csv(tmp_path / "dynb_hits.tsv", sep="\t")
    scores = pd.read_csv(ranking_path, sep="\t", header=None, index_col=0)[1]
    gmt_rows = [line.split("\t") for line in (tmp_path / "dynb_sets.gmt").read_text().splitlines()]
    gene_sets = {name: gene_names for name, _, *gene_names in gmt_rows}
    background = (tmp_path / "dynb_background.txt").read_text().splitlines()

    assert {"'=1+1", *SPECIAL_GENE_IDS} - {"=1+1"} <= set(hits["gene"])
    assert gene_sets["hits"] == list(hits["symbol"].fillna(hits["gene"]))
    assert set(gene_sets["hits"]) < set(background) == set(scores.index)
    assert scores.index.is_unique
    assert scores.is_monotonic_decreasing
    assert scores[gene_sets[f"{SPECIAL_CONDITION}_up"]].min() > 0
    assert scores[gene_sets[f"{SPECIAL_CONDITION}_down"]].max() < 0
