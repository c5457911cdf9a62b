"""Tables of curves and fold changes, read from stores."""

import io
import shutil

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import tsde
from tests.support.commands import run_command
from tests.support.responses import simulate_stimulus_study
from tests.support.special_names import SPECIAL_CONDITION


def test_bands_and_probabilities_at_sampled_times_match_the_draws(special_names_directory):
    tree = xr.open_datatree(special_names_directory / "study.zarr", engine="zarr")
    gene_ids = tree["gene"].to_numpy()[[290, 3, 140, 3]]  # three chunks, unsorted, one repeated
    draws = tree["dynb/posterior/log2_mean"].sel(gene=gene_ids).stack(pooled=["chain", "draw"])
    draws = draws.transpose("gene", "condition", "time", "pooled").to_numpy()
    log2fc_draws = draws[:, 1] - draws[:, 0]
    curves = tsde.curves(tree, gene_ids)
    fold_changes = tsde.fold_changes(special_names_directory, gene_ids, fold_change=1.5)

    assert list(curves["gene"]) == list(gene_ids.repeat(8))
    assert set(fold_changes["condition"]) == {SPECIAL_CONDITION}
    for table, name, values in (curves, "log2_mean", draws), (fold_changes, "log2fc", log2fc_draws):
        assert table[name].to_numpy() == pytest.approx(values.mean(axis=-1).ravel(), abs=1e-4)
        draws_by_row = values.reshape(len(table), -1)
        fraction_below = (draws_by_row < table[[f"{name}_low"]].to_numpy()).mean(axis=1)
        fraction_above = (draws_by_row > table[[f"{name}_high"]].to_numpy()).mean(axis=1)
        assert np.r_[fraction_below, fraction_above] == pytest.approx(0.02, abs=0.011)
    ratio_draws = 2**log2fc_draws
    for name, draw_mask in ("p_up", ratio_draws > 1.5), ("p_down", ratio_draws < 1 / 1.5):
        assert fold_changes[name].to_numpy() == pytest.approx(draw_mask.mean(axis=-1).ravel())


def test_fold_change_is_the_difference_of_the_curves_at_any_time(special_names_directory):
    log2_mean = tsde.curves(special_names_directory, "Sym7", [1.5, 20])["log2_mean"].to_numpy()
    log2fc = tsde.fold_changes(special_names_directory, "Sym7", [1.5, 20])["log2fc"].to_numpy()
    assert log2fc == pytest.approx(log2_mean[2:] - log2_mean[:2], abs=1e-4)
    log2fc_by_gene = tsde.fold_changes(special_names_directory, times=20)["log2fc"]
    assert log2fc_by_gene[7] == pytest.approx(log2fc[1], abs=1e-5)


@pytest.mark.parametrize(
    ("gene_name", "times", "message"),
    [
        ("Sym7", [3, 25], "outside the experiment: '25'. Give numbers from 0 to 24"),
        ("Sym7", [float("nan")], "outside the experiment"),
        ("Sym7", ["noon"], "not plain numbers"),
        ("Sym7", [], "no times"),
        ("Smy123", 4, "nearest names: 'Sym123'"),
        ("qqqqqq", 4, "names such as 'Sym0'"),
        ("", 4, "no gene is named"),
        ("twin", 4, "names 2 genes. Give one of their ids: 'gene299', 'gene300'"),
    ],
)
def test_invalid_gene_or_time_raises_with_hint(special_names_directory, gene_name, times, message):
    with pytest.raises(tsde.InputError, match=message):
        tsde.curves(special_names_directory, gene_name, times)


def test_gene_lookup_by_id_or_symbol_is_case_insensitive(special_names_directory):
    curves = tsde.curves(special_names_directory, ["sYm7", "GENE008", "gene300"], 0)
    labels = curves.drop_duplicates("gene")[["gene", "symbol"]]
    assert labels.to_numpy().tolist() == [["gene008", "Sym7"], ["gene300", "Twin"]]


