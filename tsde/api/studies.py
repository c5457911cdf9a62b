"""Read, export and simulate studies."""

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import pandas as pd
import xarray as xr

from tsde.io.formats.anndata import build_anndata
from tsde.io.formats.sources import Source
from tsde.io.normalization.size_factors import SizeFactors
from tsde.io.normalization.spike_ins import SpikeIns
from tsde.io.normalization.user_normalization import NormalizationOptions
from tsde.io.simulation import simulate_study
from tsde.io.study import extract_sample_sheet, read_study
from tsde.io.validation import validate_study_shape
from tsde.store.directory import Location
from tsde.store.study import StudyStore

if TYPE_CHECKING:
    from anndata import AnnData


def read(
    counts: "Source | Sequence[Source] | AnnData",
    samples: Source | None = None,
    *,
    columns: Mapping[str, str] | None = None,
    stages: str | Sequence[str] = (),
    time_of: Mapping[str, str | float] | None = None,
    orthologs: Source | None = None,
    tx2gene: Source | None = None,
    strand: str | None = None,
    size_factors: SizeFactors | None = None,
    offsets: Source | None = None,
    lengths: Source | None = None,
    spike_ins: SpikeIns | None = None,
    allow_missing: bool = True,
) -> xr.Dataset:
    """Read and validate a study.

    Args:
        counts: A file or data frame of genes by samples, or its transpose; an AnnData or its
            file; a directory or list of the files that HTSeq, STAR, RSEM, Salmon or kallisto wrote;
            or, with `orthologs`, a list of two tables, one for each species.
        samples: A file or data frame with the columns `sample`, `condition` and `time`, and
            optionally `replicate`, `subject`, `batch`, `tissue` and `size_factor`. An AnnData
            needs none.
        columns: Other headers for those columns, such as `{"condition": "genotype"}`. "a+b" joins
            two columns, and "" says that there is none. Samples that share a "library" are summed.
        stages: The labels of the time column in their order, such as
            `["E13=E15", "newborn", "adult"]`. "=" joins the labels of one stage, and
            "Rat:E15" is a label of that condition alone. Times become 1, 2, and so on.
        time_of: Numeric times for labels in the time column, such as `{"control": 0}`.
        orthologs: A file or data frame with a column of gene ids for each species. Genes without
            a one-to-one ortholog are dropped, and counted in the log.
        tx2gene: For Salmon and kallisto, a GTF, or a file or data frame of transcripts and
            their genes.
        strand: For STAR, "unstranded", "forward" or "reverse", if it cannot be inferred.
        size_factors: What each sample's counts are divided by: a file or data frame of names and
            factors, a Series or a dict.
        offsets: A file or data frame like the counts, of natural logs such as edgeR's. They are
            the whole normalization, so every `size_factor` becomes 1.
        lengths: A file or data frame like the counts, of lengths such as tximport's. They become
            offsets besides the size factors. "none" leaves out those that come with the counts of
            Salmon, kallisto, RSEM, nf-core or pytximport.
        spike_ins: The genes to normalize on: the start of their ids, such as "ERCC-"; or a file
            or list of ids or symbols.
        allow_missing: Whether empty and `NA` cells are read as NaN, which only JTK accepts.

    Returns:
        `counts(gene, sample)`, with the sample sheet's columns as coordinates. Where the input
        has them, also the coordinates `symbol(gene)`, `spike_in(gene)` and `size_factor(sample)`;
        `offset(gene, sample)`, which is added to the log of the size factor; and
        `attrs["time_unit"]`. The counts of a large file stay on disk until they are indexed.
    """
    return read_study(
        counts,
        samples,
        columns=columns or {},
        stages=stages,
        time_of=time_of or {},
        orthologs=orthologs,
        tx2gene=tx2gene,
        strand=strand,
        normalization=NormalizationOptions(size_factors, offsets, lengths, spike_ins),
        allow_missing=allow_missing,
    )


def to_anndata(study: xr.Dataset | Location, table: pd.DataFrame | None = None) -> "AnnData":
    """Return the study as an AnnData, which `read` accepts as input.

    Args:
        study: The result of `read`, or an output directory. Its counts become `X`, and its sample
            sheet `obs`.
        table: The result of `results`, for `var`. With several tissues, each column name ends with
            its tissue.
    """
    if isinstance(study, str | os.PathLike):
        study = StudyStore.from_directory(study).load_study()
    validate_study_shape(study)
    return build_anndata(study, extract_sample_sheet(study), table)


def simulate(
    *,
    model: str = "donors",
    genes: int = 5000,
    times: Sequence[float] | None = None,
    replicates: int = 3,
    differing: float = 0.1,
    donor_sd: float | None = None,
    delay: float = 0,
    noise: float | None = None,
    seed: int = 0,
) -> xr.Dataset:
    """Simulate a control and a treated condition, with known truth.

    Args:
        model: "donors", for curves of five families with donor effects; or "jtk", for the four
            functions of the JTK paper. Its levels differ in every gene, so it suits JTK alone,
            with `normalize="none"`.
        genes: The number of genes.
        times: The sampling times. By default 0, 6, 12, 24, 48 and 72; for "jtk", 0 to 15.
        replicates: The number of series in each condition. For "donors", one for each donor.
        differing: The fraction of genes that truly differ.
        donor_sd: For "donors": the typical size of donor effects, in natural logs; 0.15.
        delay: For "donors": how far replicate 1 is behind the others at the last time.
        noise: For "jtk": the dispersion of all counts; 0.05.
        seed: The same seed gives the same study.

    Returns:
        A study that also has `differs`, `kind` and `family` for each gene, and `true_log2_mean`.
    """
    return simulate_study(**locals())
