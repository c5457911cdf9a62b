"""Each layout of --tx2gene gives the same genes."""

import gzip
import logging
from pathlib import Path

import pandas as pd
import pytest

import tsde
from tests.support.tiny_study import build_sheet, get_values
from tsde import InputError
from tsde.io.counts.tx2gene import map_transcripts

GENE_IDS = [f"ENSG0000000000{i}" for i in (1, 1, 1, 2, 2, 3)]
SYMBOLS = ["TP53", "TP53", "TP53", "ACTB", "ACTB", "IL2"]
TRANSCRIPT_IDS = pd.Index([f"ENST0000000000{i}.{i % 2 + 1}" for i in range(6)])
ANNOTATION = pd.DataFrame(
    {
        "transcript": TRANSCRIPT_IDS.str[:-2],
        "versioned": TRANSCRIPT_IDS,
        "version": TRANSCRIPT_IDS.str[-1],
        "name": [f"{symbol}-20{i}" for i, symbol in enumerate(SYMBOLS)],
        "length": [900, 1500, 2210, 480, 733, 3100],
        "chromosome": ["17", "17", "17", "7", "7", "X"],
        "biotype": "protein_coding",
        "gene": GENE_IDS,
        "entrez": ["7157", "7157", "7157", "600", "600", "3558"],
        "symbol": SYMBOLS,
    }
).set_axis([1, 2, 4, 150, 151, 3000])
WRITERS = {
    "no header": lambda table: table.to_csv(sep="\t", header=False, index=False),
    "write.csv": lambda table: table.to_csv(quoting=1),
    "write.table": lambda table: table.to_csv(sep=" ", index_label=False, quoting=1),
    "row numbers alone": lambda table: table.to_csv(header=False),
}


@pytest.mark.parametrize("writer", WRITERS.values(), ids=WRITERS)
@pytest.mark.parametrize(
    "column_names",
    [
        "transcript gene",
        "gene transcript",
        "transcript version gene",
        "transcript versioned gene symbol",
        "transcript symbol gene",
        "chromosome length biotype name transcript gene symbol",
        "transcript version entrez symbol",
    ],
)
def test_columns_are_chosen_by_their_values(write_file, column_names, writer):
    table = ANNOTATION[column_names.split()]
    path = write_file(
        "map", writer(table.set_axis([f"V{i}" for i in range(table.shape[1])], axis=1))
    )
    mapping = map_transcripts([path], TRANSCRIPT_IDS)
    assert mapping["gene"].tolist() == table["gene" if "gene" in table else "entrez"].tolist()
    assert mapping["symbol"].tolist() == (SYMBOLS if "symbol" in table else [""] * 6)


@pytest.mark.parametrize("writer", ["write.csv", "write.table"])
@pytest.mark.parametrize(
    "headers", [["TXNAME", "GENEID", "SYMBOL"], ["target_id", "ens_gene", "ext_gene"]]
)
def test_headers_stay_aligned_with_row_names(write_file, headers, writer):
    table = ANNOTATION[["transcript", "gene", "symbol"]].set_axis(headers, axis=1)
    mapping = map_transcripts([write_file("map", WRITERS[writer](table))], TRANSCRIPT_IDS)
    assert (mapping["gene"].tolist(), mapping["symbol"].tolist()) == (GENE_IDS, SYMBOLS)


def test_trailing_separator_does_not_shift_the_headers(write_file):
    table = ANNOTATION[["transcript", "gene", "symbol"]]
    path = write_file("map", table.to_csv(index=False).replace("\n", ",\n"))
    mapping = map_transcripts([path], TRANSCRIPT_IDS)
    assert (mapping["gene"].tolist(), mapping["symbol"].tolist()) == (GENE_IDS, SYMBOLS)


def test_row_numbers_are_not_genes_where_each_gene_has_one_transcript(write_file):
    path = write_file("map", "1 t1 YAL001C\n2 t2 YAL002W\n3 t3 YAL003W\n")
    mapping = map_transcripts([path], pd.Index(["t3", "t1", "t2"]))
    assert mapping["gene"].tolist() == ["YAL003W", "YAL001C", "YAL002W"]


def test_versioned_transcripts_are_not_genes_where_each_gene_has_one_transcript(write_file):
    path = write_file("map", "NM_000011,NM_000011.2,ABC1\nNM_000012,NM_000012.1,DEF2\n")
    mapping = map_transcripts([path], pd.Index(["NM_000011", "NM_000012"]))
    assert mapping["gene"].tolist() == ["ABC1", "DEF2"]


