"""Tests of the description of hidden factors, library weights and composition.

Most replace a fit's stored estimates with known values, so they do not depend on the estimator.
"""

import logging
from dataclasses import replace

import msgspec
import numpy as np
import pytest
from scipy import stats

import tsde
from tests.support.commands import run_command
from tests.support.metrics import build_screen
from tsde.report.page.build import render_page
from tsde.stats.associations import compute_categorical_association, compute_linear_association
from tsde.summary import noise
from tsde.summary.analysis_results import AnalysisResults
from tsde.summary.factor_correlations import encode_columns, find_correlations
from tsde.summary.noise import describe_noise
from tsde.summary.opening import open_results

LIBRARY_COUNT = 24
LANE_COLUMN = "lane"
LANES = np.arange(LIBRARY_COUNT) % 2
LANE_FACTOR = 0.2 * LANES - 0.1
UNRELATED_FACTOR = np.random.default_rng(0).normal(0, 0.1, LIBRARY_COUNT)
NO_ADJUSTMENT_LINE = "No evidence of hidden factors, noisy libraries or composition bias."


@pytest.fixture(scope="module")
def study():
    study = tsde.simulate(genes=500, times=(0, 4, 12, 24), seed=1)
    names = "<i>" + study["sample"].to_numpy().astype(object)
    study = study[["counts"]].assign_coords(sample=names, library=("sample", names))
    return study.assign_coords({LANE_COLUMN: ("sample", np.array(["x", "y"], object)[LANES])})


@pytest.fixture(scope="module")
def fit(study):
    return tsde.dynb(study, draws=0, ignore_columns="all")


def build_results(fit, *, factors=(), confounded_count=0, weights=1.0, shift=0.0, **settings):
    """Return the results of `fit` with these estimates in each tissue. Arrays are by sample."""
    results = AnalysisResults.from_tree(fit)
    record = msgspec.structs.replace(
        results.record, settings={**results.record.settings, **settings}
    )
    results = replace(results, record=record)
    for name, tissue in results.tissues.items():
        sample_indices = tissue.design.sample_indices % LIBRARY_COUNT
        dataset = tissue.dataset.assign(
            library_weight=("library", np.broadcast_to(weights, LIBRARY_COUNT)[sample_indices]),
            composition_shift=("library", np.full(LIBRARY_COUNT, shift)),
        ).assign_attrs(confounded_factors=confounded_count)
        scores = np.transpose(factors)[sample_indices] if factors else None
        results.tissues[name] = replace(tissue, dataset=dataset)
        vars(results.tissues[name])["design"] = replace(tissue.design, hidden_factors=scores)
    return results


def test_no_adjustment_line_names_only_enabled_adjustments(fit):
    assert describe_noise(build_results(fit)) == [NO_ADJUSTMENT_LINE]
    results = build_results(fit, library_weights="none", normalize="none")
    assert describe_noise(results) == ["No evidence of hidden factors."]


def test_factors_are_listed_with_correlated_columns_and_confounding(fit):
    results = build_results(fit, factors=[LANE_FACTOR, UNRELATED_FACTOR], confounded_count=1)
    lines = describe_noise(results)
    assert lines[:3] == [
        "Adjusted for 2 hidden factors.",
        f"  Factor 1 correlates with {LANE_COLUMN!r} (R2 1.00).",
        "  No column correlates with the rest.",
    ]
    assert lines[3].startswith("  Factor 2 cannot be told from a broad response")
    assert "--factors 0" in lines[3]


def test_lowest_weights_are_listed_by_name(study, fit):
    weights = np.ones(LIBRARY_COUNT)
    weights[[0, 7, 14, 21]] = 0.5, 0.1, 0.3, 0.2
    names = study["sample"].to_numpy().tolist()
    assert describe_noise(build_results(fit, weights=weights)) == [
        f"Low weights for 4 of 24 libraries: {names[7]!r} (0.1), {names[21]!r} (0.2), "
        f"{names[14]!r} (0.3) and 1 more."
    ]


@pytest.mark.parametrize(("column", "value"), [("condition", "treated"), ("time", 12)])
def test_noisy_condition_or_time_is_listed_as_a_group(study, fit, column, value):
    weights = np.where(study[column] == value, 0.4, 1)
    (line,) = describe_noise(build_results(fit, weights=weights))
    assert line.endswith(f"libraries: {column} {value!r} (median 0.4).")


