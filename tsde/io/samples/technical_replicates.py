"""Sum the samples that are lanes or runs of one library.

As replicates they would make the model underestimate the dispersion, which causes false positives.
"""

import logging
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

import numpy as np
import pandas as pd
import xarray as xr

from tsde.errors import format_name_list
from tsde.io.counts.count_table import Counts
from tsde.io.counts.disk_array import concatenate_blocks, iterate_gene_blocks
from tsde.io.samples.column_roles import LIBRARY_COLUMN
from tsde.io.samples.groupings import is_constant_within
from tsde.io.samples.header_patterns import is_sequencing_run_header
from tsde.io.samples.sample_sheet import join_labels
from tsde.io.source_table import SourceTable
from tsde.stats.poisson import ReplicateNoise

_DESIGN_CELL_COLUMNS = "tissue", "condition", "time"
_REPLICATE_COLUMNS = *_DESIGN_CELL_COLUMNS, "subject", "replicate"
"""The columns that identify a biological replicate, and so are constant within a library."""
_LIBRARY_HEADER = re.compile(r"(library|lib)(_?(column|id|name))?")
_MAX_BLOCK_COUNT = 8
"""The number of gene blocks from which the noise is estimated."""
_ILLUMINA_LANE = r"[_.-]L00[1-8](?=$|[_.-])"

logger = logging.getLogger(__name__)


def sum_technical_replicates(
    counts: Counts, sheet: SourceTable, library_option: str | None
) -> tuple[Counts, SourceTable]:
    """Return one sample for each library. `library_option` is the value of `--column library=`."""
    if library_option == "":
        return counts, sheet
    rows = sheet.rows
    if library_option:
        library_labels = rows[LIBRARY_COLUMN]
        evidence = f"by the column {library_option!r}"
        _validate_library_labels(sheet, library_labels)
    elif detected_libraries := _detect_libraries(counts, rows):
        library_labels, evidence = detected_libraries
    else:
        return counts, sheet
    if library_labels.is_unique:
        return counts, sheet
    logger.warning(
        "%d samples are summed to %d libraries, %s. To keep them apart, add --column library=.",
        len(library_labels),
        library_labels.nunique(),
        evidence,
    )
    summed_counts = _sum_counts(counts, rows, library_labels)
    return summed_counts, replace(sheet, rows=_merge_rows(rows, library_labels))


def _detect_libraries(counts: Counts, rows: pd.DataFrame) -> tuple[pd.Series, str] | None:
    """Return each sample's library and the evidence for it, or None if all are distinct."""
    cell_codes = _number_groups(rows, _DESIGN_CELL_COLUMNS)
    replicate_codes = _number_groups(rows, _REPLICATE_COLUMNS)
    if cell_codes.is_unique:
        return None
    count_subset = np.vstack(list(islice(iterate_gene_blocks(counts.values), _MAX_BLOCK_COUNT)))
    noise = ReplicateNoise.from_counts(count_subset, cell_codes.to_numpy())
    poisson_clusters = pd.Series(noise.cluster_poisson_samples(), rows.index)
    run_columns = [
        rows[name] for name in rows if is_sequencing_run_header(name) and not rows[name].is_unique
    ]

    for labels, evidence in _iterate_library_candidates(rows, run_columns):
        if labels.is_unique or (labels == "").any():
            continue
        if not is_constant_within(replicate_codes, labels):
            continue
        # Labels that only repeat the condition and time may name groups of biological replicates.
        has_replicates_left = (labels.groupby(cell_codes).nunique() > 1).mean() > 0.5
        is_plausible = has_replicates_left and not noise.is_biological(pd.factorize(labels)[0])
        if is_plausible or is_constant_within(poisson_clusters, labels):
            return labels, evidence

    def has_distinct_runs(groups: pd.Series) -> bool:
        return any(pd.MultiIndex.from_arrays([groups, runs]).is_unique for runs in run_columns)

    def name_groups(groups: pd.Series) -> pd.Series:
        return rows["sample"].groupby(groups).transform(join_labels)

    close_clusters = replicate_codes
    if run_columns:
        close_clusters = pd.Series(noise.cluster_close_samples(), rows.index)
    for groups in replicate_codes, close_clusters:
        is_one_replicate = has_distinct_runs(groups) and is_constant_within(replicate_codes, groups)
        if is_one_replicate and noise.is_technical(groups.to_numpy()):
            return name_groups(groups), "since they are runs of one replicate"
    if poisson_clusters.is_unique:
        return None
    is_technical = noise.is_technical(poisson_clusters.to_numpy())
    has_evidence = is_technical or has_distinct_runs(poisson_clusters)
    if has_evidence and is_constant_within(replicate_codes, poisson_clusters):
        return name_groups(poisson_clusters), "since they differ by Poisson noise alone"
    example_cluster = poisson_clusters[poisson_clusters.duplicated()].iloc[0]
    logger.warning(
        "%d samples, such as %s, differ from a replicate by Poisson noise alone. If they are lanes "
        "or runs of one library, DyNB's calls will include false ones: give each library's samples "
        "one label in the column 'library', and one replicate label.",
        poisson_clusters.duplicated(keep=False).sum(),
        format_name_list(rows["sample"][poisson_clusters == example_cluster], 2),
    )
    return None