def test_repeated_lengths_make_gene_column_ambiguous(write_file):
    path = write_file("map", "t1,900,YAL001C\nt2,900,YAL002W\nt3,900,YAL003W\nt4,450,YAL004W\n")
    with pytest.raises(InputError, match="either of the columns 2 and 3"):
        map_transcripts([path], pd.Index(["t1", "t2", "t3", "t4"]))


def test_table_without_genes_is_rejected(write_file):
    path = write_file("map", ANNOTATION[["transcript", "version"]].to_csv())
    with pytest.raises(InputError, match=r"^map: it has no column of gene ids"):
        map_transcripts([path], TRANSCRIPT_IDS)


def test_two_grouping_columns_require_gene_id_header(write_file):
    table = ANNOTATION[["transcript"]].assign(first="family", second=SYMBOLS)
    with pytest.raises(InputError, match=r"columns 2 and 3, .*'family', 'TP53'.* header gene_id"):
        map_transcripts([write_file("map", table.to_csv(index=False))], TRANSCRIPT_IDS)
    path = write_file("map", table.rename(columns={"second": "gene_id"}).to_csv(index=False))
    assert map_transcripts([path], TRANSCRIPT_IDS)["gene"].tolist() == SYMBOLS


@pytest.mark.parametrize("attribute_format", ['{} "{}"; ', "{}={};"], ids=["GTF", "GFF3"])
def test_compressed_annotation_gives_genes_and_symbols(tmp_path, attribute_format):
    lines = ["#!genome-build GRCh38.p14", '##description: an "annotation", version 1']
    for row in ANNOTATION.itertuples():
        gene_attributes = attribute_format.format("ref_gene_id", "other") + attribute_format.format(
            "gene_id", row.gene
        )
        gene_attributes += attribute_format.format("gene_name", row.symbol)
        transcript_attributes = gene_attributes + attribute_format.format(
            "transcript_id", row.transcript
        )
        for feature, attributes in (
            ("gene", gene_attributes),
            ("exon", transcript_attributes),
            ("exon", transcript_attributes),
        ):
            lines.append(f"1\thavana\t{feature}\t10\t90\t.\t+\t.\t{attributes}")
    path = tmp_path / "genes.gtf.gz"
    path.write_bytes(gzip.compress("\n".join(lines).encode()))
    mapping = map_transcripts([path], TRANSCRIPT_IDS)
    assert (mapping["gene"].tolist(), mapping["symbol"].tolist()) == (GENE_IDS, SYMBOLS)


def test_annotation_without_id_attributes_is_rejected(write_file):
    path = write_file(
        "genes.gff3", "##gff-version 3\n1\t.\tmRNA\t10\t90\t.\t+\t.\tID=t1;Parent=g1\n"
    )
    with pytest.raises(InputError, match="no line has both the attributes transcript_id and gene"):
        map_transcripts([path], TRANSCRIPT_IDS)


@pytest.fixture
def nf_core_directory(write_file):
    """A Salmon directory whose first tx2gene file lacks the transcript that the second adds."""
    for read_count, sample in enumerate("abcd", start=1):
        rows = "".join(
            f"{transcript}\t900\t700\t5\t{read_count}\n" for transcript in TRANSCRIPT_IDS
        )
        write_file(
            f"salmon/{sample}/quant.sf", "Name\tLength\tEffectiveLength\tTPM\tNumReads\n" + rows
        )
    table = ANNOTATION[["versioned", "gene", "symbol"]][:5]
    text = table.to_csv(sep="\t", index=False, header=["transcript_id", "gene_id", "gene_name"])
    write_file("salmon/salmon.merged.tx2gene.tsv", text)
    write_file(
        "salmon/salmon.merged.tx2gene_augmented.tsv", text + "\t".join([TRANSCRIPT_IDS[5]] * 3)
    )
    return Path("salmon")


def test_more_complete_of_two_consistent_files_is_used(nf_core_directory, caplog):
    caplog.set_level(logging.INFO)
    study = tsde.read(nf_core_directory, build_sheet()).sel(
        gene=[GENE_IDS[0], GENE_IDS[3], TRANSCRIPT_IDS[5]]
    )
    assert get_values(study, "counts") == [[3, 6, 9, 12], [2, 4, 6, 8], [1, 2, 3, 4]]
    assert "6 transcripts to 3 genes" in caplog.text


def test_conflicting_files_are_rejected(nf_core_directory):
    path = nf_core_directory / "salmon.merged.tx2gene.tsv"
    path.write_text(path.read_text().replace(GENE_IDS[3], "other"))
    with pytest.raises(InputError, match=r"2 transcript\(s\) different genes.*--tx2gene salmon/"):
        tsde.read(nf_core_directory, build_sheet())
