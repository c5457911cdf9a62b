"""Tests of the values that figures plot, and of their escaping of users' names."""

import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tsde
from tests.support.special_names import SPECIAL_CONDITION, SPECIAL_GENE_IDS, SPECIAL_SAMPLE_NAMES
from tsde.cli.file_names import build_file_stem
from tsde.report.axes import DisplayTimeAxis


def read_svg_texts(path):
    elements = ElementTree.parse(path).iter("{http://www.w3.org/2000/svg}text")
    return ["".join(element.itertext()) for element in elements]


def get_point_coordinates(axes):
    return np.vstack([line.get_xydata() for line in axes.lines if line.get_linestyle() == "None"])


def test_gene_figure_plots_normalized_counts_and_curves(small_study):
    offset = np.random.default_rng(0).normal(0, 0.2, small_study["counts"].shape).astype("f4")
    study = small_study[["counts"]].assign(offset=(("gene", "sample"), offset)).isel(gene=slice(64))
    fit = tsde.dynb(study, draws=20)
    upper_axes, lower_axes = tsde.plot_gene(fit, "gene008").axes
    counts = study["counts"][7].to_numpy() / fit["size_factor"].to_numpy() / np.exp(offset[7])
    assert np.sort(get_point_coordinates(upper_axes)[:, 1]) == pytest.approx(np.sort(counts))
    times, curve = upper_axes.lines[1].get_data()
    expected = tsde.curves(fit, "gene008", times).query("condition == 'treated'")["log2_mean"]
    assert np.log2(curve) == pytest.approx(expected.to_numpy(), abs=1e-4)
    expected = tsde.fold_changes(fit, "gene008", times)["log2fc"]
    assert lower_axes.lines[0].get_ydata() == pytest.approx(expected.to_numpy(), abs=1e-4)


def test_jtk_gene_figure_ranks_reproduce_tau(special_names_directory):
    top_row = tsde.results(special_names_directory, analysis="jtk").iloc[0]
    lower_axes = tsde.plot_gene(special_names_directory, top_row["gene"], analysis="jtk").axes[1]
    rank_lines = [line.get_ydata() for line in lower_axes.lines]
    control_signs, treated_signs = (np.sign(np.subtract.outer(y, y)) for y in rank_lines)
    ordered_pair_count = 12  # of 4 times
    assert (control_signs * treated_signs).sum() / ordered_pair_count == pytest.approx(
        top_row["tau"]
    )
    assert lower_axes.get_xlabel() == "Time (h)"


def test_time_scaling_figures_show_delayed_replicate(time_scaled_fit):
    arrows = tsde.plot_gene(time_scaled_fit, "gene01").axes[0].texts
    assert any(arrow.xyann[0] == 72 and 40 < arrow.xy[0] < 56 for arrow in arrows)
    probabilities, edges, _ = (
        tsde.plot_time_differences(time_scaled_fit).axes[1].patches[0].get_data()
    )
    assert edges[probabilities.argmax()] + 2 == pytest.approx(-24, abs=4)
    assert 'id="scaling"' in tsde.report_html(time_scaled_fit)


def test_heatmap_rows_match_fold_changes_of_hits(special_names_directory):
    hits = tsde.hits(special_names_directory, bf=1e3)
    axes = tsde.plot_heatmap(special_names_directory, bf=1e3).axes[0]
    names = [label.get_text().replace(r"\$", "$") for label in axes.get_yticklabels()]
    profile_by_name = dict(zip(names, axes.images[0].get_array(), strict=True))
    for hit in hits.dropna(subset="symbol").itertuples():
        assert max(profile_by_name[hit.symbol], key=abs) == pytest.approx(hit.max_log2fc)


def test_tissues_figure_plots_fold_changes_and_marks_hits(screen_fit):
    table = tsde.results(screen_fit).set_index(["gene", "tissue"]).sort_index()
    gene_ids = list(tsde.genes_by_tissue(tsde.results(screen_fit))["gene"][::20])
    heatmap_axes = tsde.plot_tissues(screen_fit, gene_ids).axes[1]
    by_tissue = table.loc[gene_ids].unstack().swaplevel(axis=1)
    expected = by_tissue[["liver", "$x$ <b>"]].swaplevel(axis=1)
    assert heatmap_axes.images[0].get_array().data == pytest.approx(
        expected["max_log2fc"].to_numpy()
    )
    assert len(get_point_coordinates(heatmap_axes)) == expected["significant"].sum().sum() > 0
    assert len(tsde.plot_gene(screen_fit, gene_ids[0]).axes) == 4


