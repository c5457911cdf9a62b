"""Count tables in every file format and layout give the same study."""

import io
import re
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import tsde
from tests.support.tiny_study import COUNT_VALUES, GENE_IDS, build_counts, build_sheet, get_values
from tsde import InputError


def encode_workbook(frame):
    buffer = io.BytesIO()
    frame.to_excel(buffer)
    return buffer.getvalue()


@pytest.mark.parametrize("is_transposed", [False, True], ids=["gene rows", "sample rows"])
@pytest.mark.parametrize(
    ("name", "save_table"),
    [
        ("c.xlsx", pd.DataFrame.to_excel),
        ("c.xlsx", lambda frame, path: frame.to_excel(path, startrow=3, startcol=1)),
        ("c.xls", lambda frame, path: frame.to_csv(path, sep="\t")),
        ("c.xls", lambda frame, path: path.write_bytes(encode_workbook(frame))),
        ("c.parquet", pd.DataFrame.to_parquet),
        ("c.csv.bz2", pd.DataFrame.to_csv),
        ("c.csv", lambda frame, path: frame.to_csv(path, sep=";", decimal=",")),
        ("c.txt", lambda frame, path: frame.to_csv(path, sep=" ", index_label=False, quoting=2)),
    ],
)
def test_file_formats_give_the_same_study(tmp_path, name, save_table, is_transposed):
    frame = build_counts() + 0.25
    save_table(frame.T if is_transposed else frame, tmp_path / name)
    xr.testing.assert_identical(
        tsde.read(tmp_path / name, build_sheet()), tsde.read(frame, build_sheet())
    )


@given(
    gene_ids=st.lists(
        st.from_regex(r'g[a-z\d,; "#|é-]{0,6}\d', fullmatch=True), min_size=2, unique=True
    ),
    sample_names=st.sampled_from(
        ["abcd", "1234", ["007", "08", "1e3", "NA"], ["a b", "a,b", "é", "a;"]]
    ),
    separator=st.sampled_from("\t,;|"),
    newline=st.sampled_from(["\n", "\r\n"]),
    title=st.sampled_from(["", "Counts, run 2\n\n", "# a; b\n"]),
    seed=st.integers(0, 99),
)
def test_delimited_text_round_trips(gene_ids, sample_names, separator, newline, title, seed):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.integers(5, size=(len(gene_ids), 4)), gene_ids, list(sample_names))
    frame.iloc[0] = 5, 6, 7, 8  # so that no column is a copy of another
    text = title + frame.iloc[:, rng.permutation(4)].to_csv(sep=separator, index_label="id")
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "c")
        path.write_text(text, encoding="utf-8", newline=newline)
        study = tsde.read(path, build_sheet(sample_names))
    assert get_values(study, "gene") == gene_ids
    assert get_values(study, "counts") == frame.to_numpy().tolist()


def test_workbook_may_hold_sheet_and_counts_but_not_two_count_tables(tmp_path):
    path = tmp_path / "study.xlsx"
    with pd.ExcelWriter(path) as workbook:
        build_sheet().to_excel(workbook, sheet_name="design", index=False)
        build_counts().to_excel(workbook, sheet_name="raw")
    assert get_values(tsde.read(path, path), "counts") == COUNT_VALUES
    with pd.ExcelWriter(path, mode="a") as workbook:
        build_counts().to_excel(workbook, sheet_name="TPM")
    with pytest.raises(InputError, match="worksheets 'raw', 'TPM' could be the count table"):
        tsde.read(path, build_sheet())


@pytest.mark.parametrize("name", ["c.xlsx", "c.parquet", "c.h5ad", "c.tsv.gz"])
def test_text_with_wrong_extension_is_rejected_with_file_name(write_file, name):
    with pytest.raises(InputError, match=f"^{name}: "):
        tsde.read(write_file(name, build_counts().to_csv()), build_sheet())


@pytest.mark.parametrize(
    "format_label",
    ["bam/{}.sorted.bam".format, "{0}/{0}_Aligned.out.bam".format, "X{}".format, "0{}".format],
)
def test_sample_names_match_labels_altered_by_tools(format_label):
    sample_names = ["1", "10", "11", "2"]
    study = tsde.read(
        build_counts(sample_names).rename(columns=format_label).iloc[:, ::-1],
        build_sheet(sample_names),
    )
    assert get_values(study, "counts") == COUNT_VALUES


def test_sample_matching_two_columns_is_rejected():
    table = build_counts().add_suffix("_count").join(build_counts().add_suffix("_tpm"))
    with pytest.raises(InputError, match="'a' has several columns, 'a_count', 'a_tpm'"):
        tsde.read(table, build_sheet())


def test_count_row_equal_to_numeric_sample_names_is_not_the_header(write_file):
    path = write_file("c", "gene,1,2,3,x\ng0,9,9,9,9\ng1,4,3,2,1\ng2,5,6,7,8\n")
    with pytest.raises(InputError, match="no column for '4'"):
        tsde.read(path, build_sheet("1234"))


@pytest.mark.parametrize(
    "column_order", [["sample", "lane", *GENE_IDS, "time"], [*GENE_IDS, "lane", "sample"]]
)
def test_annotation_columns_of_transposed_table_are_dropped(write_file, column_order):
    rows = build_counts().T.assign(sample=list("1234"), lane="L1", time=5)[column_order]
    study = tsde.read(write_file("c", rows.to_csv(index=False)), build_sheet("1234"))
    assert (get_values(study, "gene"), get_values(study, "counts")) == (GENE_IDS, COUNT_VALUES)


def test_long_format_table_is_rejected():
    with pytest.raises(InputError, match=r"row 2: the sample 'a' has a second row"):
        tsde.read(build_counts().reset_index().melt("gene", var_name="sample"), build_sheet())


@pytest.mark.parametrize(
    "column_order",
    [
        ["gene_id", "gene_name", "Length", *"abcd"],
        ["gene_name", "gene_id", *"abcd"],
        ["Chr", "Length", *"abcd", "gene_id", "gene_name"],
    ],
)
def test_id_and_symbol_columns_are_detected_among_annotations(write_file, column_order):
    table = build_counts().assign(
        gene_id=GENE_IDS, gene_name=["A", "NA", "A"], Chr="chr1", Length=900
    )
    study = tsde.read(write_file("c", table[column_order].to_csv(index=False)), build_sheet())
    assert (get_values(study, "gene"), get_values(study, "symbol")) == (GENE_IDS, ["A", "", "A"])
    assert get_values(study, "counts") == COUNT_VALUES


@pytest.mark.parametrize(
    "row",
    [
        "time,0,1,0,1",
        "Condition,x,x,y,y",
        "Total reads,60,62,75,384",
        "colSums,60,62,75,384",
        "Hours,0,1,0,1",
    ],
)
def test_sample_annotation_rows_are_dropped(write_file, row, caplog):
    study = tsde.read(
        write_file("c", build_counts().to_csv().replace("\n", f"\n{row}\n", 1)), build_sheet()
    )
    assert get_values(study, "counts") == COUNT_VALUES
    assert re.search(f"not genes.*{row.split(',')[0]}", caplog.text)
