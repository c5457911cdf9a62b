"""Each row, file and figure names its comparison, and has that comparison's values."""

import shutil

import numpy as np
import pandas as pd
import pytest

import tsde
from tests.support.commands import run_command
from tests.support.knockouts import (
    ABSENT_IN_STRAIN2,
    GENE_IDS,
    PAIRS,
    REVERSED_IN_KO2,
    UP_IN_KO2,
    simulate_knockouts,
)
from tests.support.metrics import build_screen
from tsde.report.notebook import render_fit_html
from tsde.store.directory import Directory
from tsde.store.manifest import write_files
from tsde.summary.hits import build_response_table
from tsde.summary.opening import open_results


def select_rows(table, comparison):
    return table[table["comparison"] == comparison].set_index("gene")


def read_gmt(path):
    """Return the description and the gene names of each gene set, by its name."""
    lines = [line.split("\t") for line in path.read_text().splitlines()]
    return {name: (description, gene_names) for name, description, *gene_names in lines}


@pytest.mark.parametrize("draws", [0, 40])
@pytest.mark.parametrize("conditions", [("wt1", "ko1"), ("wt1", "ko1", "wt2")])
def test_pair_that_starts_with_the_reference_is_the_negated_contrast(conditions, draws):
    fit = tsde.dynb(simulate_knockouts(conditions), reference="wt1", pairs="wt1:ko1", draws=draws)
    fold_changes = tsde.fold_changes(fit, times=28)
    forward, backward = (select_rows(fold_changes, name) for name in ("ko1_vs_wt1", "wt1_vs_ko1"))
    assert backward["log2fc"][:20].to_numpy() == pytest.approx(-3, abs=0.5)
    assert list(backward["log2fc"]) == pytest.approx(list(-forward["log2fc"]), abs=1e-3)
    assert list(backward["log2fc_low"]) == pytest.approx(list(-forward["log2fc_high"]), abs=0.01)

    hits = select_rows(tsde.hits(fit), "wt1_vs_ko1")
    assert sorted(hits.index) == list(GENE_IDS[:20])
    assert set(hits["direction"]) == {"down"}
    ranking = tsde.ranked_genes(fit).query("comparison == 'wt1_vs_ko1'")
    assert sorted(ranking["name"][-20:]) == list(GENE_IDS[:20])
    panel, _ = tsde.plot_heatmap(fit, comparison="wt1:ko1").axes
    assert panel.get_title() == "wt1 against ko1"
    assert panel.images[0].get_array()[:, -1].data == pytest.approx(-3, abs=0.5)


def test_hits_of_each_comparison_equal_its_columns_in_the_results(pairs_directory):
    table = tsde.results(pairs_directory).set_index("gene")
    hits = tsde.hits(pairs_directory)
    suffixes = {"all_conditions": "", "ko1_vs_wt1": "_ko1_vs_wt1", "ko2_vs_wt2": "_ko2_vs_wt2"}
    assert list(hits["comparison"].unique()) == list(suffixes)
    assert list(hits["condition"].unique()) == ["all_conditions", "ko1", "ko2_vs_wt2"]
    for comparison, suffix in suffixes.items():
        actual = select_rows(hits, comparison)
        expected = table[table[f"significant{suffix}"]]
        assert set(actual.index) == set(expected.index)
        assert actual["log10_bf"].is_monotonic_decreasing
        for name in "log10_bf", "qvalue", "max_log2fc":
            assert list(actual[name]) == list(expected[name + suffix][actual.index])
    assert select_rows(hits, "all_conditions").loc["g045", "contrast"].endswith("2_vs_wt1")
    assert set(select_rows(hits, "ko2_vs_wt2").loc[GENE_IDS[30:40], "direction"]) == {"up"}


def test_gene_significant_only_in_a_pair_is_a_hit():
    study = simulate_knockouts().copy(deep=True)
    for condition, factor in ("wt2", 0.6), ("ko2", 1.6):  # each within two-fold of the reference
        sample_mask = study["condition"] == condition
        scaled_counts = study["counts"][100:105, sample_mask] * factor
        study["counts"][100:105, sample_mask] = np.round(scaled_counts)
    hits = tsde.hits(tsde.dynb(study, reference="wt1", pairs=PAIRS, draws=0))
    assert list(hits["comparison"][hits["gene"].isin(GENE_IDS[100:105])]) == ["ko2_vs_wt2"] * 5


