"""Sum transcripts to genes, with length offsets for isoform usage, as tximport does."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from tsde.errors import format_name_list
from tsde.extras import import_optional
from tsde.io.counts.count_table import Counts, build_symbol_labels
from tsde.io.counts.disk_array import GENE_SAMPLE_DIMS
from tsde.io.counts.tx2gene import map_transcripts
from tsde.io.counts.values import downcast_integers
from tsde.io.formats.sources import Source
from tsde.io.normalization.offsets import compute_length_offsets

logger = logging.getLogger(__name__)


def import_pytximport(source_name: str) -> Any:
    return import_optional("pytximport", f"{source_name}: summing transcripts to genes")


def sum_to_genes(
    source_name: str,
    transcript_ids: pd.Index,
    counts: np.ndarray,
    lengths: np.ndarray,
    abundances: np.ndarray,
    tx2gene: Sequence[Source],
) -> Counts:
    """Return gene counts and offsets from arrays of shape (transcript, sample)."""
    pytximport = import_pytximport(source_name)
    mapping = map_transcripts(tx2gene, transcript_ids)
    has_gene = mapping["gene"].notna().to_numpy()
    if not has_gene.all():
        logger.warning(
            "Transcripts without a gene are left out, with %.1f%% of the reads: %s.",
            100 * counts[~has_gene].sum() / max(counts.sum(), 1),
            format_name_list(transcript_ids[~has_gene]),
        )
        mapping = mapping[has_gene]
        counts = counts[has_gene]
        lengths = lengths[has_gene]
        abundances = abundances[has_gene]
    arrays = {"counts": counts, "length": lengths, "abundance": abundances}
    transcript_data = xr.Dataset(
        {name: (("transcript_id", "file"), array) for name, array in arrays.items()},
        {"transcript_id": mapping.index, "file_path": np.arange(counts.shape[1])},
    )
    id_pairs = pd.DataFrame(
        {"transcript_id": mapping.index, "gene_id": mapping["gene"].to_numpy(object)}
    )
    with _preserve_root_logger():
        gene_data = pytximport.utils.convert_transcripts_to_genes(transcript_data, id_pairs)
    gene_data = gene_data.transpose("gene_id", "file", ...)
    gene_ids = gene_data["gene_id"].to_numpy().astype(object)
    symbols = mapping.groupby("gene")["symbol"].first()[gene_ids].to_numpy(object)
    logger.info(
        "Summed %s transcripts to %s genes, such as %r.",
        f"{len(mapping):,}",
        f"{len(gene_ids):,}",
        gene_ids[0],
    )
    return Counts(
        source_name,
        gene_ids,
        xr.Variable(
            GENE_SAMPLE_DIMS,
            np.ascontiguousarray(downcast_integers(gene_data["counts"].to_numpy())),
        ),
        build_symbol_labels(gene_ids, symbols),
        xr.Variable(GENE_SAMPLE_DIMS, compute_length_offsets(gene_data["length"].to_numpy())),
    )


@contextmanager
def _preserve_root_logger() -> Iterator[None]:
    """Prevent pytximport's `logging.log` calls from adding a permanent root handler."""
    handler = logging.NullHandler()
    logging.root.addHandler(handler)
    try:
        yield
    finally:
        logging.root.removeHandler(handler)