def test_composition_line_has_the_largest_change(fit):
    (line,) = describe_noise(build_results(fit, shift=-np.log(1.15)))
    assert "by up to 15%" in line


def test_unattainable_factor_count_is_reported(study):
    lines = describe_noise(AnalysisResults.from_tree(tsde.dynb(study, draws=0, factors=20)))
    assert lines[-1].startswith("--factors 20 was requested, but the samples allow at most")


def test_too_many_libraries_are_reported(fit, monkeypatch):
    monkeypatch.setattr(noise, "MAX_LIBRARY_COUNT", 10)
    (line,) = describe_noise(build_results(fit))
    assert line.endswith("were estimated: there are more than 10 libraries.")


def test_too_few_genes_are_logged_by_the_api(study, caplog):
    with caplog.at_level(logging.INFO, "tsde"):
        tsde.dynb(study.isel(gene=slice(60)), draws=0)
    (record,) = [record for record in caplog.records if record.name == noise.__name__]
    assert record.levelno == logging.INFO
    assert "well-expressed genes" in record.message


def test_commands_print_the_lines_once(input_files, tmp_path):
    output = run_command("dynb", *input_files, "--draws", 0, "--out", tmp_path / "run")
    lines = describe_noise(open_results(tmp_path / "run"))
    assert output.count(lines[0]) == 1
    assert lines[0] in run_command("results", tmp_path / "run")


def test_analysis_without_estimates_has_no_lines(study):
    assert describe_noise(AnalysisResults.from_tree(tsde.jtk(study))) == []


def test_screen_has_a_bounded_number_of_lines(study):
    screen = build_screen({f"t{index}": study for index in range(5)})
    results = build_results(
        tsde.dynb(screen, draws=0, ignore_columns="all"),
        factors=[LANE_FACTOR],
        confounded_count=1,
        weights=np.r_[0.2, np.ones(LIBRARY_COUNT - 1)],
        shift=0.1,
    )
    lines = describe_noise(results)
    assert len(lines) == 5
    assert lines[0].endswith("in 5 of 5 tissues: 't0' (1), 't1' (1), 't2' (1) and 2 more.")
    assert lines[1] == f"  They correlate with {LANE_COLUMN!r} (5 tissues)."


def test_report_shows_estimates_and_escapes_sample_names(fit):
    weights = np.r_[0.123, np.ones(LIBRARY_COUNT - 1)]
    results = build_results(
        fit, factors=[LANE_FACTOR], confounded_count=1, weights=weights, shift=0.1
    )
    html = render_page([results], None)
    assert "<i>control" not in html
    for expected in (
        "lane (1.00)",
        "libraries: &#39;&lt;i&gt;control",
        ">0.123</td>",
        ">factor 1</th>",
        "weight and factor scores",
        "these data cannot decide",
        'href="#noise"',
        "The model adjusted for 1 hidden factor,",
        "Weights were lowered for 1 of 24 libraries,",
        "corrected for composition, by up to 11%",
    ):
        assert expected in html


def test_correlations_support_numbers_labels_and_missing_values():
    rng = np.random.default_rng(0)
    lanes = np.arange(30) % 3
    scores = (lanes == 1) + rng.normal(0, 0.1, 30)
    rin = np.where(np.arange(30) < 4, "NA", (8 - scores).astype(str))
    sheet = {
        "rin": rin,
        "lane": lanes.astype(str),
        "barcode": np.char.add("b", np.arange(30).astype(str)),
        "litter": np.char.add("l", (np.arange(30) // 2).astype(str)),
        "constant": np.full(30, "1"),
        "empty": np.full(30, ""),
    }
    correlations = find_correlations(scores, encode_columns(sheet), np.arange(30))
    assert [correlation.column for correlation in correlations] == ["rin", "lane"]


def test_associations_match_scipy():
    rng = np.random.default_rng(1)
    codes = np.arange(24) % 4
    scores = 0.4 * codes + rng.normal(size=24)
    expected = stats.f_oneway(*(scores[codes == code] for code in range(4))).pvalue
    assert compute_categorical_association(scores, codes).pvalue == pytest.approx(expected, rel=0.1)
    regression = stats.linregress(codes, scores)
    association = compute_linear_association(scores, codes.astype(float))
    assert association.adjusted_r2 == pytest.approx(1 - (1 - regression.rvalue**2) * 23 / 22)
    assert association.pvalue == pytest.approx(regression.pvalue, rel=0.15)
