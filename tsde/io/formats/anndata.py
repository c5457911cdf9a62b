"""Convert between studies and AnnData, whose observations are samples and variables are genes."""

import logging
import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import fsspec
import numpy as np
import pandas as pd
import xarray as xr

from tsde.errors import InputError
from tsde.extras import import_optional
from tsde.io.counts.count_table import Counts
from tsde.io.counts.disk_array import GENE_SAMPLE_DIMS
from tsde.io.counts.gene_columns import SYMBOL_HEADER
from tsde.io.formats.sources import translate_source_errors
from tsde.io.normalization.default_lengths import get_pytximport_lengths, has_pytximport_lengths
from tsde.io.normalization.offsets import read_stored_offsets
from tsde.io.samples.column_roles import normalize_header
from tsde.io.samples.sample_sheet import MAX_SAMPLES
from tsde.io.source_table import SourceTable, build_name_key
from tsde.stats.count_statistics import CountStatistics

if TYPE_CHECKING:
    from anndata import AnnData

_FALLBACK_COUNT_LAYERS = ("raw_counts", "raw", "count")
_H5AD_ELEMENTS = ("X", "var", "layers", "uns", "obsm", "raw")
_BYTES_PER_BLOCK = 2**22

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class AnnDataInput:
    """The contents of an AnnData, as the tables and settings that `read_study` takes."""

    counts: SourceTable
    samples: SourceTable
    offsets: SourceTable | None
    spike_in_ids: list[str]
    time_unit: str | None
    find_lengths: Callable[[], SourceTable] | None

    def add_optional_variables(self, counts: Counts, sheet: SourceTable) -> Counts:
        """Return `counts` with the offsets, spike-ins or lengths that tsde or pytximport stored."""
        counts = replace(counts, find_lengths=self.find_lengths)
        if self.offsets is not None:
            counts = replace(counts, offset=read_stored_offsets(self.offsets, sheet, counts))
        if self.spike_in_ids:
            is_spike_in = pd.Index(counts.gene_ids).isin(self.spike_in_ids)
            counts = replace(counts, gene_labels=counts.gene_labels | {"spike_in": is_spike_in})
        return counts


def is_anndata(source: object) -> bool:
    """Return whether `source` is an AnnData or the path of an .h5ad file."""
    if isinstance(source, str | os.PathLike):
        return os.fspath(source).lower().endswith(".h5ad")
    # An AnnData can exist only if anndata is imported already, which avoids its slow import.
    return "anndata" in sys.modules and isinstance(source, sys.modules["anndata"].AnnData)


def read_anndata(source: Any) -> AnnDataInput:
    """Return the tables in `source`, an AnnData or the path of an .h5ad file."""
    is_path = isinstance(source, str | os.PathLike)
    source_name = os.fspath(source) if is_path else "the AnnData"
    data: Any = _load_h5ad(source_name) if is_path else source
    _validate_sample_count(source_name, data.n_obs)
    matrix, var = _select_counts(source_name, data)

    def build_gene_frame(values: np.ndarray, gene_ids: pd.Index = var.index) -> pd.DataFrame:
        return pd.DataFrame(values.T, gene_ids.rename("gene"), data.obs_names, copy=False)

    def find_lengths() -> SourceTable:
        lengths = build_gene_frame(get_pytximport_lengths(source_name, data, matrix))
        return SourceTable.from_frame(lengths, f"obsm['length'] of {source_name}", "variable")

    counts = build_gene_frame(matrix)
    if symbol_headers := [name for name in var if SYMBOL_HEADER.fullmatch(build_name_key(name))]:
        counts.insert(0, "symbol", var[symbol_headers[0]].to_numpy(), allow_duplicates=True)
    # The sample names are obs_names, even if obs has a column `sample`.
    samples = data.obs.rename(
        columns=lambda header: "sample_column" if normalize_header(header) == "sample" else header
    )
    offsets = None
    spike_in_ids = []
    time_unit = None
    if "tsde" in data.uns:  # in other tools' files, these keys may have another meaning
        if "offset" in data.layers:
            frame = build_gene_frame(_convert_to_dense(data.layers["offset"]), data.var_names)
            offsets = SourceTable.from_frame(frame, source_name, "variable")
        if "spike_in" in data.var:
            spike_in_ids = list(data.var_names[data.var["spike_in"]])
        time_unit = data.uns["tsde"].get("time_unit") or None
    return AnnDataInput(
        SourceTable.from_frame(counts, source_name, "variable"),
        SourceTable.from_frame(samples.rename_axis("sample"), f"obs of {source_name}"),
        offsets,
        spike_in_ids,
        time_unit,
        find_lengths if has_pytximport_lengths(data) else None,
    )


def _select_counts(source_name: str, data: Any) -> tuple[np.ndarray, pd.DataFrame]:
    """Return the counts as (sample, gene), and their `var`.

    X is often normalized in place, after the counts were copied to a layer or to `raw`. But `raw`
    often holds logs, so without a layer 'counts' the matrix is chosen by its values.
    """
    if "counts" in data.layers:
        candidates = {"the layer 'counts'": (data.layers["counts"], data.var)}
    else:
        candidates = {} if data.X is None else {"X": (data.X, data.var)}
        for key in _FALLBACK_COUNT_LAYERS:
            if key in data.layers:
                candidates[f"the layer {key!r}"] = data.layers[key], data.var
        if data.raw is not None:
            candidates["raw.X"] = data.raw.X, data.raw.var
    if not candidates:
        raise InputError(
            f"{source_name}: it has neither X nor a layer 'counts'. Put the counts in one."
        )
    matrices = {label: _convert_to_dense(matrix) for label, (matrix, _) in candidates.items()}
    best_label = next(iter(matrices))
    if len(matrices) > 1:
        best_label = max(matrices, key=lambda label: _score_as_counts(matrices[label]))
    if best_label != "X" or len(matrices) > 1:
        logger.info("Counts are taken from %s of %s.", best_label, source_name)
    return matrices[best_label], candidates[best_label][1]


