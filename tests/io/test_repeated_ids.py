"""Gene ids that repeat, and ids that a spreadsheet has converted to dates."""

import anndata
import numpy as np
import pandas as pd
import pytest

import tsde
from tests.support.tiny_study import COUNT_VALUES, build_counts, build_sheet, get_values
from tsde import InputError

REPEATED_IDS = ["U6", "ACTB", "U6"]
UNIQUE_IDS = ["U6__1", "ACTB", "U6__2"]


def build_table(ids=REPEATED_IDS, values=COUNT_VALUES):
    return pd.DataFrame(values, pd.Index(ids, name="gene"), list("abcd"))


def write_sample_files(write_file):
    for sample, column in build_table().items():
        write_file(f"run/{sample}.txt", column.to_csv(sep="\t", header=False))
    return "run"


@pytest.mark.filterwarnings("ignore:Variable names are not unique")
@pytest.mark.parametrize(
    "build_source",
    [
        lambda write_file: build_table(),
        lambda write_file: write_file("counts.csv", build_table().to_csv()),
        lambda write_file: write_file("counts.csv", build_table().T.to_csv()),
        lambda write_file: anndata.AnnData(build_table().T),
        write_sample_files,
    ],
    ids=["data frame", "text", "transposed", "AnnData", "sample files"],
)
def test_repeated_ids_are_made_unique(write_file, caplog, build_source):
    study = tsde.read(build_source(write_file), build_sheet())
    assert (get_values(study, "gene"), get_values(study, "counts")) == (UNIQUE_IDS, COUNT_VALUES)
    assert get_values(study, "symbol") == REPEATED_IDS
    assert "2 rows share the gene ids 'U6'" in caplog.text


def test_new_id_does_not_collide_with_an_existing_one():
    study = tsde.read(build_table(["U6", "U6__2", "U6"]), build_sheet())
    assert get_values(study, "gene") == ["U6___1", "U6__2", "U6___2"]


def test_existing_symbols_are_kept():
    study = tsde.read(build_table().assign(symbol=["RNU6-1", "", ""]), build_sheet())
    assert get_values(study, "symbol") == ["RNU6-1", "", "U6"]


def test_exon_table_is_rejected():
    exons = build_table([f"g{i // 4}" for i in range(40)], np.arange(160).reshape(40, 4))
    with pytest.raises(InputError, match="30 of 40 rows repeat an earlier gene id"):
        tsde.read(exons, build_sheet())


@pytest.mark.parametrize("ids", [REPEATED_IDS, UNIQUE_IDS])
def test_lengths_of_repeated_ids_are_matched_by_position(ids):
    log_offsets = np.array([[0.3, -0.1, -0.1, -0.1], [0, 0, 0, 0], [-1, 1, -0.5, 0.5]])
    lengths = build_table([*ids, "Y_RNA", "Y_RNA"], 900 * np.exp([*log_offsets, *log_offsets[:2]]))
    study = tsde.read(build_table(), build_sheet(), lengths=lengths)
    np.testing.assert_allclose(study["offset"], log_offsets, atol=1e-6)


@pytest.mark.parametrize(
    ("count_ids", "length_ids"),
    [
        (REPEATED_IDS, ["ACTB", "U6", "U6"]),
        (REPEATED_IDS, ["U6", "ACTB", "g"]),
        (["U6", "ACTB"], REPEATED_IDS),
    ],
)
def test_lengths_with_mismatched_repeated_ids_are_rejected(count_ids, length_ids):
    table = build_table(count_ids, COUNT_VALUES[: len(count_ids)])
    with pytest.raises(InputError, match="repeated id 'U6' cannot be matched"):
        tsde.read(table, build_sheet(), lengths=build_table(length_ids) + 900)


def test_sample_files_with_repeated_ids_in_another_order_are_rejected(write_file):
    write_sample_files(write_file)
    write_file("run/c.txt", "ACTB\t70\nU6\t3\nU6\t2\n")
    with pytest.raises(InputError, match=r"^run/c.txt.*repeated id 'U6' cannot be matched"):
        tsde.read("run", build_sheet())


def test_repeated_id_has_no_one_to_one_ortholog(caplog):
    orthologs = pd.DataFrame({"human": ["U6", "ACTB"], "mouse": ["g1", "g2"]})
    tables = [build_table()[["a", "b"]], build_counts()[["c", "d"]]]
    study = tsde.read(tables, build_sheet(), orthologs=orthologs)
    assert (get_values(study, "gene"), get_values(study, "counts")) == (["ACTB"], [COUNT_VALUES[1]])
    assert "2 not one to one" in caplog.text


@pytest.mark.parametrize(
    "date", ["1-Mar", "07-Sep", "Sep-07", "02. Mrz", "2021-03-01 00:00:00", "3/1/2021", "44256"]
)
def test_date_like_ids_log_warning(caplog, date):
    ids = [date, "Oct-4", "sep-1", "DEC1", "MARCH1", "5S_rRNA", *(f"g{i}" for i in range(10))]
    tsde.read(build_table(ids, np.arange(64).reshape(16, 4)), build_sheet())
    assert f"the gene ids {date!r} look like dates" in caplog.text


def test_dates_are_detected_in_symbols_but_not_in_entrez_ids(caplog):
    tsde.read(
        build_table(["44256", "7157", "40001"]).assign(symbol=["A", "2-Mar", "B"]), build_sheet()
    )
    assert "the gene symbols '2-Mar' look like dates" in caplog.text
    assert "44256" not in caplog.text
