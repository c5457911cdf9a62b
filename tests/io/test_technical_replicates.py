"""Lanes of one library are summed, and biological replicates are not."""

import numpy as np
import pytest

import tsde
from tests.support.column_studies import build_sheet, sample_counts, simulate_counts, simulate_means
from tsde import InputError


@pytest.fixture(scope="module")
def lane_study():
    """Counts of 24 libraries on two lanes each, and a sheet with library and lane columns."""
    libraries = build_sheet(replicate=(1, 2, 3))
    sheet = libraries.loc[libraries.index.repeat(2)].reset_index(drop=True)
    sheet = sheet.assign(library=sheet["sample"], lane=["1", "2"] * len(libraries))
    sheet["sample"] = [f"run{index:02}" for index in range(len(sheet))]
    means = simulate_means(libraries).repeat(2, axis=1) * np.resize([0.7, 0.3], len(sheet))
    return sample_counts(means, sheet), sheet


@pytest.mark.parametrize(
    "dropped_columns",
    [[], ["lane"], ["library"], ["library", "replicate"], ["library", "replicate", "lane"]],
)
def test_lanes_are_summed(lane_study, dropped_columns, caplog):
    counts, sheet = lane_study
    study = tsde.read(counts, sheet.drop(columns=dropped_columns))
    assert (study["counts"] == counts.to_numpy().reshape(-1, 24, 2).sum(axis=2)).all()
    assert "48 samples are summed to 24 libraries" in caplog.text


def test_lanes_of_few_genes_are_summed_by_their_names(lane_study):
    counts, sheet = lane_study
    names = (sheet["library"] + "_L00" + sheet["lane"]).tolist()
    study = tsde.read(
        counts.head(12).set_axis(names, axis="columns"),
        sheet[["condition", "time"]].assign(sample=names),
    )
    assert study["sample"].to_numpy().tolist() == sheet["library"].unique().tolist()


def test_lanes_with_distinct_replicate_labels_log_warning(lane_study, caplog):
    counts, sheet = lane_study
    numbered_sheet = sheet[["sample", "condition", "time"]].assign(replicate=sheet.index % 6)
    assert tsde.read(counts, numbered_sheet).sizes["sample"] == 48
    assert "48 samples, such as 'run00', 'run01', differ from a replicate by Poisson" in caplog.text


def test_library_option_selects_or_disables_the_sum(lane_study):
    counts, sheet = lane_study
    assert tsde.read(counts, sheet, columns={"library": ""}).sizes["sample"] == 48
    renamed_sheet = sheet.rename(columns={"library": "tube"})
    assert (
        tsde.read(counts.head(3), renamed_sheet, columns={"library": "tube"}).sizes["sample"] == 24
    )
    with pytest.raises(InputError, match="differ in their"):
        tsde.read(counts, renamed_sheet, columns={"library": "lane"})


def test_library_exposure_is_sum_of_lane_exposures(lane_study):
    counts, sheet = lane_study
    rng = np.random.default_rng(0)
    lengths = counts * 0 + rng.uniform(500, 2000, counts.shape)
    sheet = sheet.assign(size_factor=rng.uniform(0.5, 2, len(sheet)))
    unsummed_study, summed_study = (
        tsde.read(counts, sheet, lengths=lengths, columns=columns)
        for columns in ({"library": ""}, {})
    )
    exposure = (np.exp(unsummed_study["offset"]) * unsummed_study["size_factor"]).to_numpy()
    np.testing.assert_allclose(
        np.exp(summed_study["offset"]) * summed_study["size_factor"],
        exposure.reshape(-1, 24, 2).sum(axis=2),
        rtol=1e-5,
    )


@pytest.mark.parametrize("depth", [0.08, 1, 20])
def test_biological_replicates_are_not_summed(depth, caplog):
    sheet = build_sheet(line=("A", "B"), lane=("L001", "L002"))
    sheet["library"] = sheet["condition"] + sheet["time"].astype(str)
    counts = sample_counts(depth * simulate_means(sheet, [(sheet["line"], 0.7)]), sheet)
    assert tsde.read(counts, sheet).sizes["sample"] == len(sheet)
    assert "Poisson" not in caplog.text


def test_independent_runs_with_one_irregular_name_are_not_summed():
    sheet = build_sheet(run=("run1", "run2", "run3"))
    sheet["sample"] = sheet["condition"] + sheet["time"].astype(str) + "_" + sheet["run"]
    sheet.loc[2, "sample"] += "_redo"
    assert tsde.read(simulate_counts(sheet), sheet).sizes["sample"] == 24


def test_slightly_overdispersed_lanes_are_summed(lane_study):
    counts, sheet = lane_study
    noisy_counts = (counts * np.random.default_rng(1).lognormal(0, 0.045, counts.shape)).round()
    assert (
        tsde.read(noisy_counts, sheet.drop(columns=["library", "replicate"])).sizes["sample"] == 24
    )


def test_rows_for_each_lane_of_one_column_are_merged():
    sheet = build_sheet(replicate=(1, 2))
    counts = simulate_counts(sheet).assign(unlisted=5)
    lane_sheet = sheet.loc[sheet.index.repeat(2)].reset_index(drop=True)
    study = tsde.read(counts, lane_sheet.assign(fastq_1=lane_sheet.index.astype(str) + ".fq.gz"))
    assert study.drop_vars("fastq_1").identical(tsde.read(counts, sheet))


def test_repeated_row_with_unlisted_column_is_rejected():
    sheet = build_sheet(number=(1, 2)).drop(columns="number")
    with pytest.raises(InputError, match=r"row 2: .*'S00' is already on row 1.*'S01'"):
        tsde.read(simulate_counts(sheet), sheet.replace({"sample": {"S01": "S00"}}))
