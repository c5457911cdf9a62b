"""Unmodified output files of real tools. The expected totals were computed without tsde."""

import pandas as pd
import pytest

import tsde

RUN_ACCESSIONS = ["ERR188021", "ERR188088", "ERR188288", "ERR188297"]


@pytest.fixture
def real_files_directory(data_directory, monkeypatch):
    monkeypatch.chdir(data_directory / "as-saved")


def summarize_study(study):
    """Return the number of genes, the number of samples and the total count."""
    return study.sizes["gene"], study.sizes["sample"], round(float(study["counts"].sum()))


@pytest.mark.usefixtures("real_files_directory")
@pytest.mark.parametrize(
    ("counts", "samples", "options", "expected"),
    [
        (
            "featurecounts/counts.txt",
            "featurecounts/CryptoWakeUpSampleSheetPlusTagsAndRawFilenames.txt",
            {"columns": {"sample": "P7+TagID", "condition": "Medium+Temp"}},
            (300, 36, 11_140_717),
        ),
        (
            "gene-column-last/Ex009_reads_per_transcript_filtered_2018-12-02.txt",
            "gene-column-last/Ex009_experiment_set_up_20171019.csv",
            {"columns": {"condition": "Genotype"}, "time_of": {"pre": 0, "del80": "80m"}},
            (300, 40, 16873991),
        ),
        (
            "r-write-csv/raw_counts.csv",
            "r-write-csv/metadata_table.csv",
            {"columns": {"sample": "sample_ID", "time": "hours"}},
            (300, 41, 42_198_861),
        ),
        (
            "xlsx/raw_counts.xlsx",
            "xlsx/metadata.xlsx",
            {"columns": {"condition": "Cell line"}},
            (300, 12, 2_035_323),
        ),
    ],
)
def test_counts_with_original_sample_sheet_have_expected_totals(counts, samples, options, expected):
    assert summarize_study(tsde.read(counts, samples, **options)) == expected


@pytest.mark.usefixtures("real_files_directory")
@pytest.mark.parametrize(
    ("counts", "sample_names", "expected"),
    [
        ("htseq-count", [f"SRR10395{number:02}" for number in (8, 9, 12, 13)], (300, 4, 1_007_389)),
        ("htseq-count-old", ["WT1", "WT2", "KO1", "KO2"], (300, 4, 4_334_066)),
        ("star", ["star"], (300, 1, 17_198)),
        ("salmon", RUN_ACCESSIONS, (36, 4, 150_241)),
        ("kallisto", RUN_ACCESSIONS, (35, 4, 151_220)),
        ("rsem", RUN_ACCESSIONS, (300, 4, 869_630)),
        ("nf-core/salmon.merged.gene_counts.tsv", slice(2, None), (300, 96, 3_734_677)),
        ("r-write-table/counts.txt", slice(None), (300, 27, 5_678_097)),
        ("r-write-table-tab/counts.txt", slice(None), (300, 10, 2_341_332)),
    ],
)
def test_counts_with_generated_sample_sheet_have_expected_totals(counts, sample_names, expected):
    if isinstance(sample_names, slice):
        sample_names = pd.read_csv(counts, sep=r"\s+", nrows=1).columns[sample_names]
    sheet = pd.DataFrame(
        {"sample": sample_names, "condition": "one", "time": range(len(sample_names))}
    )
    assert summarize_study(tsde.read(counts, sheet)) == expected
