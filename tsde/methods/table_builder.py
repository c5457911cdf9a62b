"""Build the results table of any method, with a row for each gene in each tissue.

A screen is an analysis of several tissues, each of which is fitted separately.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from tsde.errors import make_damaged_error, make_unfinished_error, translate_read_errors
from tsde.stats.status import STATUS_LABELS, GeneStatus
from tsde.store.schema import GENE_NAME_VARIABLES, VariableSpec

type TissueDatasets = Mapping[str, xr.Dataset]
"""An analysis's variables by tissue. Outside a screen, the only key is ""."""

type ColumnFormats = Mapping[str, tuple[str, Callable[[Any], str]]]
"""By column: a heading, and a function that formats a value."""


@dataclass(frozen=True, kw_only=True)
class TableLayout:
    """What the summaries, which all methods share, need to know about one method's table."""

    contrast_column: str
    """The column that names the contrast of each row's strongest effect."""
    hit_columns: tuple[str, ...]
    """The columns that are copied to the table of hits."""
    summary_formats: ColumnFormats
    """The columns that the terminal shows for the top-ranked genes."""
    is_ascending_by_sort_key: Mapping[str, bool]
    """The columns that order the genes of one pair of conditions, best first."""
    untested_pair_status: str
    """The status of a tested gene that one pair of conditions could not test."""
    lists_genes_without_hits: bool = False
    """Whether the terminal shows the best genes even if none is significant."""


class CodedColumn(NamedTuple):
    """A text column as indices into `labels`. A code of -1 is a missing value."""

    labels: Any
    codes: np.ndarray


def is_screen(datasets: TissueDatasets) -> bool:
    return "" not in datasets


def read_variable(dataset: xr.Dataset, spec: VariableSpec) -> xr.Variable:
    """Read a variable. One that is newer than the stored analysis has its fill value throughout."""
    if spec.name in dataset:
        with translate_read_errors():
            return dataset.variables[spec.name].compute()
    if spec.first_schema_version <= dataset.attrs.get("schema_version", 1):
        raise make_damaged_error(f"its `{spec.name}` is missing")
    shape = [dataset.sizes.get(dim, 0) for dim in spec.dims]
    dtype = object if spec.dtype == "str" else spec.dtype
    return xr.Variable(spec.dims, np.full(shape, spec.fill, dtype))


def read_coordinate(dataset: xr.Dataset, name: str) -> xr.Variable:
    if name not in dataset.variables:
        raise make_damaged_error(f"its `{name}` is missing")
    with translate_read_errors():
        return dataset.variables[name].to_base_variable().compute()


def validate_complete(statuses: np.ndarray, analysis_name: str, scope: str) -> None:
    """Raise StoreError if any of `statuses` is pending. `scope` names their tissues."""
    done_count = np.count_nonzero(statuses != GeneStatus.PENDING)
    if done_count < statuses.size:
        progress = f"{done_count:,} of {statuses.size:,} genes{scope} are done"
        raise make_unfinished_error(analysis_name, progress)


def load_variables(
    datasets: TissueDatasets,
    variables: Iterable[VariableSpec],
    names: Sequence[str],
    analysis_name: str,
) -> TissueDatasets:
    """Read the variables or dimensions `names`, their labels, `status` and the genes' names.

    Raise StoreError for an unfinished analysis: an FDR over a subset of genes would be wrong.
    """
    specs = {spec.name: spec for spec in variables}
    statuses = [read_variable(dataset, specs["status"]) for dataset in datasets.values()]
    scope = " in all tissues" if len(datasets) > 1 else ""
    validate_complete(np.stack(statuses), analysis_name, scope)

    # Every tissue has a copy of the genes' names, which take the longest to read.
    first_dataset = next(iter(datasets.values()))
    gene_ids = read_coordinate(first_dataset, "gene")
    if (gene_ids.to_numpy() == "").any():
        raise make_damaged_error("some gene ids are missing")
    gene_names = {
        name: read_coordinate(first_dataset, name)
        for name in GENE_NAME_VARIABLES
        if name in first_dataset
    }
    selected_specs = [specs[name] for name in names if name in specs]
    dims = {dim for spec in selected_specs for dim in spec.dims} - {"gene"}
    dims |= set(names) - set(specs)
    loaded = {}
    for (tissue, dataset), status in zip(datasets.items(), statuses, strict=True):
        data = {spec.name: read_variable(dataset, spec) for spec in selected_specs}
        labels = {dim: read_coordinate(dataset, dim) for dim in dims}
        coordinates = xr.Coordinates({"gene": gene_ids, **labels}, indexes={})
        loaded[tissue] = xr.Dataset(
            {**data, **gene_names, "status": status}, coordinates, dataset.attrs
        )
    return loaded


