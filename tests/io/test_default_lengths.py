"""The gene lengths that nf-core and pytximport write with their counts."""

import logging

import anndata
import numpy as np
import pandas as pd
import pytest

import tsde
from tests.support.tiny_study import GENE_IDS, build_counts, build_sheet
from tsde import InputError

LOG_OFFSETS = np.array([[0.3, -0.1, -0.1, -0.1], [0, 0, 0, 0], [-1, 1, -0.5, 0.5]])
LENGTHS = build_counts(values=np.exp(LOG_OFFSETS) * [[300], [1500], [9000]])


@pytest.fixture
def save_table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def save_as_nf_core(name, table):
        table.assign(gene_name=list("ABC")).to_csv(name, sep="\t", index_label="gene_id")
        return name

    return save_as_nf_core


@pytest.mark.parametrize(
    ("counts_name", "lengths_name"),
    [
        ("salmon.merged.gene_counts.tsv", "salmon.merged.gene_lengths.tsv"),
        ("kallisto.merged.gene_counts.tsv.gz", "kallisto.merged.gene_lengths.tsv"),
        ("rsem.merged.transcript_counts.tsv", "rsem.merged.transcript_lengths.tsv.gz"),
    ],
)
def test_nf_core_lengths_are_found_in_counts_directory(
    save_table, caplog, counts_name, lengths_name
):
    caplog.set_level(logging.INFO)
    save_table(lengths_name, LENGTHS)
    study = tsde.read(save_table(counts_name, build_counts()), build_sheet())
    np.testing.assert_allclose(study["offset"], LOG_OFFSETS, atol=1e-6)
    assert f"Gene lengths from {lengths_name}" in caplog.text
    assert "offset" not in tsde.read(counts_name, build_sheet(), lengths="none")
    overridden = tsde.read(counts_name, build_sheet(), lengths=1e6 / LENGTHS)
    np.testing.assert_allclose(overridden["offset"], -LOG_OFFSETS, atol=1e-6)


@pytest.mark.parametrize("suffix", ["_scaled", "_length_scaled"])
def test_scaled_counts_are_not_corrected_twice(save_table, suffix):
    save_table("salmon.merged.gene_lengths.tsv", LENGTHS)
    path = save_table(f"salmon.merged.gene_counts{suffix}.tsv", build_counts())
    assert "offset" not in tsde.read(path, build_sheet())


def test_missing_lengths_error_suggests_scaled_counts(save_table, caplog):
    path = save_table("salmon.merged.gene_counts.tsv", build_counts())
    tsde.read(path, build_sheet())
    assert "there is no salmon.merged.gene_lengths.tsv" in caplog.text
    scaled_path = save_table("salmon.merged.gene_counts_length_scaled.tsv", build_counts())
    with pytest.raises(InputError, match=f"Give {scaled_path} as the counts.*--lengths none"):
        tsde.read(path, build_sheet())
    assert "offset" not in tsde.read(path, build_sheet(), lengths="none")


def test_invalid_default_lengths_error_suggests_lengths_none(save_table):
    save_table("salmon.merged.gene_lengths.tsv", LENGTHS.drop(columns="b"))
    path = save_table("salmon.merged.gene_counts.tsv", build_counts())
    with pytest.raises(InputError, match=r"no lengths for 'b'.*--lengths none"):
        tsde.read(path, build_sheet())
    assert "offset" not in tsde.read(path, build_sheet(), lengths="none")


def test_default_lengths_are_read_per_species(save_table):
    paths = []
    for species, sample_names in ("m", ["a", "b"]), ("r", ["c", "d"]):
        for kind, table in ("lengths", LENGTHS), ("counts", build_counts()):
            species_table = table[sample_names].add_prefix(species, axis=0)
            if species == "r":
                species_table = species_table[::-1]
            path = save_table(f"{species}.gene_{kind}.tsv", species_table)
        paths.append(path)
    orthologs = pd.DataFrame({species: [species + gene for gene in GENE_IDS] for species in "mr"})
    study = tsde.read(paths, build_sheet(), orthologs=orthologs)
    np.testing.assert_allclose(study["offset"], LOG_OFFSETS, atol=1e-6)


def build_pytximport_output(counts_from_abundance=None):
    values = build_counts().T + 20.5
    lengths = LENGTHS.T.to_numpy()
    return anndata.AnnData(
        values,
        obsm={"length": lengths, "abundance": values.to_numpy() / lengths * [[1], [2], [3], [4]]},
        uns={"counts_from_abundance": counts_from_abundance},
    )


def test_pytximport_lengths_are_used_unless_the_counts_are_scaled(tmp_path):
    path = tmp_path / "counts.h5ad"
    build_pytximport_output().write_h5ad(path)
    for source in build_pytximport_output(), path:
        np.testing.assert_allclose(
            tsde.read(source, build_sheet())["offset"], LOG_OFFSETS, atol=1e-6
        )
        assert "offset" not in tsde.read(source, build_sheet(), lengths="none")
    assert "offset" not in tsde.read(build_pytximport_output("length_scaled_tpm"), build_sheet())


@pytest.mark.parametrize("gene_ids", [["g1", "g3"], ["g3", "g1", "g2"]], ids=["filtered", "sorted"])
def test_misaligned_pytximport_lengths_are_rejected(gene_ids):
    data = build_pytximport_output()[:, gene_ids].copy()
    with pytest.raises(InputError, match=r"obsm\['length'\] does not match.*--lengths none"):
        tsde.read(data, build_sheet())
    assert "offset" not in tsde.read(data, build_sheet(), lengths="none")
