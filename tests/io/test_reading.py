"""Variants of the input files give the same study, and invalid files give a specific error."""

import csv
import gzip

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import tsde
from tsde import InputError
from tsde.io.formats.text_writer import encode_tsv


def quote_cells(text):
    return "\n".join('"' + line.replace("\t", '","') + '"' for line in text.splitlines())


def uppercase_header(text):
    header, body = text.split("\n", 1)
    return f"{header.upper()}\n{body}"


FORMAT_VARIANTS = {
    "commas": lambda text: text.replace("\t", ","),
    "semicolons": lambda text: text.replace("\t", ";"),
    "spaces": lambda text: text.replace("\t", " "),
    "padding": lambda text: text.replace("\t", " , "),
    "quotes": quote_cells,
    "byte order mark": lambda text: "\ufeff" + text,
    "Windows line endings": lambda text: text.replace("\n", "\r\n"),
    "old Mac line endings": lambda text: text.replace("\n", "\r"),
    "title": lambda text: "Time course, by sample and condition\n\n# run 2\n" + text,
    "empty rows": lambda text: text.replace("\n", "\n\n\t\t\n", 3) + "\n\n",
    "trailing separators": lambda text: text.replace("\n", "\t\n"),
    "upper-case header": uppercase_header,
    "R's missing first header": lambda text: text.split("\t", 1)[1],
    "R's empty first header": lambda text: "\t" + text.split("\t", 1)[1],
}


@pytest.mark.parametrize("variant", FORMAT_VARIANTS)
@pytest.mark.parametrize("file_index", [0, 1], ids=["counts", "samples"])
def test_text_format_variants_give_the_same_study(input_files, variant, file_index):
    expected = tsde.read(*input_files)
    input_files[file_index].write_bytes(
        FORMAT_VARIANTS[variant](input_files[file_index].read_text()).encode()
    )
    xr.testing.assert_identical(tsde.read(*input_files), expected)


def test_gzip_data_frames_and_any_column_order_give_the_same_study(input_files, small_tables):
    expected = tsde.read(*input_files)
    counts, sheet = small_tables
    gzip_path = input_files[0].with_suffix(".tsv.gz")
    gzip_path.write_bytes(gzip.compress(input_files[0].read_bytes()))
    for sources in (
        (gzip_path, input_files[1]),
        (counts.set_index("gene"), sheet.set_index("sample")),
        (counts.iloc[:, ::-1], sheet.iloc[:, ::-1]),
        (counts.set_index("gene", drop=False), sheet.set_index("sample", drop=False)),
        (counts.reset_index(names="Unnamed: 0"), sheet),
        (counts.assign(unlisted=7).iloc[:, ::-1], sheet),
    ):
        xr.testing.assert_identical(tsde.read(*sources), expected)


def test_columns_option_selects_custom_headers(small_tables):
    counts, sheet = small_tables
    renamed = sheet.rename(columns={"condition": "Geno type", "time": "hours"})
    study = tsde.read(counts, renamed, columns={"condition": "geno type", "time": "Hours"})
    assert study["condition"].to_numpy().tolist() == sheet["condition"].tolist()


def test_ids_that_look_numeric_or_missing_are_preserved(tmp_path):
    (tmp_path / "c").write_text("id,01,02\nNA,1,2\n007,3,4\n1e3,5,6\n")
    (tmp_path / "s").write_text("sample,condition,time\n02,NA,0\n01,None,1\n")
    study = tsde.read(tmp_path / "c", tmp_path / "s")
    assert study["gene"].to_numpy().tolist() == ["NA", "007", "1e3"]
    assert study["condition"].to_numpy().tolist() == ["NA", "None"]
    assert study["counts"].to_numpy().tolist() == [[2, 1], [4, 3], [6, 5]]


def test_summary_rows_and_unlisted_columns_are_dropped_with_warning(small_tables, caplog):
    counts, sheet = small_tables
    counts.loc[0, "gene"] = "__no_feature"
    counts.insert(1, "Length", 1000)
    assert tsde.read(counts, sheet).sizes == {"gene": 299, "sample": 24}
    assert "'__no_feature'" in caplog.text
    assert "'Length'" in caplog.text


def replace_cell(path, line_number, column_index, value):
    rows = list(csv.reader(path.read_text().splitlines(), delimiter="\t"))
    rows[line_number - 1][column_index] = value
    path.write_text("".join("\t".join(row) + "\n" for row in rows))