def test_enrichment_files_cover_only_the_tested_pairs(pairs_directory, tmp_path):
    output = run_command("hits", pairs_directory, "--out", tmp_path)
    assert "ko2_vs_wt2: 40 hits" in output
    assert "log2FC is ko2 over wt2" in output
    assert {path.stem for path in tmp_path.glob("*.rnk")} == {"dynb_ko1_vs_wt1", "dynb_ko2_vs_wt2"}

    gene_sets = read_gmt(tmp_path / "dynb_sets.gmt")
    assert not [name for name in gene_sets if name.startswith(("ko2_up", "ko2_down", "wt2"))]
    description, up_gene_names = gene_sets["ko2_vs_wt2_up"]
    assert description == "ko2_vs_wt2"
    assert set(up_gene_names) - set(GENE_IDS[REVERSED_IN_KO2]) == set(GENE_IDS[UP_IN_KO2])
    clusters = [
        gene_names
        for name, (_, gene_names) in gene_sets.items()
        if name.startswith("ko2_vs_wt2_cluster")
    ]
    assert sorted(np.hstack(clusters)) == sorted(gene_sets["ko2_vs_wt2_hits"][1])

    scores = pd.read_csv(tmp_path / "dynb_ko2_vs_wt2.rnk", sep="\t", header=None, index_col=0)[1]
    assert scores[up_gene_names].min() > 0 > scores[gene_sets["ko2_vs_wt2_down"][1]].max()
    background = (tmp_path / "dynb_ko2_vs_wt2_background.txt").read_text().split()
    assert set(background) == set(scores.index) == set(GENE_IDS) - set(GENE_IDS[ABSENT_IN_STRAIN2])


def test_gprofiler_file_has_each_set_as_a_query(pairs_directory, tmp_path):
    run_command("hits", pairs_directory, "--out", tmp_path)
    queries = (tmp_path / "dynb_gprofiler.txt").read_text().split(">")[1:]
    expected = {
        name: gene_names for name, (_, gene_names) in read_gmt(tmp_path / "dynb_sets.gmt").items()
    }
    assert {name: gene_names for name, *gene_names in map(str.splitlines, queries)} == expected


def test_obsolete_ranked_list_is_removed_unless_edited(pairs_directory, tmp_path):
    directory = shutil.copytree(pairs_directory, tmp_path / "run") / "hits"
    write_files(Directory(str(directory)), {"dynb_ko2.rnk": b"a\t1\n", "dynb_wt2.rnk": b"a\t2\n"})
    (directory / "dynb_wt2.rnk").write_text("edited")
    shutil.copy(directory / "dynb_ko2.rnk", directory / "dynb_ko2_for_paper.rnk")
    run_command("hits", directory.parent)
    assert not (directory / "dynb_ko2.rnk").exists()
    assert (directory / "dynb_ko2_for_paper.rnk").exists()
    assert (directory / "dynb_wt2.rnk").read_text() == "edited"


def test_default_pairs_keep_short_names():
    fit = tsde.dynb(simulate_knockouts(("wt1", "ko1", "wt2")), reference="wt1", draws=0)
    gene_sets = tsde.gene_sets(tsde.hits(fit))
    assert sorted(gene_sets["ko1_up"]) == list(GENE_IDS[:20])
    assert set(gene_sets["wt2_down"]) == {*GENE_IDS[30:50], *GENE_IDS[ABSENT_IN_STRAIN2]}


def test_jtk_pairs_have_separate_rows_and_files(pairs_directory, tmp_path):
    table = tsde.results(pairs_directory, analysis="jtk").set_index("gene")
    hits = select_rows(tsde.hits(pairs_directory, analysis="jtk"), "ko2_vs_wt2")
    assert set(hits.index) >= set(GENE_IDS[REVERSED_IN_KO2])
    assert set(hits.index) == set(table.query("qvalue_ko2_vs_wt2 <= 0.05").index)
    for name in "tau", "qvalue":
        assert list(hits[name]) == list(table[f"{name}_ko2_vs_wt2"][hits.index])
    run_command("hits", pairs_directory, "--analysis", "jtk", "--out", tmp_path)
    assert {path.stem for path in tmp_path.glob("*.rnk")} == {"jtk_ko1_vs_wt1", "jtk_ko2_vs_wt2"}


@pytest.mark.parametrize("conditions", [("wt1", "ko2"), ("wt1", "ko1", "ko2")])
def test_jtk_pair_that_starts_with_the_reference_has_hits_and_ranks(conditions):
    fit = tsde.jtk(simulate_knockouts(conditions), reference="wt1", pairs="wt1:ko2")
    hits = select_rows(tsde.hits(fit), "wt1_vs_ko2")
    assert hits["tau"][GENE_IDS[REVERSED_IN_KO2]].max() < -0.9
    ranking = tsde.ranked_genes(fit).query("comparison == 'wt1_vs_ko2'")
    assert sorted(ranking["name"][:20]) == list(GENE_IDS[REVERSED_IN_KO2])


