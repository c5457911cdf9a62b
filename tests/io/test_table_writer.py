"""`--out`: the format follows the file name, and an empty or invalid path is rejected."""

import csv
import io
import shutil

import numpy as np
import openpyxl
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import tsde
from tests.support.commands import run_command
from tests.support.metrics import build_screen
from tsde.io.formats import table_writer
from tsde.io.study import extract_input_tables

SPECIAL_GENE_IDS = ["=1+1", "SEPT2", "1e5", "#N/A", 'a,"b"', "x;=2", "0012", "a_x0041_", "bell\x07"]


@pytest.fixture(scope="module")
def output_directory(tmp_path_factory):
    """The output directory of a DyNB run whose gene ids spreadsheets would misinterpret."""
    study = tsde.simulate(genes=64, times=(0, 1 / 3, 1234567), differing=0.4, seed=1)
    study = study.assign_coords(
        gene=np.array([*SPECIAL_GENE_IDS, *study["gene"].data[len(SPECIAL_GENE_IDS) :]], object)
    )
    output_directory = tmp_path_factory.mktemp("formats") / "run"
    tsde.dynb(study, draws=0, out=output_directory)
    return output_directory


@pytest.mark.parametrize(
    "name",
    ["r.csv", "R.CSV", "r.tsv.gz", "r.csv.GZ", "r.tsv.bz2", "r.csv.xz", "r.csv.zip", "r.gz", "r.2"],
)
def test_text_formats_round_trip(output_directory, tmp_path, name):
    run_command("results", output_directory, "--out", tmp_path / name)
    expected = pd.read_csv(
        io.StringIO(run_command("results", output_directory, "--out", "-")), sep="\t"
    )
    actual = pd.read_csv(tmp_path / name, sep="," if ".csv" in name.lower() else "\t")
    assert_frame_equal(actual, expected)


def test_zstandard_output_decompresses_to_tsv(output_directory, tmp_path):
    zstd = pytest.importorskip("compression.zstd")
    path = tmp_path / "r.tsv.zst"
    run_command("results", output_directory, "--out", path)
    expected = run_command("results", output_directory, "--out", "-")
    assert zstd.decompress(path.read_bytes()).decode() == expected


def test_csv_has_no_formula_in_either_locale(output_directory, tmp_path):
    path = tmp_path / "r.csv"
    run_command("results", output_directory, "--out", path)
    lines = path.read_text().splitlines()
    assert {row[0] for row in csv.reader(lines)} >= {"'=1+1", *SPECIAL_GENE_IDS[1:]}
    assert not [
        cell for row in csv.reader(lines, delimiter=";") for cell in row if cell.startswith("=")
    ]


def test_parquet_equals_the_data_frame(output_directory, tmp_path):
    path = tmp_path / "r.Parquet"
    run_command("results", output_directory, "--out", path)
    assert_frame_equal(pd.read_parquet(path), tsde.results(output_directory))


def test_workbook_has_typed_cells(output_directory, tmp_path):
    path = tmp_path / "r.xlsx"
    run_command("results", output_directory, "--out", path)
    assert {cell.data_type for cell in openpyxl.load_workbook(path).active["A"]} == {"s"}
    expected = tsde.results(output_directory)
    options = {"dtype": {"gene": str}, "na_values": [""], "keep_default_na": False}
    actual = pd.read_excel(path, engine="calamine", **options)
    columns = ["gene", "log10_bf", "significant", "max_log2fc_time", "rhat"]
    assert_frame_equal(actual[columns], expected[columns], check_dtype=False, rtol=1e-6)


