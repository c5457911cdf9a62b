"""Find the gene lengths that nf-core and pytximport write with their counts."""

import logging
import os
import re
from typing import Any

import fsspec
import numpy as np

from tsde.errors import InputError
from tsde.io.formats.sources import translate_source_errors

_NF_CORE_COUNTS_PATH = re.compile(r"(?P<stem>.*(gene|transcript))_counts\.tsv(\.gz)?")
_MIN_COUNT_TO_COMPARE = 10
_MIN_EXPECTED_COUNT = 1e-9
"""Avoids log(0)."""
_MAX_LOG_DEVIATION = 0.1
"""The limit on the median absolute deviation of log(expected / observed) in a sample."""

logger = logging.getLogger(__name__)


def find_nf_core_lengths(counts_path: str) -> str | None:
    """Return the path of the lengths for nf-core's unscaled counts, and None for other counts.

    The files *_counts_scaled.tsv and *_counts_length_scaled.tsv are corrected already.
    """
    path_match = _NF_CORE_COUNTS_PATH.fullmatch(counts_path)
    if not path_match:
        return None
    stem = path_match["stem"]
    if lengths_path := _find_table(f"{stem}_lengths.tsv"):
        return lengths_path
    lengths_name = f"{os.path.basename(stem)}_lengths.tsv"  # noqa: PTH119
    cause = (
        f"{counts_path}: there is no {lengths_name} in its directory, and without lengths an "
        "isoform switch looks like a change in expression."
    )
    if scaled_path := _find_table(f"{stem}_counts_length_scaled.tsv"):
        raise InputError(
            f"{cause} Give {scaled_path} as the counts, or add --lengths FILE or --lengths none."
        )
    if ".merged." in stem:
        logger.warning("%s Give them as --lengths FILE if you have them.", cause)
    return None


def _find_table(path: str) -> str | None:
    """Return `path`, or `path` with .gz, whichever exists; or None."""
    with translate_source_errors(path, "the table of lengths"):
        file_system, location = fsspec.url_to_fs(path)
        for suffix in "", ".gz":
            if file_system.exists(location + suffix):
                return path + suffix
    return None


def has_pytximport_lengths(data: Any) -> bool:
    """Return whether the AnnData `data` has pytximport's lengths and unscaled counts."""
    is_from_pytximport = "abundance" in data.obsm or "counts_from_abundance" in data.uns
    is_scaled = data.uns.get("counts_from_abundance") not in (None, "no")
    return "length" in data.obsm and is_from_pytximport and not is_scaled


def get_pytximport_lengths(source_name: str, data: Any, counts: np.ndarray) -> np.ndarray:
    """Return `data.obsm["length"]`, validated against `counts`. Both are (sample, gene)."""
    lengths = np.asarray(data.obsm["length"])
    if lengths.shape != counts.shape:
        cause = f"it has {lengths.shape[-1]:,} genes, and the counts have {counts.shape[1]:,}"
    elif "abundance" in data.obsm and not _is_proportional(counts, lengths, data.obsm["abundance"]):
        cause = "the counts are not proportional to it times obsm['abundance']"
    else:
        return lengths
    raise InputError(
        f"{source_name}: obsm['length'] does not match the counts: {cause}. AnnData does not "
        "filter or sort obsm with the genes. Select the same genes in obsm['length'] and "
        "obsm['abundance'], or add --lengths FILE or --lengths none."
    )


def _is_proportional(counts: np.ndarray, lengths: np.ndarray, abundances: Any) -> bool:
    """Return whether each sample's `counts` are proportional to `lengths * abundances`."""
    if np.shape(abundances) != counts.shape:
        return True  # only the lengths were filtered with the genes, so nothing can be compared
    for observed, expected in zip(counts, lengths * np.asarray(abundances), strict=True):
        is_high = observed >= _MIN_COUNT_TO_COMPARE
        if not is_high.any():
            continue
        log_ratios = np.log(np.maximum(expected[is_high], _MIN_EXPECTED_COUNT) / observed[is_high])
        if np.median(abs(log_ratios - np.median(log_ratios))) > _MAX_LOG_DEVIATION:
            return False
    return True