def test_figures_of_a_pair_show_the_pair_values(pairs_directory, tmp_path):
    table = tsde.results(pairs_directory).set_index("gene")
    expected = table.query("significant_ko2_vs_wt2 and max_log2fc_ko2_vs_wt2 > 0")
    axes = tsde.plot_evidence(pairs_directory, comparison="ko2_vs_wt2").axes[0]
    assert "ko2 over wt2" in axes.get_xlabel()
    assert set(axes.lines[2].get_ydata()) <= set(expected["log10_bf_ko2_vs_wt2"])
    assert len(axes.lines[2].get_ydata()) > 15

    evidence_title = f"ko2 against wt2: log₁₀ BF = {table.loc['g035', 'log10_bf_ko2_vs_wt2']:.1f}"
    assert evidence_title in tsde.plot_gene(pairs_directory, "g035").axes[0].get_title("left")
    count_axes, fold_change_axes = tsde.plot_gene(
        pairs_directory, "g035", comparison="ko2_vs_wt2"
    ).axes
    assert count_axes.get_title("left").startswith(evidence_title)
    assert fold_change_axes.get_ylabel().endswith("against wt2")
    assert fold_change_axes.lines[0].get_ydata()[-1] == pytest.approx(2, abs=0.4)
    clusters = tsde.plot_clusters(pairs_directory, comparison="ko2_vs_wt2")
    assert clusters.get_supylabel().endswith("against wt2")

    run_command(
        "plot", pairs_directory, "--comparison", "ko2:wt2", "--format", "svg", "--out", tmp_path
    )
    kinds = "evidence_ko2_vs_wt2", "heatmap_ko2_vs_wt2", "clusters_ko2_vs_wt2", "samples"
    assert {path.stem for path in tmp_path.glob("*.svg")} == {f"dynb_{kind}" for kind in kinds}
    with pytest.raises(tsde.InputError, match="Choose 'all_conditions', 'ko1_vs_wt1'"):
        tsde.plot_evidence(pairs_directory, comparison="ko2")


def test_screen_omits_a_pair_from_tissues_that_lack_it():
    studies = {"liver": simulate_knockouts(), "lung": simulate_knockouts(("wt1", "ko1"))}
    fit = tsde.dynb(build_screen(studies), reference="wt1", pairs=PAIRS, draws=0)
    hit_counts = tsde.hits(fit).value_counts(["comparison", "tissue"])
    assert dict(hit_counts["ko1_vs_wt1"]) == {"liver": 20, "lung": 20}
    assert dict(hit_counts["ko2_vs_wt2"]) == {"liver": 40}
    assert "liver_ko2_vs_wt2_up" in tsde.gene_sets(tsde.hits(fit))
    grid_axes = tsde.plot_tissues(fit, "g035", comparison="ko2_vs_wt2").axes[1]
    assert grid_axes.images[0].get_array().data.tolist() == [[pytest.approx(2, abs=0.4)]]
    assert "ko2_vs_wt2, on its own: 40 significant" in tsde.report_html(fit)


@pytest.mark.parametrize(
    ("conditions", "expected"),
    [
        (("wt1", "ko1"), "log2FC is ko1 over wt1"),
        (("wt1", "ko1", "wt2"), "log2FC is each condition over wt1"),
        (("wt1",), "log2FC is each time over time 0"),
    ],
)
def test_direction_is_printed_with_every_summary(tmp_path, conditions, expected):
    fit = tsde.dynb(simulate_knockouts(conditions), reference="wt1", draws=0, out=tmp_path)
    assert expected in run_command("dynb", tmp_path, "--reference", "wt1", "--draws", 0)
    assert expected in run_command("results", tmp_path)
    assert expected in run_command("hits", tmp_path)
    assert expected in render_fit_html(open_results(fit))
    assert expected in tsde.report_html(fit).partition("</header>")[0]


def test_pair_has_no_curve_or_timing_outside_its_common_times(pairs_directory):
    results = open_results(pairs_directory).select_comparison("ko2_vs_wt2")
    tissue = results.select_tissue(None)
    denominator, numerator = tissue.contrast_conditions["ko2_vs_wt2"]
    tissue.is_sampled[denominator, 4:] = tissue.is_sampled[numerator, :4] = False
    assert not tissue.is_covered([denominator, numerator], tissue.knots).any()
    hits = build_response_table(results, tissue, results.get_hit_row_indices(tissue))
    assert len(hits) == 40
    assert hits[["label", "onset", "peak"]].isna().all(axis=None)