def _score_as_counts(matrix: np.ndarray) -> int:
    """Return 2 if `matrix`, (sample, gene), has integer counts, 1 for estimated counts, else 0."""
    if not matrix.size or (matrix < 0).any():
        return 0
    statistics = CountStatistics.from_blocks([matrix.T])
    totals = statistics.library_totals
    has_nonintegers = bool(statistics.noninteger_fraction)
    is_depth_scaled = has_nonintegers and np.allclose(totals, totals[0], rtol=1e-4)
    if is_depth_scaled or statistics.describe_apparent_unit():
        return 0
    return 1 if has_nonintegers else 2


def _convert_to_dense(values: Any) -> np.ndarray:
    values = values.to_memory() if hasattr(values, "to_memory") else values
    return values.toarray() if hasattr(values, "toarray") else np.asarray(values)


def _load_h5ad(path: str) -> AnnData:
    anndata = import_optional("anndata", f"{path}: AnnData")
    h5py = import_optional("h5py", f"{path}: AnnData")
    with (
        translate_source_errors(path, "the AnnData"),
        fsspec.open(path) as file,
        h5py.File(file) as root,
    ):
        if not {"obs", "var"} <= set(root):
            raise ValueError("this is not an AnnData, since it lacks obs or var")
        obs = anndata.io.read_elem(root["obs"])
        _validate_sample_count(path, len(obs))  # before reading gigabytes of single-cell counts
        elements = {key: anndata.io.read_elem(root[key]) for key in _H5AD_ELEMENTS if key in root}
        return anndata.AnnData(obs=obs, **elements)


def _validate_sample_count(source_name: str, sample_count: int) -> None:
    if sample_count > MAX_SAMPLES:
        raise InputError(
            f"{source_name}: it has {sample_count:,} observations, and the limit is "
            f"{MAX_SAMPLES:,} samples. If they are cells, sum those of each sample first."
        )


def build_anndata(study: xr.Dataset, obs: pd.DataFrame, results: pd.DataFrame | None) -> AnnData:
    """Return `study` as an AnnData, with the sample sheet `obs`, and any `results` in `var`."""
    anndata = import_optional("anndata", "AnnData")
    gene_columns = {
        name: variable.to_numpy()
        for name, variable in study.variables.items()
        if variable.dims == ("gene",)
    }
    var = pd.DataFrame(gene_columns, study["gene"].to_numpy()).drop(columns="gene", errors="ignore")
    if results is not None:
        gene_results = _pivot_by_gene(results, var.index)
        var = var.join(gene_results.drop(columns=var.columns, errors="ignore"))
    matrices = {
        name: np.array(study[name].transpose(*GENE_SAMPLE_DIMS).to_numpy().T, order="C")
        for name in ("counts", "offset")
        if name in study
    }
    return anndata.AnnData(
        matrices.pop("counts"),
        obs=_convert_to_h5ad_dtypes(obs.set_index("sample")),
        var=_convert_to_h5ad_dtypes(var.rename_axis("gene")),
        layers=matrices,
        uns={"tsde": {"time_unit": study.attrs.get("time_unit", "")}},
    )


def iterate_h5ad_blocks(data: AnnData) -> Iterator[bytes]:
    """Yield the .h5ad file of `data` in blocks, since anndata writes only to a local path."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "study.h5ad")
        data.write_h5ad(path)
        with path.open("rb") as file:
            while block := file.read(_BYTES_PER_BLOCK):
                yield block


def _pivot_by_gene(results: pd.DataFrame, gene_ids: pd.Index) -> pd.DataFrame:
    """Return `results` with one row per gene. A screen's columns are repeated for each tissue."""
    if "gene" not in results or not results["gene"].isin(gene_ids).all():
        raise InputError(
            "the table must have a column 'gene' with this study's genes. Give the table that "
            "`tsde.results` returned."
        )
    if not results["gene"].duplicated().any():
        return results.set_index("gene")
    if "tissue" not in results or results.duplicated(["gene", "tissue"]).any():
        raise InputError(
            "the table has several rows for a gene. Keep one for each gene and tissue."
        )
    label_columns = [name for name in ("symbol", "ortholog") if name in results]
    groups = results.drop(columns=label_columns).set_index("gene").groupby("tissue", sort=False)
    frames = (rows.drop(columns="tissue").add_suffix(f"_{tissue}") for tissue, rows in groups)
    return pd.concat(frames, axis="columns").rename(columns=lambda name: name.replace("/", "_"))


def _convert_to_h5ad_dtypes(frame: pd.DataFrame) -> pd.DataFrame:
    """Return `frame` with text as objects: anndata before 0.13 cannot write pandas 3 strings."""
    columns = {}
    for name, column in frame.items():
        if pd.api.types.infer_dtype(column) in ("string", "categorical"):
            codes, labels = pd.factorize(column.astype(object))
            columns[name] = pd.Categorical.from_codes(codes, pd.Index(labels, dtype=object))
        elif column.dtype == object:
            columns[name] = column.astype("boolean").array
        else:
            columns[name] = column.to_numpy()
    return pd.DataFrame(columns, frame.index.astype(object))
