"""Multi-tissue screens: one analysis per tissue, and FDR control across tissues."""

import shutil

import numpy as np
import pytest
import xarray as xr
from distributed import Client
from hypothesis import given
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal
from scipy.stats import false_discovery_control

import tsde
from tests.support.metrics import build_screen
from tsde import InputError, StoreError
from tsde.io.study import extract_input_tables
from tsde.stats.fdr import adjust_benjamini_bogomolov, adjust_benjamini_hochberg, combine_simes


@pytest.fixture(scope="module")
def study_by_tissue():
    def simulate_tissue(times, seed):
        return tsde.simulate(model="jtk", genes=200, times=times, differing=0.4, seed=seed)

    return {
        "liver": simulate_tissue(range(12), 1),
        "../gene": simulate_tissue(range(0, 20, 2), 2),
        "time": simulate_tissue(range(14), 3),
    }


@pytest.fixture(scope="module")
def screen(study_by_tissue):
    return build_screen(study_by_tissue)


@pytest.fixture(scope="module")
def run_directory(screen, tmp_path_factory):
    """The output directory of a completed JTK run on `screen`."""
    directory = tmp_path_factory.mktemp("screen")
    tsde.jtk(screen, out=directory, chunk_size=64)
    return directory


def select_tissue_rows(table, tissue):
    return table[table["tissue"] == tissue].set_index("gene").sort_index()


def test_jtk_tissue_results_equal_separate_runs(study_by_tissue, run_directory):
    table = tsde.results(run_directory)
    assert len(table) == 3 * 200
    for tissue, study in study_by_tissue.items():
        expected = tsde.results(tsde.jtk(study)).set_index("gene").sort_index()
        tissue_rows = select_tissue_rows(table, tissue).assign(
            qvalue=lambda rows: rows["tissue_qvalue"]
        )
        columns = expected.columns.drop("significant")
        assert_frame_equal(tissue_rows[columns], expected[columns])


def test_dynb_tissue_results_equal_separate_runs(small_study):
    second_study = tsde.simulate(genes=300, times=(0, 1, 2), replicates=2, seed=5)
    fit = tsde.dynb(build_screen({"a": small_study, "b": second_study}), draws=20)
    table = tsde.results(fit)
    assert fit["tissue_b/posterior"].sizes["time"] == 3
    for tissue, study in {"a": small_study, "b": second_study}.items():
        expected = tsde.results(tsde.dynb(study, draws=20)).set_index("gene").sort_index()
        tissue_rows = select_tissue_rows(table, tissue).assign(
            qvalue=lambda rows: rows["tissue_qvalue"]
        )
        columns = expected.columns.drop(["significant", "outlier"])
        assert_frame_equal(tissue_rows[columns], expected[columns])
    called_rows = table[table["qvalue"] <= 0.05]
    assert called_rows["lfdr"].mean() == pytest.approx(called_rows["qvalue"].max())
    assert tsde.tissue_summary(table)["hits"].sum() == table["significant"].sum() > 10


def test_results_are_independent_of_sample_order(screen, run_directory, tmp_path):
    shuffled = screen.isel(sample=np.random.default_rng(0).permutation(screen.sizes["sample"]))
    table = tsde.results(tsde.jtk(shuffled, out=tmp_path))
    for tissue in "liver", "time":
        assert_frame_equal(
            select_tissue_rows(table, tissue),
            select_tissue_rows(tsde.results(run_directory), tissue),
        )
    stored_counts = xr.open_datatree(tmp_path / "study.zarr", engine="zarr")["counts"]
    assert (
        stored_counts.sel(sample=screen["sample"]).to_numpy() == screen["counts"].to_numpy()
    ).all()
    assert_frame_equal(tsde.results(tsde.jtk(tmp_path)), table)


def test_xarray_reads_screen_store_and_tissue_names_are_escaped(run_directory):
    tree = xr.open_datatree(run_directory / "study.zarr", engine="zarr")
    assert tree["jtk"].attrs["tissues"] == ["liver", "../gene", "time"]
    assert tree["jtk/tissue_liver/tau"].dims == ("contrast", "gene")
    assert len(tree["jtk"].children) == 3
    assert_frame_equal(tsde.results(tree), tsde.results(run_directory))