@pytest.mark.parametrize(
    ("file_index", "line_number", "column_index", "value", "message"),
    [
        (0, 5, 2, "-3", "line 5: .*'gene004' in sample 'control_t0_r2', '-3', is negative"),
        (0, 5, 2, "", "line 5: .*'gene004' in sample 'control_t0_r2' is missing"),
        (0, 5, 2, "NA", "line 5: .*'NA', is missing"),
        (0, 5, 2, "many", "line 5: .*'many', is not a number"),
        (0, 5, 2, "1,234", "line 5: .*thousands separator"),
        (0, 5, 2, "inf", "line 5: .*above the limit"),
        (0, 5, 2, "1\t2", "line 5 has 26 fields of 25"),
        (0, 9, 0, "", "line 9: the gene id is empty"),
        (0, 1, 2, "control_t0_2", "no column for 'control_t0_r2'.*Did you mean 'control_t0_2'"),
        (0, 1, 0, "control_t0_r2", "'control_t0_r2' has several columns"),
        (1, 3, 0, "control_t0_r1", "line 3: the sample 'control_t0_r1' is already on line 2"),
        (1, 4, 1, "Control", "line 4: the condition is spelled 'control', 'Control'"),
        (1, 4, 1, "", "line 4: the condition is empty"),
        (1, 4, 2, "early", "line 4: the time 'early' is not a number"),
        (1, 1, 2, "when", "no column 'time'.*--column time=NAME"),
        (1, 1, 3, "Time", "two columns are called 'time'"),
    ],
)
def test_invalid_cell_error_names_file_and_line(
    input_files, file_index, line_number, column_index, value, message
):
    replace_cell(input_files[file_index], line_number, column_index, value)
    with pytest.raises(InputError, match=message) as error_info:
        tsde.read(*input_files, allow_missing=False)
    assert str(error_info.value).startswith(str(input_files[file_index]))


@pytest.mark.parametrize(
    ("corrupt_content", "message"),
    [
        (lambda content: b"", "the file is empty"),
        (lambda content: content.split(b"\n")[0], "no genes"),
        (lambda content: content.decode().encode("utf-16"), "not UTF-8"),
        (gzip.compress, "needs its file extension"),
    ],
)
def test_unreadable_file_is_rejected(input_files, corrupt_content, message):
    input_files[0].write_bytes(corrupt_content(input_files[0].read_bytes()))
    with pytest.raises(InputError, match=message):
        tsde.read(*input_files)


def test_point_as_thousands_separator_is_rejected(input_files, small_tables):
    formatted_counts = small_tables[0].map(
        lambda cell: cell if isinstance(cell, str) else f"{cell % 10**6:,}".replace(",", ".")
    )
    formatted_counts.to_csv(input_files[0], sep=";", index=False)
    with pytest.raises(InputError, match="point as a thousands separator"):
        tsde.read(*input_files)


def test_column_copied_to_another_time_is_rejected(small_tables):
    counts, sheet = small_tables
    counts["treated_t24_r1"] = counts["control_t0_r1"]
    with pytest.raises(InputError, match="exactly the counts of 'control_t0_r1'"):
        tsde.read(counts, sheet)


@pytest.mark.parametrize(
    ("transform_counts", "message"),
    [
        (lambda counts: np.log2(counts + 1), "look like logs"),
        (lambda counts: counts / counts.sum("gene") * 1e6, "look like TPM"),
        (lambda counts: counts / counts.sum("gene") * 0.97e6, "nearly a million.*use JTK"),
        (lambda counts: counts / counts.median() * 1.01, "look like FPKM"),
        (lambda counts: counts * (counts["sample"] != "treated_t4_r1"), "no reads.*treated_t4_r1"),
        (lambda counts: counts * 0, "every count is zero"),
        (lambda counts: counts - 1, "is negative"),
        (lambda counts: counts.where(counts["gene"] != "gene007"), "'gene007' .* is missing"),
    ],
)
def test_dynb_rejects_invalid_counts_before_writing_output(
    small_study, tmp_path, transform_counts, message
):
    with pytest.raises(InputError, match=message):
        tsde.dynb(
            transform_counts(small_study["counts"]).to_dataset(name="counts"), out=tmp_path / "run"
        )
    assert not (tmp_path / "run").exists()


def test_estimated_and_integer_counts_give_similar_bayes_factors(small_study):
    noninteger_study = small_study.assign(counts=small_study["counts"] * 1.0003)
    integer_table, estimated_table = (
        tsde.results(tsde.dynb(study, draws=0)).set_index("gene")
        for study in (small_study, noninteger_study)
    )
    assert (integer_table["log10_bf"] - estimated_table["log10_bf"]).abs().max() < 0.1


def test_spreadsheet_formulas_in_labels_are_escaped():
    table = pd.DataFrame({"gene": ["=1+1", "@x", "a=b"], "value": [-1.5, np.nan, 2]})
    assert encode_tsv(table) == b"gene\tvalue\n'=1+1\t-1.5\n'@x\tNA\na=b\t2\n"


@pytest.mark.parametrize("missing_text", ["", "NA", "NaN", "#N/A"])
@pytest.mark.parametrize("column_index", [2, -1])
def test_missing_values_are_read_as_nan(input_files, missing_text, column_index):
    expected = tsde.read(*input_files)["counts"].to_numpy().astype(float)
    sample_index = (
        column_index - 1 if column_index > 0 else column_index
    )  # the first column holds the gene ids
    expected[3, sample_index] = np.nan
    replace_cell(input_files[0], 5, column_index, missing_text)
    np.testing.assert_array_equal(tsde.read(*input_files)["counts"], expected)


def test_truncated_row_is_rejected(input_files):
    input_files[0].write_text(input_files[0].read_text().rsplit("\t", 3)[0])
    with pytest.raises(InputError, match="line 301 has 22 fields of 25"):
        tsde.read(*input_files)
