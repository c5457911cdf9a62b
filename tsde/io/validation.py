"""Validate a Dataset like input files, without copying its counts or loading lazy ones."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd
import xarray as xr

from tsde.errors import InputError
from tsde.io.counts.count_table import Counts
from tsde.io.counts.disk_array import (
    GENE_SAMPLE_DIMS,
    concatenate_blocks,
    iterate_gene_blocks,
    iterate_gene_slices,
)
from tsde.io.counts.gene_columns import is_summary_row, validate_unique_ids, warn_about_summary_rows
from tsde.io.counts.values import build_count_quantity, parse_values
from tsde.io.normalization.offsets import MAX_LOG_OFFSET
from tsde.io.samples.sample_sheet import load_sheet, parse_sheet
from tsde.io.source_table import SourceTable, convert_to_text
from tsde.io.study import assemble_study, extract_sample_sheet

_MAX_CENTERED_OFFSET = 2 * MAX_LOG_OFFSET
"""Subtracting a gene's mean can double the magnitude of an offset."""


def validate_study_shape(study: xr.Dataset) -> None:
    has_counts = isinstance(study, xr.Dataset) and "counts" in study
    if not has_counts or set(study["counts"].dims) != {"gene", "sample"}:
        raise InputError("a study has `counts(gene, sample)`. Make one with `tsde.read`.")


def validate_study(study: xr.Dataset) -> xr.Dataset:
    """Return `study` in the form that `read_study` gives. Raise InputError if it is invalid."""
    validate_study_shape(study)
    sheet, time_unit = parse_sheet(load_sheet(extract_sample_sheet(study), {}), (), {})
    table = SourceTable("the count table", pd.DataFrame(), "row")
    row_numbers = range(1, study.sizes["gene"] + 1)
    gene_ids = convert_to_text(pd.Series(study["gene"].to_numpy(), row_numbers))
    is_summary = is_summary_row(gene_ids)
    if is_summary.any():
        warn_about_summary_rows(gene_ids[is_summary])
        study = study.isel(gene=~is_summary.to_numpy())
        gene_ids = gene_ids[~is_summary]
    validate_unique_ids(table, gene_ids)

    values = _validate_counts(table, gene_ids, list(sheet.rows["sample"]), study["counts"].variable)
    gene_labels = _validate_gene_labels(study)
    offset = _validate_offset(study)
    counts = Counts(table.name, gene_ids.to_numpy(object), values, gene_labels, offset)
    validated = assemble_study(counts, sheet, time_unit or str(study.attrs.get("time_unit") or ""))
    if "library" in study.coords:  # a small subset of genes is too little to detect copied samples
        recorded_libraries = study["library"].to_numpy()
        detected_libraries = validated["library"].to_numpy()
        is_copy = recorded_libraries != study["sample"].to_numpy()
        validated["library"] = "sample", np.where(is_copy, recorded_libraries, detected_libraries)
    if "empty_roles" in study.attrs:
        validated.attrs["empty_roles"] = list(study.attrs["empty_roles"])
    return validated


def _validate_counts(
    table: SourceTable, gene_ids: pd.Series, sample_names: list[str], counts: xr.Variable
) -> xr.Variable:
    """Return `counts` as (gene, sample), copied only if `read_study` would give another dtype."""
    counts = counts.transpose(*GENE_SAMPLE_DIMS)
    quantity = build_count_quantity(allow_missing=True)
    header = pd.Index(sample_names)

    def parse_blocks() -> Iterator[np.ndarray]:
        for gene_slice in iterate_gene_slices(counts.shape):
            cells = pd.DataFrame(counts[gene_slice].to_numpy(), columns=header, copy=False)
            yield parse_values(replace(table, rows=cells), gene_ids.iloc[gene_slice], quantity)

    dtype = np.result_type(*{block.dtype for block in parse_blocks()})
    return counts if counts.dtype == dtype else concatenate_blocks(parse_blocks())


def _validate_gene_labels(study: xr.Dataset) -> dict[str, np.ndarray]:
    """Return those of the variables `ortholog`, `symbol` and `spike_in` that `study` has."""
    gene_labels = {}
    for name in ("ortholog", "symbol", "spike_in"):
        if name not in study:
            continue
        variable = study[name]
        is_mask = name == "spike_in"
        if variable.dims != ("gene",) or (is_mask and variable.dtype != bool):
            expected = "True or False" if is_mask else "a name"
            raise InputError(
                f"a study's `{name}` must have {expected} for each gene, got dimensions "
                f"{variable.dims} and dtype {variable.dtype}. Correct it, or drop it."
            )
        values = variable.to_numpy()
        if not is_mask:
            values = convert_to_text(pd.Series(values)).to_numpy(object)
        gene_labels[name] = values
    return gene_labels


def _validate_offset(study: xr.Dataset) -> xr.Variable | None:
    """Return the study's `offset` as float32 (gene, sample), or None if it has none."""
    if "offset" not in study:
        return None
    offset = study["offset"].variable
    if set(offset.dims) != set(GENE_SAMPLE_DIMS) or offset.dtype.kind not in "fiu":
        raise InputError(
            "a study's `offset` must have a natural log for each gene and sample, got dimensions "
            f"{offset.dims} and dtype {offset.dtype}."
        )
    offset = offset.transpose(*GENE_SAMPLE_DIMS)
    if not all((abs(block) <= _MAX_CENTERED_OFFSET).all() for block in iterate_gene_blocks(offset)):
        raise InputError(
            "a study's `offset` must have a natural log for each gene and sample, got a missing "
            f"value or a magnitude above {_MAX_CENTERED_OFFSET}."
        )
    if offset.dtype == np.float32:
        return offset
    return concatenate_blocks(block.astype(np.float32) for block in iterate_gene_blocks(offset))