def test_tissue_without_reference_is_skipped_and_logged(screen, study_by_tissue, caplog):
    incomplete_screen = screen.isel(
        sample=(screen["tissue"] != "liver") | (screen["condition"] == "treated")
    )
    table = tsde.results(tsde.jtk(incomplete_screen))
    assert "'liver' is skipped: it has no samples of 'control'" in caplog.text
    remaining_screen = build_screen(
        {name: study for name, study in study_by_tissue.items() if name != "liver"}
    )
    assert_frame_equal(table, tsde.results(tsde.jtk(remaining_screen)))
    summary = tsde.tissue_summary(table).set_index("tissue")
    assert "'control'" in summary.loc["liver", "skipped"]
    assert summary["tested"].to_dict() == {"../gene": 200, "time": 200, "liver": 0}


def test_tissue_skips_only_comparisons_without_samples(screen, caplog):
    caplog.set_level("INFO", "tsde")
    sample_mask = (screen["tissue"] == "time") & (screen["condition"] == "treated")
    conditions = screen["condition"].where(~sample_mask, "x")
    table = tsde.results(tsde.jtk(screen.assign_coords(condition=conditions)))
    assert "x: no samples, so that comparison is skipped" in caplog.text
    assert select_tissue_rows(table, "liver")["pvalue_x"].isna().all()
    assert select_tissue_rows(table, "time")["pvalue_x"].equals(
        select_tissue_rows(table, "time")["pvalue"]
    )


def test_screen_without_testable_tissue_raises(screen, tmp_path):
    with pytest.raises(InputError, match=r"no tissue can be tested.*no samples of"):
        tsde.jtk(screen.assign_coords(tissue=screen["condition"]), out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("deleted_path", "expected_message"),
    [("", "1 of 3 tissues are not started"), ("status/c/1", "536 of 600 genes in all tissues")],
)
def test_incomplete_screen_raises_on_read_and_resumes(
    run_directory, tmp_path, deleted_path, expected_message
):
    run_copy = shutil.copytree(run_directory, tmp_path / "run")
    path = run_copy / "study.zarr/jtk/tissue_liver" / deleted_path
    if deleted_path:
        path.unlink()
    else:
        shutil.rmtree(path)
    with pytest.raises(StoreError, match=expected_message):
        tsde.results(run_copy)
    with pytest.raises(StoreError, match="seed 0, not 1"):
        tsde.jtk(run_copy, seed=1)
    assert_frame_equal(tsde.results(tsde.jtk(run_copy)), tsde.results(run_directory))


def test_dask_cluster_table_equals_local_table(screen, run_directory, tmp_path):
    loopback_options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with Client(n_workers=2, threads_per_worker=1, **loopback_options) as client:
        fit = tsde.jtk(screen, out=tmp_path)
        assert sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values()) >= 7
    assert_frame_equal(tsde.results(fit), tsde.results(run_directory), check_exact=True)


def test_tissue_summaries_match_results_table(run_directory):
    table = tsde.results(run_directory)
    hit_tissues = table[table["significant"]].groupby("gene")["tissue"].agg(sorted)
    wide_table = tsde.genes_by_tissue(table).set_index("gene")
    assert wide_table["hit_in"].dropna().to_dict() == hit_tissues.map(", ".join).to_dict()
    assert wide_table["pattern"].value_counts().to_dict() == {
        "none": 200 - len(hit_tissues),
        "specific": (hit_tissues.map(len) == 1).sum(),
        "shared": (hit_tissues.map(len) > 1).sum(),
    }
    assert (
        wide_table["liver"].sort_index().tolist()
        == select_tissue_rows(table, "liver")["qvalue"].tolist()
    )
    tissue_counts = hit_tissues[hit_tissues.map(lambda tissues: "liver" in tissues)].map(len)
    expected_counts = [
        200,  # tested
        len(tissue_counts),  # hits
        (tissue_counts == 1).sum(),  # specific to liver
        (tissue_counts > 1).sum(),  # shared
        (tissue_counts == 3).sum(),  # in all tissues
    ]
    assert (
        tsde.tissue_summary(table).set_index("tissue").loc["liver"].tolist()[:5] == expected_counts
    )
    assert min(expected_counts) > 0