@pytest.mark.parametrize(("is_shared", "curve_count"), [(False, 1), (True, 2)])
def test_shared_baseline_extends_every_curve_to_time_zero(small_study, is_shared, curve_count):
    sample_mask = (small_study["time"] > 0) | (small_study["condition"] == "control")
    study = small_study.isel(gene=slice(64), sample=sample_mask)
    curves = tsde.curves(tsde.dynb(study, shared_baseline=is_shared, draws=10), "gene001", 0)
    assert curves["log2_mean"].count() == curve_count


def test_no_estimate_lies_outside_the_sampled_range_of_its_condition():
    simulation = simulate_stimulus_study(
        (0, 2, 4, 6, 8), other_times=(3, 5, 7, 9), genes=128, differing=0.3
    )
    fit = tsde.dynb(simulation.study, draws=40)
    has_estimate = tsde.curves(fit, "g0", [1, 5, 8.5])["log2_mean"].notna()
    assert list(has_estimate) == [True, True, False, False, True, True]
    hits = tsde.hits(fit)
    assert (hits["onset_low"].min(), hits["peak_high"].max()) == (3, 8)


def test_tissues_have_separate_times_and_clusters(screen_fit):
    fold_changes = tsde.fold_changes(screen_fit, "gene001", [0, 2]).set_index(["tissue", "time"])
    assert list(fold_changes.index[fold_changes["log2fc"].isna()]) == [("$x$ <b>", 0)]
    hits = tsde.hits(screen_fit)
    assert (hits.groupby("tissue")["cluster"].min() == [1, 1]).all()
    assert {"liver_hits", "liver_cluster_1", "liver_treated_up"} <= set(tsde.gene_sets(hits))
    with pytest.raises(tsde.InputError, match=r"'lung' is not a tested tissue\. Choose 'liver'"):
        tsde.curves(screen_fit, tissue="lung")


def test_fit_without_draws_has_fold_changes_and_directions(fit_without_draws, caplog):
    top_row = tsde.results(fit_without_draws).iloc[0]
    fold_changes = tsde.fold_changes(fit_without_draws, top_row["gene"], top_row["max_log2fc_time"])
    for suffix in "", "_low", "_high":
        expected = top_row[f"max_log2fc{suffix}"]
        assert fold_changes[f"log2fc{suffix}"].iloc[0] == pytest.approx(expected, abs=0.01)
    assert set(tsde.hits(fit_without_draws)).issuperset({"direction", "cluster"})
    assert "no label, onset, peak or lag" in caplog.text
    with pytest.raises(tsde.InputError, match="without `--draws 0`"):
        tsde.curves(fit_without_draws, top_row["gene"])


def test_untested_gene_has_no_curve(small_study):
    study = small_study.isel(gene=slice(64)).copy(deep=True)
    study["counts"][5] = 0
    fit = tsde.dynb(study, draws=10)
    is_missing = tsde.curves(fit, ["gene006", "gene007"], 4)["log2_mean"].isna()
    assert list(is_missing) == [True, True, False, False]
    assert "Not tested: all zero" in tsde.plot_gene(fit, "gene006").axes[0].get_title("left")


def test_missing_chunk_of_draws_raises_only_for_its_genes(special_names_directory, tmp_path):
    directory = shutil.copytree(special_names_directory, tmp_path / "run")
    (directory / "study.zarr/dynb/posterior/log2_mean/c/0/0/0/0/1").unlink()
    with pytest.raises(tsde.StoreError, match="damaged"):
        tsde.curves(directory, "gene200")
    assert tsde.curves(directory, "gene008")["log2_mean"].notna().all()


def test_curves_command_prints_a_table(special_names_directory):
    output = run_command("curves", special_names_directory, "=1+1", "--times", "2,20")
    table = pd.read_csv(io.StringIO(output), sep="\t")
    assert set(table["gene"]) == {"'=1+1"}
    assert table["log2_mean"].notna().all()
    assert list(table["p_up"].notna()) == [False, False, True, True]
