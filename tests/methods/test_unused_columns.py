"""Role inference: a sheet column without a role gets one, raises, or is listed as unused."""

import logging
import re

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from pandas.testing import assert_frame_equal

import tsde
from tests.support.column_studies import (
    build_sheet,
    count_calls,
    fit_dynb_table,
    plan_design,
    simulate_counts,
)
from tsde import InputError
from tsde.cli.main import main
from tsde.stats.association import ResidualModel


@pytest.fixture(scope="module")
def donor_study():
    """Counts with strong effects of six donors, three in each condition."""
    sheet = build_sheet(number=(1, 2, 3))
    sheet["donor"] = sheet["condition"].str[0] + sheet.pop("number").astype(str)
    return simulate_counts(sheet, [(sheet["donor"], 0.5)]), sheet


@pytest.fixture(scope="module")
def batch_study():
    """Counts with strong effects of a batch that is more common in one condition."""
    sheet = build_sheet(replicate=(1, 2, 3))
    is_second = (sheet["replicate"] + sheet["time"] // 6) % 3 == 0
    sheet["batch"] = np.where(is_second ^ (sheet["condition"] == "treated"), "2", "1")
    return simulate_counts(sheet, [(sheet["batch"], 0.6)]), sheet


@pytest.fixture(scope="module")
def factorial_study():
    sheet = build_sheet(("WT", "KO"), line=("A", "B"), replicate=(1, 2, 3))
    counts = simulate_counts(sheet, [(sheet["line"], 0.3)])
    return counts, sheet.rename(columns={"condition": "genotype"})


@pytest.mark.parametrize("header", ["rep", "donor", "cell_line", "kidney_id", "x"])
def test_subject_column_is_used_under_any_header(donor_study, header, caplog):
    counts, sheet = donor_study
    expected = fit_dynb_table(tsde.read(counts, sheet.rename(columns={"donor": "subject"})))
    with caplog.at_level(logging.INFO, "tsde"):
        table = fit_dynb_table(tsde.read(counts, sheet.rename(columns={"donor": header})))
    assert_frame_equal(table, expected)
    assert f"The column {header!r} is used as the" in caplog.text
    true_count, false_count = count_calls(table)
    assert true_count >= 55
    unadjusted_table = fit_dynb_table(tsde.read(counts, sheet.drop(columns="donor")))
    assert 5 * false_count < count_calls(unadjusted_table)[1]


def test_subject_column_outranks_arbitrary_replicate_numbers(donor_study):
    counts, sheet = donor_study
    noise = pd.Series(np.random.default_rng(0).random(len(sheet)))
    numbers = noise.groupby([sheet["condition"], sheet["time"]]).rank().astype(int)
    study = tsde.read(counts, sheet.rename(columns={"donor": "x"}).assign(replicate=numbers))
    assert plan_design(study).roles == {"x": "subject"}


@pytest.mark.parametrize("header", ["seq_batch", "lane", "x"])
def test_batch_column_is_adjusted_for_under_any_header(batch_study, header):
    counts, sheet = batch_study
    table = fit_dynb_table(tsde.read(counts, sheet.rename(columns={"batch": header})))
    assert_frame_equal(table, fit_dynb_table(tsde.read(counts, sheet)))
    assert count_calls(table)[1] <= 6


def test_numeric_column_is_a_slope_unless_confounded_with_the_condition():
    sheet = build_sheet(replicate=(1, 2, 3))
    values = pd.Series(np.random.default_rng(1).normal(8, 1, len(sheet)).round(2))
    counts = simulate_counts(sheet, [(values, 0.2)])
    text_values = (
        values.astype(str)
        .mask(values.index == 3, "not collected")
        .replace({str(values[5]): ">9.5"})
    )
    planned = plan_design(tsde.read(counts, sheet.assign(x=text_values)))
    assert planned.roles == {"x": "slope"}
    assert planned.design.covariates.shape[1] == 1
    assert "missing values" in planned.notes[0]

    study = tsde.read(counts, sheet.assign(weight=values + 3 * (sheet["condition"] == "treated")))
    with pytest.raises(InputError, match="--covariate weight"):
        plan_design(study)
    assert plan_design(study, covariates="weight").design.covariate_names == ("weight",)


@pytest.mark.parametrize("analysis", ["dynb", "jtk"])
def test_second_factor_raises_and_suggested_options_succeed(factorial_study, analysis, tmp_path):
    paths = [str(tmp_path / name) for name in ("counts.csv", "samples.csv")]
    counts, sheet = factorial_study
    counts.head(200).to_csv(paths[0])
    sheet.to_csv(paths[1], index=False)
    command = [analysis, *paths, *(["--draws", "0"] if analysis == "dynb" else [])]
    failed_run = CliRunner().invoke(main, [*command, "--out", str(tmp_path / "run")])
    assert failed_run.exit_code == 1
    assert not (tmp_path / "run").exists()
    options = re.findall(r"^  (--\S+) (\S+)", failed_run.output, re.MULTILINE)
    expected = ["tissue=line", "condition=genotype+line", "batch=line", "line"]
    if analysis == "jtk":
        expected.remove("batch=line")
    assert [value for _, value in options] == expected
    for index, option in enumerate(options):
        result = CliRunner().invoke(main, [*command, *option, "--out", f"{tmp_path}/run{index}"])
        assert result.exit_code == 0, result.output


def test_factor_with_only_an_interaction_raises():
    sheet = build_sheet(line=("A", "B"), replicate=(1, 2, 3))
    is_reversed = (sheet["line"] == "A") == (sheet["condition"] == "treated")
    with pytest.raises(InputError, match="'line'"):
        plan_design(tsde.read(simulate_counts(sheet, is_affected=is_reversed), sheet))


def test_factor_that_is_constant_within_subjects_raises():
    sheet = build_sheet(line=("A", "B"), number=(1, 2, 3))
    sheet["subject"] = sheet["condition"] + sheet["line"] + sheet.pop("number").astype(str)
    donor_effect = sheet["subject"], 0.2
    assert plan_design(tsde.read(simulate_counts(sheet, [donor_effect]), sheet)).roles == {}
    counts = simulate_counts(sheet, [donor_effect, (sheet["line"], 0.4)])
    with pytest.raises(InputError, match=r"condition=condition\+line"):
        plan_design(tsde.read(counts, sheet))


@pytest.mark.parametrize("subject_header", ["subject", "donor", None])
def test_cell_types_are_not_inferred_as_replicates(subject_header):
    sheet = build_sheet(number=(1, 2, 3), cell_type=("B", "T", "monocyte"))
    subject = sheet["condition"] + sheet.pop("number").astype(str)
    counts = simulate_counts(sheet, [(sheet["cell_type"], 0.7), (subject, 0.2)])
    if subject_header:
        sheet[subject_header] = subject
    with pytest.raises(InputError, match="--column tissue=cell_type"):
        plan_design(tsde.read(counts, sheet))


def test_ambiguous_column_fails_a_screen_instead_of_skipping_the_tissue():
    sheet = build_sheet(tissue=("liver", "lung"), line=("A", "B"), replicate=(1, 2))
    effect = sheet["line"].where(sheet["tissue"] == "lung", "A"), 0.4
    with pytest.raises(InputError, match=r"(?s)in the tissue 'lung'.*tissue=tissue\+line"):
        plan_design(tsde.read(simulate_counts(sheet, [effect]), sheet))


def test_clones_nested_in_conditions_raise():
    sheet = build_sheet(number=(1, 2), well=(1, 2, 3)).drop(columns="well")
    sheet["clone"] = sheet["condition"] + sheet.pop("number").astype(str)
    with pytest.raises(InputError, match="--column subject=clone"):
        plan_design(tsde.read(simulate_counts(sheet, [(sheet["clone"], 0.4)]), sheet))


def test_numbered_cages_are_labels_and_not_a_slope():
    sheet = build_sheet(number=range(8), mouse=(1, 2)).drop(columns="mouse")
    sheet["cage"] = 2 * sheet.pop("number") + (sheet["condition"] == "treated")
    with pytest.raises(InputError, match="--column subject=cage"):
        plan_design(tsde.read(simulate_counts(sheet, [(sheet["cage"], 0.4)]), sheet))


def test_partly_confounded_preparation_date_raises_only_if_it_has_an_effect():
    sheet = build_sheet(replicate=(1, 2, 3))
    is_late = (sheet["condition"] == "treated") & (sheet["time"] > 6)
    sheet["prep_date"] = np.where(is_late, "May", "April")
    assert plan_design(tsde.read(simulate_counts(sheet), sheet)).roles == {}
    with pytest.raises(InputError, match="--column batch=prep_date"):
        plan_design(tsde.read(simulate_counts(sheet, [(sheet["prep_date"], 0.4)]), sheet))


@pytest.mark.parametrize("header", ["population", "body_site", "treatment_protocol"])
def test_unreplicated_factor_is_recognized_by_its_header(header):
    sheet = build_sheet(**{header: ("x", "y", "z")})
    with pytest.raises(InputError, match=f"--column tissue={header}"):
        plan_design(tsde.read(simulate_counts(sheet, [(sheet[header], 0.5)]), sheet))


def test_batch_that_is_confounded_with_the_condition_raises():
    sheet = build_sheet(replicate=(1, 2, 3))
    study = tsde.read(simulate_counts(sheet), sheet.assign(seq_batch=sheet["condition"].str[0]))
    with pytest.raises(InputError, match=r"(?s)confounded.*--ignore-column seq_batch"):
        plan_design(study)


def test_columns_without_effect_are_listed_and_do_not_change_results(caplog):
    sheet = build_sheet(replicate=(1, 2, 3, 4))
    counts = simulate_counts(sheet)
    rng = np.random.default_rng(2)
    annotated_sheet = sheet.assign(
        operator=rng.choice(["A", "B"], len(sheet)),
        side=np.where(sheet["replicate"] % 2, "left", "right"),
        yield_ng=rng.normal(50, 9, len(sheet)),
        organism="mouse",
        accession=sheet["sample"] + "_1",
        row_number=range(len(sheet)),
    )
    with caplog.at_level(logging.INFO, "tsde"):
        fit = tsde.dynb(tsde.read(counts, annotated_sheet), draws=0)
    expected = tsde.results(tsde.dynb(tsde.read(counts, sheet), draws=0))
    assert_frame_equal(tsde.results(fit), expected)
    for text in caplog.text, tsde.report_html(fit):
        line = re.search("Unused columns: .*", text)[0]
        assert [
            name for name in annotated_sheet.columns.drop(sheet.columns) if name not in line
        ] == []


@pytest.mark.parametrize(
    ("columns", "options"),
    [({"subject": ""}, {}), ({}, {"ignore_columns": "Donor"}), ({}, {"ignore_columns": "all"})],
)
def test_options_disable_role_inference(donor_study, columns, options):
    planned = plan_design(tsde.read(*donor_study, columns=columns), **options)
    assert planned.roles == {}
    assert planned.design.series_indices.max() == -1


def test_jtk_lists_paired_donors_as_unused():
    sheet = build_sheet(x=("a", "b", "c"))
    planned = plan_design(tsde.read(simulate_counts(sheet, [(sheet["x"], 0.4)]), sheet), "jtk")
    assert planned.roles == {}
    assert planned.notes[0].startswith("Unused columns: x (looks like the subject")


def test_unknown_ignored_column_is_rejected(donor_study):
    with pytest.raises(InputError, match=r"not 'time'. The sheet has 'donor'"):
        plan_design(tsde.read(*donor_study), ignore_columns="time")


def test_inferred_roles_are_stored_and_resumed(donor_study, tmp_path):
    study = tsde.read(*donor_study)
    expected = fit_dynb_table(study, out=tmp_path)
    assert_frame_equal(fit_dynb_table(tmp_path), expected)
    assert "Random effects, by subject: 6 series" in tsde.report_html(tmp_path)
    with pytest.raises(tsde.StoreError, match="column_roles"):
        fit_dynb_table(tmp_path, ignore_columns="donor")


def test_replicate_labels_that_number_the_cells_are_ignored():
    sheet = build_sheet(number=(1, 2, 3)).drop(columns="number")
    counts = simulate_counts(sheet)
    numbered_sheet = sheet.assign(replicate=sheet.groupby(["time", "condition"]).ngroup())
    assert_frame_equal(
        fit_dynb_table(tsde.read(counts, numbered_sheet)), fit_dynb_table(tsde.read(counts, sheet))
    )


def test_z_score_matches_a_simulated_null_with_correlated_genes():
    rng = np.random.default_rng(3)
    values = rng.normal(size=(300, 20)) + rng.normal(size=(300, 2)) @ rng.normal(size=(2, 20))
    base = rng.normal(size=(20, 4))
    model = ResidualModel(values, base)
    z_scores = [model.test_terms(rng.normal(size=(20, 3))).z_score for _ in range(3000)]
    assert (np.mean(z_scores), np.std(z_scores)) == pytest.approx((0, 1), abs=0.06)

    terms = rng.normal(size=(20, 3))
    reduced_mean_square = np.linalg.lstsq(base, values.T)[1] / (20 - 4)
    full_mean_square = np.linalg.lstsq(np.hstack([base, terms]), values.T)[1] / (20 - 4 - 3)
    expected = np.mean(1 - full_mean_square / reduced_mean_square)
    assert model.test_terms(terms).explained_fraction == pytest.approx(expected)