def test_unavailable_figures_raise_input_error(special_names_directory, screen_fit):
    for plot_figure, expected_message in [
        (lambda: tsde.plot_time_differences(special_names_directory), "no time scaling"),
        (lambda: tsde.plot_tissues(special_names_directory), "one tissue"),
        (lambda: tsde.plot_clusters(special_names_directory, bf=1e300), "no hits"),
        (
            lambda: tsde.plot_clusters(special_names_directory, clusters=0),
            "must be 1 to 100",
        ),
        (lambda: tsde.plot_heatmap(screen_fit), "Choose 'liver'"),
    ]:
        with pytest.raises(tsde.InputError, match=expected_message):
            plot_figure()


def test_special_names_are_escaped_in_figures_and_paths(
    special_names_directory, run_command, tmp_path
):
    output_directory = tmp_path / "deep" / "plots"
    run_command(
        "plot",
        special_names_directory,
        *SPECIAL_GENE_IDS,
        "--format",
        "svg",
        "--out",
        output_directory,
    )
    assert len(list(output_directory.glob("*.svg"))) == len(SPECIAL_GENE_IDS)
    assert len(list(tmp_path.rglob("*.svg"))) == len(SPECIAL_GENE_IDS)
    for name in SPECIAL_GENE_IDS:
        path = output_directory / f"{build_file_stem('dynb', 'gene', name)}.svg"
        assert {name, SPECIAL_CONDITION} <= set(read_svg_texts(path))

    run_command("plot", special_names_directory, "--format", "svg", "--out", output_directory)
    assert {"$x$", "<script>", "=1+1"} <= set(read_svg_texts(output_directory / "dynb_heatmap.svg"))
    assert SPECIAL_SAMPLE_NAMES[0][:20] in " ".join(
        read_svg_texts(output_directory / "dynb_samples.svg")
    )
    cluster_texts = read_svg_texts(output_directory / "dynb_clusters.svg")
    assert any(text.startswith(SPECIAL_CONDITION) for text in cluster_texts)
    assert "up (" in " ".join(read_svg_texts(output_directory / "dynb_evidence.svg"))


def test_plot_overwrites_only_unedited_files(special_names_directory, run_command, tmp_path):
    for options in (), ("--linear",):
        run_command("plot", special_names_directory, "sym7", "--out", tmp_path, *options)
    (tmp_path / "dynb_gene_Sym7.png").write_text("edited")
    assert "left as it is" in run_command(
        "plot", special_names_directory, "Sym9", "Sym7", "--out", tmp_path, exit_code=1
    )
    assert [path.read_text() for path in tmp_path.glob("*.png")] == ["edited"]


@given(st.lists(st.text(min_size=1, max_size=300), min_size=2, max_size=2, unique=True))
def test_file_names_are_distinct_short_and_portable(names):
    first_name, second_name = (build_file_stem("gene", name) for name in names)
    assert first_name != second_name
    assert len(first_name) < 80
    assert not set(first_name) & set('/\\:*?"<>| \0')


@given(st.lists(st.floats(0.01, 500), min_size=2, max_size=40).map(np.cumsum), st.floats(-9, 9))
def test_time_axis_is_invertible_and_labels_do_not_overlap(times, start):
    axis = DisplayTimeAxis(times + start, None)
    ticks = axis.select_ticks(44)
    knot_positions = axis.compute_positions(axis.knots)
    tick_positions = 44 * axis.compute_positions(np.array(list(ticks))) / np.ptp(knot_positions)
    label_widths = np.array(list(map(len, ticks.values())))
    assert axis.compute_times(knot_positions) == pytest.approx(axis.knots, abs=1e-6)
    assert len(tick_positions) >= 2
    assert (np.diff(tick_positions) > (label_widths[1:] + label_widths[:-1]) / 2).all()


def test_analysis_commands_import_no_plotting_library():
    script = (
        "import sys, tsde.cli.actions.analyze; print({'bokeh', 'matplotlib'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"
