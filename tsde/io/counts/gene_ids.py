"""Make repeated gene ids unique, and find ids that a spreadsheet has converted to dates."""

import logging
from itertools import count

import numpy as np
import pandas as pd

from tsde.errors import InputError, format_name_list

_MONTH_PATTERN = r"(Jan|Feb|M[aä]r|Mrz|Apr|Ma[iy]|Jun|Jul|Aug|Sept?|O[ck]t|Nov|De[cz])"
_DATE_PATTERN = (
    rf"(?i:\d\d?[-./ ]+{_MONTH_PATTERN}\.?([-./ ]\d{{2,4}})?)"
    # Two digits and a capital exclude symbols such as Oct-4 and sep-1.
    rf"|{_MONTH_PATTERN}[- ]\d\d"
    r"|(\d{4}[-/]\d\d?[-/]\d\d?|\d\d?/\d\d?/\d{2,4}|\d\d?[-.]\d\d?[-.]\d{4})([ T][\d:]+)?"
)
_DATE_SERIAL_PATTERN = r"(3[6-9]|4\d)\d{3}"
"""Excel's day numbers from 1998 to 2036."""
_MAX_REPEATED_FRACTION = 1 / 3
_MIN_REPEATS_TO_REJECT = 20

logger = logging.getLogger(__name__)


def make_ids_unique(source_name: str, gene_ids: np.ndarray) -> np.ndarray:
    """Suffix every row of a repeated id with its occurrence number, as in Y_RNA__2."""
    id_index = pd.Index(gene_ids, dtype=object)
    if id_index.is_unique:
        return gene_ids
    is_repeated = id_index.duplicated(keep=False)
    repeated_ids = gene_ids[is_repeated]
    _validate_repeat_count(source_name, len(gene_ids), repeated_ids)
    occurrences = pd.Series(repeated_ids).groupby(repeated_ids).cumcount() + 1
    suffixes = occurrences.astype(str).to_numpy(object)
    unique_ids = gene_ids.copy()
    for underscore_count in count(2):
        unique_ids[is_repeated] = repeated_ids + "_" * underscore_count + suffixes
        if pd.Index(unique_ids, dtype=object).is_unique:
            break
    logger.warning(
        "%s: %d rows share the gene ids %s. Each is kept, under a numbered id such as %r.",
        source_name,
        len(repeated_ids),
        format_name_list(pd.unique(repeated_ids)),
        unique_ids[is_repeated][0],
    )
    return unique_ids


def _validate_repeat_count(source_name: str, row_count: int, repeated_ids: np.ndarray) -> None:
    """Raise InputError if so many ids repeat that the rows are exons, transcripts or two tables."""
    distinct_ids = pd.unique(repeated_ids)
    repeat_count = len(repeated_ids) - len(distinct_ids)
    if repeat_count >= max(_MIN_REPEATS_TO_REJECT, _MAX_REPEATED_FRACTION * row_count):
        raise InputError(
            f"{source_name}: {repeat_count:,} of {row_count:,} rows repeat an earlier gene id, "
            f"such as {format_name_list(distinct_ids, 3)}. If they are exons or transcripts, sum "
            "the rows of each gene. Otherwise make a column of unique ids the first column."
        )


def warn_about_date_like_names(source_name: str, names: np.ndarray, noun: str) -> None:
    """Log a warning if any of `names` look like dates. `noun` is "id" or "symbol"."""
    candidates = pd.Series(names, dtype="str")
    candidates = candidates[candidates.str.match(r"\d|\w{3,4}[- ]\d")]  # a cheap prefilter
    is_date = candidates.str.fullmatch(_DATE_PATTERN)
    # If a tenth or more of the names are numbers, they are Entrez ids.
    if 10 * candidates.str.isdigit().sum() < len(names):
        is_date |= candidates.str.fullmatch(_DATE_SERIAL_PATTERN)
    if is_date.any():
        logger.warning(
            "%s: the gene %ss %s look like dates. A spreadsheet converts symbols such as MARCH1 "
            "and SEPT7 to dates: restore them from the original file.",
            source_name,
            noun,
            format_name_list(candidates[is_date].unique(), 30),
        )
