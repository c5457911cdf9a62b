"""Inputs that offer several candidates for the genes, the counts or the symbols."""

import numpy as np
import pandas as pd
import pytest

import tsde
from tests.support.column_studies import build_sheet, simulate_counts
from tsde.io.counts.tx2gene import map_transcripts

GENE_IDS = [f"AT1G{number:05}" for number in range(10, 410, 10)]
TRANSCRIPT_IDS = [f"{gene}.1" for gene in GENE_IDS]


@pytest.mark.parametrize("has_symbols", [False, True])
def test_gene_id_may_be_transcript_id_without_suffix(write_file, has_symbols):
    columns = {"transcript": TRANSCRIPT_IDS, "gene": GENE_IDS}
    if has_symbols:
        columns["symbol"] = [f"NAC{i}" if i % 4 else "" for i in range(len(GENE_IDS))]
    path = write_file("map.csv", pd.DataFrame(columns).to_csv(index=False, header=False))
    assert map_transcripts([path], pd.Index(TRANSCRIPT_IDS))["gene"].tolist() == GENE_IDS


def test_complete_gene_column_is_preferred_to_partial_one():
    entrez_ids = [str(800_000 + i) if i % 3 else "NA" for i in range(len(GENE_IDS))]
    table = pd.DataFrame({"tx_id": TRANSCRIPT_IDS, "entrezid": entrez_ids, "gene_id": GENE_IDS})
    assert map_transcripts([table], pd.Index(TRANSCRIPT_IDS))["gene"].tolist() == GENE_IDS


@pytest.mark.h5py
def test_estimated_counts_in_raw_are_preferred_to_depth_scaled_x():
    import anndata

    sheet = build_sheet(replicate=(1, 2))
    counts = 20.0 * simulate_counts(sheet).T
    counts.iloc[:, ::3] += 0.37
    data = anndata.AnnData(counts, obs=sheet.set_index("sample"))
    data.raw = data.copy()
    data.X = data.X / data.X.sum(axis=1, keepdims=True) * 5e6
    np.testing.assert_array_equal(tsde.read(data)["counts"].T, counts)


def test_rerun_removes_chromosomes_stored_as_symbols(small_study, tmp_path):
    chromosomes = np.array([f"chr{i % 19 + 1}" for i in range(small_study.sizes["gene"])], object)
    tsde.jtk(small_study.assign_coords(symbol=("gene", chromosomes)), out=tmp_path)
    fit = tsde.jtk(small_study, out=tmp_path)
    assert sorted(tsde.ranked_genes(fit)["name"]) == sorted(
        tsde.results(fit).dropna(subset="qvalue")["gene"]
    )


def test_results_with_lengths_are_independent_of_sheet_order(tmp_path):
    sheet = build_sheet(replicate=(1, 2, 3))
    counts = simulate_counts(sheet).head(100)
    lengths = counts * 0 + np.random.default_rng(0).uniform(500, 2000, counts.shape)
    lengths.iloc[:, 0] = np.exp(np.log(lengths.iloc[:, 1:]).mean(axis="columns"))
    expected, actual = (
        tsde.results(tsde.jtk(tsde.read(counts, rows, lengths=lengths), out=tmp_path))
        for rows in (sheet, sheet.iloc[::-1])
    )
    pd.testing.assert_frame_equal(actual, expected)