def _iterate_library_candidates(
    rows: pd.DataFrame, run_columns: list[pd.Series]
) -> Iterator[tuple[pd.Series, str]]:
    """Yield the labelings that may name libraries, each with its evidence for the log message."""
    for name in filter(_LIBRARY_HEADER.fullmatch, rows):
        yield rows[name], f"by the column {name.removesuffix('_column')!r}"
    name_evidence = "since their names differ only in the lane"
    yield rows["sample"].str.replace(_ILLUMINA_LANE, "", regex=True), name_evidence
    for runs in run_columns:
        # A number at the end of a sample name is as likely to be the replicate as the run.
        if not runs.str.isdigit().any():
            names = map(str.removesuffix, rows["sample"], runs, strict=True)
            yield pd.Series(names, rows.index).str.rstrip("_-. "), name_evidence


def _validate_library_labels(sheet: SourceTable, library_labels: pd.Series) -> None:
    """Raise InputError if a label is empty, or a library spans several biological replicates."""
    is_empty = library_labels == ""
    if is_empty.any():
        raise sheet.make_error(
            "the library is empty. Fill it in, or remove the row.", is_empty.idxmax()
        )
    for name in sheet.rows.columns.intersection(_REPLICATE_COLUMNS):
        column = sheet.rows[name]
        is_conflict = column != column.groupby(library_labels).transform("first")
        if is_conflict.any():
            line_number = is_conflict.idxmax()
            raise sheet.make_error(
                f"the samples of the library {library_labels[line_number]!r} differ in their "
                f"{name}. Give them the same {name}, or name another column with --column "
                "library=NAME.",
                line_number,
            )


def _sum_counts(counts: Counts, rows: pd.DataFrame, library_labels: pd.Series) -> Counts:
    """Return `counts` summed by library, with offsets of log(depth-weighted mean exp(offset))."""
    library_codes = pd.factorize(library_labels)[0]
    sample_order = np.lexsort([rows["sample"].to_numpy(str), library_codes])
    library_starts = np.flatnonzero(np.diff(library_codes[sample_order], prepend=-1))

    def sum_samples(block: np.ndarray) -> np.ndarray:
        return np.add.reduceat(block[..., sample_order], library_starts, axis=-1)

    def average_offsets(offset: xr.Variable) -> Iterator[np.ndarray]:
        if "size_factor" in rows:
            depths = rows["size_factor"].to_numpy(float)
        else:
            count_blocks = iterate_gene_blocks(counts.values)
            depths = 1 + sum(np.nansum(block, axis=0) for block in count_blocks)
        for block in iterate_gene_blocks(offset):
            mean_factors = sum_samples(np.exp(block) * depths) / sum_samples(depths)
            yield np.log(mean_factors).astype(np.float32)

    values = concatenate_blocks(map(sum_samples, iterate_gene_blocks(counts.values)))
    offset = None if counts.offset is None else concatenate_blocks(average_offsets(counts.offset))
    return replace(counts, values=values, offset=offset)


def _merge_rows(rows: pd.DataFrame, library_labels: pd.Series) -> pd.DataFrame:
    """Return one row per library, with summed size factors and joined labels."""
    merged_rows = rows.assign(sample=library_labels)
    for name in rows.columns.drop(["sample", "time"]):
        aggregation = "sum" if name == "size_factor" else join_labels
        merged_rows[name] = rows[name].groupby(library_labels).transform(aggregation)
    return merged_rows[~library_labels.duplicated()]


def _number_groups(rows: pd.DataFrame, column_names: tuple[str, ...]) -> pd.Series:
    """Return a code for each combination of values in those `column_names` that `rows` has."""
    return rows.groupby([name for name in column_names if name in rows]).ngroup()
