"""Two species: two count tables, an ortholog table, and species-specific stage names."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import tsde
from tsde import InputError

STAGES = "E11=Rat:E13,Mouse:E13=E15,P0=newborn,adult"
ORTHOLOG_PAIRS = [
    ("m1", "r1"),
    ("m2", "r2"),
    ("m3", "r3"),
    ("m3", "r4"),
    ("m4", "r9"),
    ("m5", ""),
    ("m6", "r6"),
]


@pytest.fixture
def sheet():
    labels = {"Mouse": ["E11", "E13", "P0", "adult"], "Rat": ["E13", "e15", "newborn", "Adult"]}
    rows = [(f"{name}_{label}", name, label) for name in labels for label in labels[name]]
    return pd.DataFrame(rows, columns=["sample", "condition", "time"])


@pytest.fixture
def counts(sheet):
    rng = np.random.default_rng(0)
    ids = {
        "Mouse": ["m6", "m1", "m2", "m3", "m4", "m5"],
        "Rat": ["r1", "r2", "r3", "r4", "r6", "r7"],
    }
    return [
        pd.DataFrame(rng.poisson(50, (6, 4)), ids[name], list(rows["sample"]))
        for name, rows in sheet.groupby("condition")
    ]


@pytest.fixture
def orthologs():
    return pd.DataFrame(ORTHOLOG_PAIRS, columns=["mouse", "rat"])


def test_one_to_one_orthologs_are_joined_and_dropped_genes_are_logged(
    counts, sheet, orthologs, caplog
):
    study = tsde.read(counts, sheet, orthologs=orthologs, stages=STAGES)
    expected_counts = np.hstack(
        [counts[0].loc[["m6", "m1", "m2"]], counts[1].loc[["r6", "r1", "r2"]]]
    )
    assert study["counts"].to_numpy().tolist() == expected_counts.tolist()
    assert study["time"].to_numpy().tolist() == [1, 2, 3, 4] * 2
    assert study["stage"].to_numpy().tolist() == sheet["time"].tolist()
    assert (
        "first count table: 3 of 6 dropped: 1 with no ortholog, 1 not one to one, 1 whose"
    ) in caplog.text
    assert (
        "second count table: 3 of 6 dropped: 1 with no ortholog, 2 not one to one, 0 whose"
    ) in caplog.text


@pytest.mark.parametrize("method", [tsde.jtk, tsde.dynb])
def test_results_have_gene_ids_of_both_species(counts, sheet, orthologs, tmp_path, method):
    method(
        tsde.read(counts, sheet, orthologs=orthologs, stages=STAGES), out=tmp_path, normalize="none"
    )
    table = tsde.results(method(tmp_path, normalize="none"))
    assert table.set_index("gene")["ortholog"].to_dict() == {"m1": "r1", "m2": "r2", "m6": "r6"}


@pytest.mark.parametrize(
    "format_pairs",
    [
        lambda pairs: pairs.to_csv(index=False, header=False),
        lambda pairs: pairs.iloc[:, ::-1].to_csv(sep="\t"),
        lambda pairs: "Orthologs from BioMart\n\n" + pairs.to_csv(sep=";", index=False),
        lambda pairs: pd.concat([pairs, pairs]).assign(kind="ortholog").to_csv(index=False),
        lambda pairs: pd.concat([pairs, pairs.assign(rat="NA")]).to_csv(index=False),
    ],
    ids=["no header", "reversed columns", "title", "repeated rows", "NA"],
)
def test_ortholog_table_variants_give_the_same_study(
    counts, sheet, orthologs, tmp_path, format_pairs
):
    path = tmp_path / "orthologs.txt"
    path.write_text(format_pairs(orthologs))
    expected = tsde.read(counts, sheet, orthologs=orthologs, stages=STAGES)
    xr.testing.assert_identical(tsde.read(counts, sheet, orthologs=path, stages=STAGES), expected)


def test_ensembl_versions_need_not_match(counts, sheet, orthologs):
    counts[0].index = counts[0].index.str.replace("m", "ENSMUSG0") + ".12"
    orthologs["mouse"] = orthologs["mouse"].str.replace("m", "ENSMUSG0")
    study = tsde.read(counts, sheet, orthologs=orthologs, stages=STAGES)
    assert study["gene"].to_numpy().tolist() == ["ENSMUSG06.12", "ENSMUSG01.12", "ENSMUSG02.12"]


@pytest.mark.parametrize(
    ("build_overrides", "message"),
    [
        (lambda _: {"stages": ()}, "'E11' is not a number.*--stages"),
        (lambda _: {"stages": "E11,E13,E15,P0"}, "row 4: the stages do not include 'adult'"),
        (lambda _: {"stages": "E11=E13,E13=E15,P0,adult"}, "'E13' is in two stages"),
        (
            lambda _: {"stages": "E11=Rats:E13,E13=E15,P0,adult"},
            "'rats:e13' does not start with a cond",
        ),
        (lambda _: {"stages": "E11=E13,E15,P0=newborn,adult"}, "'E11', 'E13' one time of 'Mouse'"),
        (
            lambda arguments: {
                "orthologs": arguments["orthologs"].assign(old=[*"ab", "m3", "m3", "", "", "m6"])
            },
            "'mouse', 'rat', 'old' all hold ids",
        ),
        (lambda _: {"orthologs": None}, "two species' tables and --orthologs"),
        (
            lambda arguments: {"orthologs": arguments["orthologs"] + "x"},
            "pairs no gene.*such as 'm6'",
        ),
        (lambda arguments: {"orthologs": arguments["orthologs"][["rat"]]}, "it has one column"),
        (
            lambda arguments: {"counts": arguments["counts"][:1] * 2},
            "'Rat_E13' is a column in neither",
        ),
        (
            lambda arguments: {
                "counts": [arguments["counts"][0].assign(Rat_E13=1), arguments["counts"][1]]
            },
            "'Rat_E13' is a column in both",
        ),
    ],
)
def test_invalid_stages_orthologs_or_tables_are_rejected(
    counts, sheet, orthologs, build_overrides, message
):
    arguments = {"counts": counts, "samples": sheet, "orthologs": orthologs, "stages": STAGES}
    with pytest.raises(InputError, match=message):
        tsde.read(**arguments | build_overrides(arguments))
