"""The commands that read a study and analyze it: `import`, `dynb` and `jtk`."""

import re

import pandas as pd
import pytest
from distributed import LocalCluster

import tsde
from tests.cli.tables import read_table
from tests.support.commands import run_command
from tests.support.metrics import build_screen
from tsde.io.study import extract_input_tables
from tsde.methods.jtk.method import JtkMethod

LEADING_DYNB_COLUMNS = "gene log10_bf log10_bf_shape max_log2fc lfdr qvalue significant status"


@pytest.fixture
def screen_files(tmp_path):
    """The input files of three complete tissues, and of "skin", which has only controls."""
    studies = {
        name: tsde.simulate(model="jtk", genes=100, differing=0.5, times=range(10), seed=seed)
        for seed, name in enumerate(["liver", "=lung", "gene"])
    }
    counts, sheet = extract_input_tables(build_screen(studies))
    skin_sheet = sheet[:6].assign(sample=list("abcdef"), tissue="skin")
    counts[list("abcdef")] = counts.iloc[:, 1:7] + 1
    counts.to_csv(tmp_path / "counts.csv", index=False)
    pd.concat([sheet, skin_sheet]).to_csv(tmp_path / "samples.csv", index=False)
    return "counts.csv", "samples.csv"


def test_dynb_prints_the_design_and_writes_the_table(input_files):
    output = run_command("dynb", *input_files, "--out", "run")
    assert "control (reference): 3 samples at 0, 4, 12, 24" in output
    assert "6 series and 3 subjects" in output
    table = read_table("run/dynb.tsv")
    assert list(table)[:8] == LEADING_DYNB_COLUMNS.split()
    assert len(table) == 300
    assert table["qvalue"].dropna().is_monotonic_increasing
    assert set(table["significant"]) == {"TRUE", "FALSE"}
    hit_count = (table["significant"] == "TRUE").sum()
    assert f"{hit_count} of {table['log10_bf'].count()} tested" in output


def test_import_followed_by_dynb_equals_dynb_on_the_files(input_files):
    run_command("dynb", *input_files, "--out", "direct", "--draws", 0)
    run_command("import", *input_files, "--out", "imported")
    assert "no dynb analysis" in run_command("results", "imported", exit_code=1)
    run_command("dynb", "imported", "--draws", 0)
    assert read_table("direct/dynb.tsv").equals(read_table("imported/dynb.tsv"))


def test_foreign_table_is_not_overwritten(input_files, tmp_path):
    (tmp_path / "dynb.tsv").write_text("user data")
    assert "from another analysis" in run_command("dynb", *input_files, "--out", ".", exit_code=1)
    assert (tmp_path / "dynb.tsv").read_text() == "user data"
    assert not (tmp_path / "study.zarr").exists()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--reference", "wt"], "'wt' is not a condition"),
        (["--covariate", "age"], "'age' cannot be a covariate"),
        (["--draws", 3], "draws must be"),
        (["--seed", -1], "must not be negative"),
        (["--workers", 0], "at least 1"),
        (["--fdr", 5], "between 0 and 1"),
        (["--fold-change", 0.5], "not a log"),
        (["--column", "color=x"], "'color' is not a role"),
    ],
)
def test_invalid_option_is_rejected_before_any_write(input_files, tmp_path, flags, message):
    assert message in run_command("dynb", *input_files, "--out", "run", *flags, exit_code=1)
    assert not (tmp_path / "run").exists()


def test_errors_name_missing_files_and_directories(input_files):
    output = run_command("dynb", "missing.tsv", input_files[1], "--out", "run", exit_code=1)
    assert "missing.tsv: no such file" in output
    assert "holds no study" in run_command("results", "missing", exit_code=1)
    assert "counts.tsv" in run_command("dynb", *input_files, "--out", "counts.tsv/run", exit_code=1)


def test_markup_in_names_is_printed_literally(input_files):
    sheet_path = input_files[1]
    sheet_path.write_text(sheet_path.read_text().replace("\ttreated\t", "\t[/bold]:smile:\t"))
    output = run_command("dynb", *input_files, "--out", "run", "--draws", 0)
    assert "[/bold]:smile:: 3 samples" in output