def test_screen_fdp_is_below_five_percent(study_by_tissue, run_directory):
    calls = tsde.results(run_directory).query("significant")
    is_true_call = [
        bool(study_by_tissue[row.tissue]["differs"].sel(gene=row.gene))
        for row in calls.itertuples()
    ]
    assert len(is_true_call) > 120
    assert np.mean(is_true_call) > 0.95


@given(st.integers(0, 9999), st.integers(1, 6), st.sampled_from([0.01, 0.05, 0.3]))
def test_qvalues_match_benjamini_bogomolov_procedure(seed, tissue_count, level):
    rng = np.random.default_rng(seed)
    pvalues = rng.choice(rng.random(40) ** 5, (25, tissue_count))
    pvalues[rng.random(pvalues.shape) < 0.2] = np.nan
    families = {gene: row[~np.isnan(row)] for gene, row in enumerate(pvalues) if (row >= 0).any()}
    simes_pvalues = [
        min(np.sort(family) * len(family) / np.arange(1, len(family) + 1))
        for family in families.values()
    ]
    selected_genes = np.array(list(families))[false_discovery_control(simes_pvalues) <= level]
    expected_calls = np.zeros(pvalues.shape, bool)
    for gene in selected_genes:
        family_qvalue = false_discovery_control(families[gene])
        family_level = level * len(selected_genes) / len(families)
        expected_calls[gene, ~np.isnan(pvalues[gene])] = family_qvalue <= family_level
    qvalue = adjust_benjamini_bogomolov(pvalues, adjust_benjamini_hochberg(combine_simes(pvalues)))
    assert ((qvalue <= level) == expected_calls).all()
    assert (np.isnan(qvalue) == np.isnan(pvalues)).all()


def test_mouse_rat_organs_have_concordant_time_courses(read_public_study):
    table = tsde.results(tsde.jtk(read_public_study("mouse-rat-organs")))
    assert table.groupby("tissue")["times"].max().to_dict() == {
        "Brain": 5,
        "Kidney": 5,
        "Liver": 5,
        "Testis": 4,
    }
    # Myelin and protamine genes rise with age in both species.
    markers = [("ENSMUSG00000036634", "Brain"), ("ENSMUSG00000022501", "Testis")]
    assert (table.set_index(["gene", "tissue"]).loc[markers, "pvalue"] > 0.2).all()
    assert table["tau"].median() > 0.5
    assert len(tsde.genes_by_tissue(table)) == 16_298


@pytest.mark.parametrize(
    ("sample_pattern", "fill_value", "expected_reason"),
    [
        ("liver", 0, "every count is zero"),
        ("treated.*liver", np.nan, "'treated' is missing"),
        ("control_t0_r1 in liver", 0, "no reads at all"),
    ],
)
def test_tissue_with_unusable_counts_is_skipped(
    screen, sample_pattern, fill_value, expected_reason
):
    counts = screen["counts"].where(~screen["sample"].str.contains(sample_pattern), fill_value)
    table = tsde.results(tsde.jtk(screen.assign(counts=counts)))
    assert expected_reason in table.attrs["skipped"]["liver"]
    assert set(table["tissue"]) == {"../gene", "time"}


def test_default_reference_is_present_in_most_tissues(screen):
    conditions = screen["condition"].str.replace("control", "mouse")
    sample_mask = (screen["tissue"] == "time") & (screen["condition"] == "treated")
    fit = tsde.jtk(screen.assign_coords(condition=conditions.where(~sample_mask, "chicken")))
    assert fit.attrs["settings"]["reference"] == "mouse"
    assert fit.attrs["skipped"] == {}


def test_tissue_column_can_be_mapped_to_condition(screen):
    counts, sheet = extract_input_tables(screen.isel(sample=screen["condition"] == "control"))
    table = tsde.results(tsde.jtk(tsde.read(counts, sheet, columns={"condition": "tissue"})))
    assert "tissue" not in table
    assert set(table["condition"]) == {"liver", "time"}