def test_table_beyond_the_row_limit_of_excel_is_rejected(output_directory, tmp_path, monkeypatch):
    monkeypatch.setattr(table_writer, "EXCEL_MAX_ROWS", 64)  # the header needs one row
    output = run_command("results", output_directory, "--out", tmp_path / "r.xlsx", exit_code=1)
    assert "has 64 rows" in output
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("command", "name"),
    [
        *(("results", name) for name in ("r.xls", "r.JSON", "r.tar.gz", "r.xlsx.gz", "r.h5ad.gz")),
        ("report", "r.pdf"),
        ("report", "r.html.gz"),
    ],
)
def test_unsupported_format_is_rejected(output_directory, tmp_path, command, name):
    assert "End the name with" in run_command(
        command, output_directory, "--out", tmp_path / name, exit_code=1
    )
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("name", ["r.csv", "r.tsv.gz", "r.xlsx", "r.parquet"])
def test_file_is_replaced_only_by_the_same_table(output_directory, small_study, tmp_path, name):
    path = tmp_path / name
    run_command("results", output_directory, "--out", path)
    original_content = path.read_bytes()
    assert not original_content.startswith(b"gene\t")
    run_command("results", output_directory, "--out", path, "--bf", 1e300)
    strict_content = path.read_bytes()
    assert strict_content != original_content

    tsde.jtk(small_study, out=tmp_path / "other")
    assert "left as it is" in run_command("results", tmp_path / "other", "--out", path, exit_code=1)
    path.write_bytes(strict_content + b"edit")
    assert "left as it is" in run_command("results", output_directory, "--out", path, exit_code=1)
    assert path.read_bytes() == strict_content + b"edit"


def test_table_with_rounded_times_is_overwritten(output_directory, tmp_path):
    path = shutil.copytree(output_directory, tmp_path / "run") / "dynb.tsv"
    exact_text = run_command("results", output_directory, "--out", "-")
    assert "\t1234567\t" in exact_text
    rounded_text = exact_text.replace("\t1234567\t", "\t1.23457e+06\t")
    path.write_text(rounded_text.replace("\t0.333333333333333\t", "\t0.333333\t"))
    run_command("results", path.parent)
    assert path.read_text() == exact_text


def test_auxiliary_screen_tables_have_the_same_format(small_study, tmp_path):
    fit = tsde.jtk(build_screen({"liver": small_study, "lung": small_study}), out=tmp_path / "run")
    run_command("results", tmp_path / "run", "--out", tmp_path / "r.csv.gz")
    assert list(pd.read_csv(tmp_path / "r_tissues.csv.gz")["tissue"]) == ["liver", "lung"]
    expected = tsde.genes_by_tissue(tsde.results(fit))
    assert list(pd.read_csv(tmp_path / "r_by_tissue.csv.gz")["gene"]) == list(expected["gene"])


@pytest.mark.parametrize(
    ("out", "message"), [("", "is empty"), ("~no-such-user-x", "no-such-user")]
)
def test_invalid_output_path_is_rejected(
    output_directory, small_study, tmp_path, monkeypatch, out, message
):
    for table, name in zip(
        extract_input_tables(small_study), ("counts.csv", "samples.csv"), strict=True
    ):
        table.to_csv(tmp_path / name, index=False)
    input_paths = tmp_path / "counts.csv", tmp_path / "samples.csv"
    monkeypatch.chdir(tmp_path)
    initial_paths = {*tmp_path.iterdir(), *output_directory.iterdir()}
    for arguments in (
        *((command, *input_paths) for command in ("dynb", "jtk", "import")),
        *((command, output_directory) for command in ("results", "hits", "plot", "report")),
        ("simulate", "--genes", 20),
        ("demo",),
    ):
        assert message in run_command(*arguments, "--out", out, exit_code=1), arguments
    assert "Give COUNTS SAMPLES --out DIR" in run_command(
        "jtk", output_directory, "--out", out, exit_code=2
    )
    for analyze in tsde.dynb, tsde.jtk:
        with pytest.raises(tsde.InputError, match=message):
            analyze(small_study, out=out)
    assert {*tmp_path.iterdir(), *output_directory.iterdir()} == initial_paths