def test_cluster_job_builds_its_table_once_and_prints_the_same_summary(screen_files, monkeypatch):
    thread_output = run_command("jtk", *screen_files, "--out", "threads")
    build_table = JtkMethod.build_table
    built_tables = []

    def build_and_record_table(*arguments):
        built_tables.append(build_table(*arguments))
        return built_tables[-1]

    monkeypatch.setattr(JtkMethod, "build_table", build_and_record_table)
    loopback_options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(processes=False, protocol="tcp://", **loopback_options) as cluster:
        cluster_output = run_command(
            "jtk", *screen_files, "--out", "cluster", "--scheduler", cluster.scheduler_address
        )
    assert len(built_tables) == 1
    summary = thread_output.rpartition("300 of 300 genes.\n")[2]
    assert "hits in several tissues" in summary
    assert cluster_output.replace("/cluster/", "/threads/").endswith(summary)


def test_jtk_writes_three_tables_for_a_screen(screen_files, tmp_path):
    output = run_command("jtk", *screen_files, "--out", "run", "--normalize", "none")
    assert "liver, =lung, gene\n  control (reference): 3 samples at 0, 1," in output
    assert "'skin' is skipped: it has no samples of 'treated'" in output
    table = read_table("run/jtk.tsv")
    assert " ".join(table).startswith("gene tissue tau p_tau pvalue qvalue significant status")
    gene_table = read_table("run/jtk_by_tissue.tsv")
    tissue_table = read_table("run/jtk_tissues.tsv")
    assert list(gene_table)[-3:] == ["'=lung", "gene (tissue)", "liver"]
    hit_count = (table["significant"] == "TRUE").sum()
    assert gene_table["hits"].sum() == tissue_table["hits"].sum() == hit_count > 0

    run_command("results", "run", "--fdr", 0.005)
    assert 0 < read_table("run/jtk_tissues.tsv")["hits"].sum() < hit_count
    (tmp_path / "run/jtk_by_tissue.tsv").write_text("user data")
    assert "jtk_by_tissue.tsv was edited" in run_command("results", "run", exit_code=1)
    assert (tmp_path / "run/jtk_by_tissue.tsv").read_text() == "user data"


def test_only_jtk_accepts_missing_values(input_files, small_tables):
    counts, _ = small_tables
    counts.mask(counts == 3).to_csv(input_files[0], index=False, na_rep="NA")
    output = run_command("dynb", *input_files, "--out", "run", exit_code=1)
    assert re.search(r"counts.tsv, line \d+.*use JTK", output)
    run_command("jtk", *input_files, "--out", "run")
    assert "is missing" in run_command("dynb", "run", exit_code=1)


def test_two_species_are_joined_by_orthologs_and_stages(small_tables):
    counts, sheet = small_tables
    sheet["time"] = sheet["time"].map({0: "egg", 4: "larva", 12: "pupa", 24: "adult"})
    sheet.to_csv("samples.csv", index=False)
    counts.filter(regex="gene|control").to_csv("a.csv", index=False)
    ortholog_ids = counts["gene"].str.upper()
    counts.filter(regex="gene|treated").assign(gene=ortholog_ids)[5:].to_csv("b.csv", index=False)
    pd.DataFrame({"a": counts["gene"], "b": ortholog_ids}).to_csv("orthologs.csv", index=False)
    flags = "--orthologs", "orthologs.csv", "--stages", "egg,larva,pupa,adult", "--out", "run"
    assert "a.csv: 5 of 300 dropped" in run_command("jtk", "a.csv", "b.csv", "samples.csv", *flags)
    assert len(read_table("run/jtk.tsv")) == 295


@pytest.mark.parametrize("method_flags", [(), ("--method", "published", "--iterations", 1000)])
def test_time_scaling_writes_two_side_tables(input_files, tmp_path, method_flags):
    flags = "--time-scaling", "--anchor-replicate", 2, "--draws", 0, *method_flags
    output = run_command("dynb", *input_files, "--out", "run", *flags)
    assert "Time scaling: up to 10.7 either way, against replicate 2" in output
    assert "Negative is a delay" in output
    table = read_table("run/time_scaling.tsv")
    assert list(table)[:4] == ["gene", "condition", "replicate", "time_difference"]
    assert len(table) == 300 * 6
    replicate_path = tmp_path / "run/time_scaling_replicates.tsv"
    initial_text = replicate_path.read_text()
    (tmp_path / "run/dynb.tsv").rename("moved.tsv")
    run_command("results", "run", "--bf", 1e3)
    assert replicate_path.read_text() != initial_text