def stack_tissues(datasets: TissueDatasets, name: str) -> np.ndarray:
    """Return a (gene,) variable as (gene, tissue)."""
    return np.stack([dataset[name].to_numpy() for dataset in datasets.values()], axis=1)


def stack_by_label(datasets: TissueDatasets, name: str, dim: str, labels: list[str]) -> np.ndarray:
    """Return a (`dim`, gene) variable as (gene, tissue, label); NaN for an absent label."""
    gene_count = next(iter(datasets.values())).sizes["gene"]
    values = np.full((gene_count, len(datasets), len(labels)), np.nan)
    for tissue_index, dataset in enumerate(datasets.values()):
        label_indices = [labels.index(label) for label in dataset[dim].to_numpy()]
        values[:, tissue_index, label_indices] = dataset[name].to_numpy().T
    return values


def build_status_column(datasets: TissueDatasets) -> CodedColumn:
    return CodedColumn(list(STATUS_LABELS), stack_tissues(datasets, "status"))


def build_gene_columns(dataset: xr.Dataset) -> dict[str, np.ndarray]:
    """Return the ids and any symbols, as (gene, 1). A gene without a symbol has None."""
    columns = {
        name: dataset[name].to_numpy().astype(object)[:, None]
        for name in ("gene", "symbol")
        if name in dataset
    }
    if "symbol" in columns:
        columns["symbol"][columns["symbol"] == ""] = None
    return columns


def broadcast_column(values: np.ndarray | CodedColumn, shape: tuple[int, int], order: Any) -> Any:
    """Broadcast `values` to `shape`, flatten them, and select the rows `order`.

    Text is converted to pandas' string dtype before it is repeated, which saves time and memory.
    """
    if not isinstance(values, CodedColumn):
        if values.dtype.kind not in "OUT":
            return np.broadcast_to(values, shape).ravel()[order]
        values = CodedColumn(values.ravel(), np.arange(values.size).reshape(values.shape))
    codes = np.broadcast_to(values.codes, shape).ravel()[order]
    return pd.array(values.labels, "str").take(codes, allow_fill=True)


def build_sorted_table(
    datasets: TissueDatasets, columns: Mapping[str, Any], sort_keys: Iterable[np.ndarray]
) -> pd.DataFrame:
    """Return the table of `columns`, in ascending order of `sort_keys` and then of the names.

    Columns and keys broadcast to (gene, tissue).
    """
    first_dataset = next(iter(datasets.values()))
    gene_ids = first_dataset["gene"].to_numpy()
    tissues = np.array(list(datasets), object)
    shape = len(gene_ids), len(tissues)

    gene_ranks = np.argsort(np.argsort(gene_ids.astype(np.dtypes.StringDType())))
    name_ranks = gene_ranks[:, None] * len(tissues) + np.argsort(np.argsort(tissues))
    keys = [np.broadcast_to(key, shape).ravel() for key in [*sort_keys, name_ranks]]
    order = np.lexsort(keys[::-1])
    del keys

    # Ids as Python strings need the most memory, so they are converted and freed first.
    table = {
        name: broadcast_column(values, shape, order)
        for name, values in build_gene_columns(first_dataset).items()
    }
    other_columns = {"tissue": tissues, **columns} if is_screen(datasets) else dict(columns)
    if "ortholog" in first_dataset:
        other_columns["ortholog"] = first_dataset["ortholog"].to_numpy()[:, None]
    table |= {
        name: broadcast_column(values, shape, order) for name, values in other_columns.items()
    }
    return pd.DataFrame(table, copy=False)


def format_fdr_rule(fdr: float, *, ascii_only: bool) -> str:
    return f"q {'<=' if ascii_only else '≤'} {fdr:g}"
