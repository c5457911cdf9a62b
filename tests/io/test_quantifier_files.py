"""Per-sample files from HTSeq, featureCounts, STAR, RSEM, Salmon and kallisto."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tsde
from tests.support.tiny_study import COUNT_VALUES, GENE_IDS, build_counts, build_sheet, get_values
from tsde import InputError

FEATURE_COUNTS_HEADER = "# Program:featureCounts\nGeneid\tChr\tStart\tEnd\tStrand\tLength\tx.bam\n"
RSEM_HEADER = "gene_id\ttranscript_id(s)\tlength\teffective_length\texpected_count\tTPM\tFPKM\n"
STAR_SUMMARY_ROWS = "N_unmapped\t9\t9\t9\nN_noFeature\t1\t900\t1\n"
SALMON_LAYOUT = (
    "quant.sf",
    "Name\tLength\tEffectiveLength\tTPM\tNumReads\n",
    "{0}\t9\t{1}\t{2}\t{3}\n",
)
KALLISTO_LAYOUT = (
    "abundance.tsv",
    "target_id\tlength\teff_length\test_counts\ttpm\n",
    "{0}\t9\t{1}\t{3}\t{2}\n",
)


def write_sample_files(write_file, path_format, header, row_format, footer=""):
    """Write a file for each sample. The rows of sample c are in reverse order."""
    for sample, column in build_counts().items():
        rows = list(column.items())[:: -1 if sample == "c" else 1]
        body = "".join(row_format.format(*cells) for cells in rows)
        write_file(path_format.format(sample), header + body + footer)


@pytest.mark.parametrize(
    "layout",
    [
        ("run/{}.htseq.txt", "", "{}\t{}\n", "__no_feature\t7\n"),
        ("run/{}.txt", "", "{0}\tname of {0}\t{1}\n", "__ambiguous\t\t7\n"),
        ("run/{}.csv", "gene,101\n", "{},{}\n"),
        ("run/{}.txt", FEATURE_COUNTS_HEADER, "{}\t1\t5\t9\t+\t4\t{}\n"),
        ("run/{}/ReadsPerGene.out.tab", STAR_SUMMARY_ROWS, "{}\t999\t0\t{}\n"),
        ("run/{}.genes.results", RSEM_HEADER, "{}\tt1,t2\t900\t800\t{}.00\t1.5\t1.5\n"),
    ],
)
def test_counts_are_read_from_directory_or_file_list(write_file, layout):
    write_sample_files(write_file, *layout)
    write_file("run/notes.log", "done\n")
    for source in "run", [layout[0].format(sample) for sample in "dcba"]:
        study = tsde.read(source, build_sheet())
        assert (get_values(study, "gene"), get_values(study, "counts")) == (GENE_IDS, COUNT_VALUES)


def test_htseq_name_attribute_becomes_symbol(write_file):
    write_sample_files(write_file, "run/{}.txt", "", "{0}\t{0}X\t{1}\n")
    assert get_values(tsde.read("run", build_sheet()), "symbol") == ["g1X", "g2X", "g3X"]


@pytest.mark.parametrize("has_header", [False, True])
@pytest.mark.parametrize("summary_row", ["__no_feature", ""])
@pytest.mark.parametrize(
    "chromosomes", [["chr1", "chr2", "chrX"], ["1", "2", "X"], ["2L", "3R", "4"]]
)
@pytest.mark.parametrize("attributes", [[], ["{}-name"], ["protein_coding", "{}-name"]])
def test_htseq_chromosomes_are_not_symbols(
    write_file, attributes, chromosomes, summary_row, has_header
):
    padding = "\t" * (len(attributes) + 2)
    for sample, column in build_counts().items():
        lines = [f"{padding}{sample}.bam"] if has_header else []
        for (gene, count), chromosome in zip(column.items(), chromosomes, strict=True):
            lines.append("\t".join([gene, *attributes, chromosome, str(count)]).format(gene))
        if summary_row:
            lines.append(f"{summary_row}{padding}7")
        write_file(f"run/{sample}.txt", "\n".join(lines) + "\n")
    study = tsde.read("run", build_sheet())
    assert (get_values(study, "gene"), get_values(study, "counts")) == (GENE_IDS, COUNT_VALUES)
    if attributes:
        assert get_values(study, "symbol") == ["g1-name", "g2-name", "g3-name"]
    else:
        assert "symbol" not in study.coords


def test_numeric_chromosome_column_is_detected_from_htseq_summary_rows(write_file):
    write_sample_files(write_file, "run/{}.txt", "", "{}\t17\t{}\n", "__no_feature\t\t7\n")
    assert get_values(tsde.read("run", build_sheet()), "counts") == COUNT_VALUES


@pytest.mark.parametrize("symbol_header", ["gene_name", "gene"])
def test_feature_counts_extra_attributes_give_symbols(write_file, symbol_header):
    header = FEATURE_COUNTS_HEADER.replace(
        "x.bam", f"gene_version\t{symbol_header}\tbiotype\tx.bam"
    )
    annotation = "{0}\t1;1\t5;20\t9;30\t+;+\t16\t3\t{0}X\tlncRNA\t"
    write_sample_files(write_file, "run/{}.txt", header, annotation + "{1}\n")
    rows = (
        annotation.format(gene) + "\t".join(map(str, row)) for gene, row in build_counts().T.items()
    )
    write_file("all.txt", header.replace("x.bam", "a.bam\tb.bam\tc.bam\td.bam") + "\n".join(rows))
    for source in "run", "all.txt":
        study = tsde.read(source, build_sheet())
        assert (get_values(study, "symbol"), get_values(study, "counts")) == (
            ["g1X", "g2X", "g3X"],
            COUNT_VALUES,
        )


def test_feature_counts_file_with_two_samples_is_rejected(write_file):
    header = FEATURE_COUNTS_HEADER.replace("x.bam", "x.bam\ty.bam")
    write_sample_files(write_file, "run/{}.txt", header, "{}\t1\t5\t9\t+\t4\t8\t{}\n")
    with pytest.raises(InputError, match="8 column"):
        tsde.read("run", build_sheet())


def test_ambiguous_strand_requires_strand_option(write_file):
    write_sample_files(
        write_file, "run/{}_ReadsPerGene.out.tab", STAR_SUMMARY_ROWS, "{}\t999\t{}\t40\n"
    )
    with pytest.raises(InputError, match=r"strand is unclear.*--strand"):
        tsde.read("run", build_sheet())
    assert get_values(tsde.read("run", build_sheet(), strand="forward"), "counts") == COUNT_VALUES


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("g1\t2\ng2\t60\n", "only one of them has 'g3'"),
        ('""\n', "it has no genes"),
        ("g1\t2\ng2\t\ng3\t0\n", "line 2: .* is missing"),
        ("g1\t2\t1\t1\ng2\t6\t3\t3\n", "4 column"),
    ],
)
def test_error_names_inconsistent_sample_file(write_file, text, message):
    write_sample_files(write_file, "run/{}.txt", "", "{}\t{}\n")
    write_file("run/b.txt", text)
    with pytest.raises(InputError, match=f"^run/b.txt.*{message}"):
        tsde.read("run", build_sheet())


def write_transcript_files(write_file, file_name, header, row_format):
    """Write transcript files, and return the path of their tx2gene table.

    Gene Z switches from its short isoform to its long one. Gene A has no reads in the last sample.
    """
    for i, sample in enumerate("abcd"):
        rows = ("ENST1.2", 100, 3 - i, 1.5), ("ENST3.1", 500, i < 3, i < 3), ("ENST2.7", 400, i, i)
        lines = (row_format.format(name, *map(float, numbers)) for name, *numbers in rows)
        write_file(f"run/{sample}/{file_name}", header + "".join(lines))
    return write_file(
        "genes.csv", "gene_id,transcript_id,gene_name\nZ,ENST1,z\nZ,ENST2,z\nA,ENST3,a\n"
    )


@pytest.mark.parametrize("layout", [SALMON_LAYOUT, KALLISTO_LAYOUT], ids=["Salmon", "kallisto"])
def test_transcripts_are_summed_and_their_lengths_become_offsets(write_file, layout):
    tx2gene = write_transcript_files(write_file, *layout)
    study = tsde.read("run", build_sheet(), tx2gene=tx2gene).sel(gene=["Z", "A"])
    assert get_values(study, "counts") == [[1.5, 2.5, 3.5, 4.5], [1, 1, 1, 0]]
    assert get_values(study, "symbol") == ["z", "a"]
    log_lengths = np.log([100, 200, 300, 400])
    np.testing.assert_allclose(
        study["offset"], [log_lengths - log_lengths.mean(), [0] * 4], atol=1e-6
    )
    assert "size_factor" not in study
    assert "offset" not in tsde.read("run", build_sheet(), tx2gene=tx2gene, lengths="none")


def test_transcript_counts_require_tx2gene(write_file):
    write_transcript_files(write_file, *SALMON_LAYOUT)
    with pytest.raises(InputError, match="--tx2gene FILE"):
        tsde.read("run", build_sheet())
    with pytest.raises(InputError, match=r"^t: it gives a gene for only 1 of 3"):
        tsde.read("run", build_sheet(), tx2gene=write_file("t", "ENST1,Z\nNM_2,Z\n"))


def test_reading_transcripts_adds_no_root_log_handler(write_file):
    Path(write_transcript_files(write_file, *SALMON_LAYOUT)).rename("run/tx2gene.csv")
    write_file("s.csv", build_sheet().to_csv())
    program = "import logging, tsde; tsde.read('run', 's.csv'); assert not logging.root.handlers"
    subprocess.run([sys.executable, "-c", program], check=True)
