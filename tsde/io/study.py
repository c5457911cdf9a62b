"""Join counts and a sample sheet into a study: the Dataset that is the input of every analysis."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd
import xarray as xr

from tsde.errors import InputError
from tsde.io.counts.count_table import Counts, CountTable
from tsde.io.counts.species import TwoSpeciesTables
from tsde.io.counts.values import build_count_quantity
from tsde.io.formats.anndata import is_anndata, read_anndata
from tsde.io.formats.quantifier_files import QuantifierFiles
from tsde.io.formats.sources import Source
from tsde.io.normalization.user_normalization import NormalizationOptions
from tsde.io.samples.column_roles import warn_about_unused_time_columns
from tsde.io.samples.duplicates import find_original_samples
from tsde.io.samples.sample_sheet import load_sheet, parse_sheet
from tsde.io.samples.technical_replicates import sum_technical_replicates
from tsde.io.source_table import SourceTable, build_name_key
from tsde.paths import expand_home

_NUMERIC_COLUMNS = ("time", "size_factor")


def read_study(
    counts: Any,
    samples: Any,
    *,
    columns: Mapping[str, str],
    stages: str | Sequence[str],
    time_of: Mapping[str, str | float],
    orthologs: Source | None,
    tx2gene: Source | None,
    strand: str | None,
    normalization: NormalizationOptions,
    allow_missing: bool,
) -> xr.Dataset:
    """Read and validate `counts` and `samples`. The parameters are those of `tsde.read`."""
    sources = list(counts) if isinstance(counts, list | tuple) else [counts]
    anndata_input = None
    if len(sources) == 1 and is_anndata(sources[0]):
        anndata_input = read_anndata(sources[0])
        sources = [anndata_input.counts]
    if (samples is None and anndata_input is None) or not sources:
        raise InputError("give the counts and a sample sheet, or an AnnData that holds both.")
    default_time_unit = None
    if anndata_input is not None and samples is None:
        samples = anndata_input.samples
        if "time" not in columns:
            default_time_unit = anndata_input.time_unit

    text_sheet = load_sheet(samples, columns)
    normalization.validate_combination(text_sheet)
    reader = _open_counts(sources, text_sheet, orthologs, tx2gene, strand)
    sheet, time_unit = parse_sheet(reader.select_samples(text_sheet), stages, time_of)
    warn_about_unused_time_columns(text_sheet.rows, columns)
    parsed_counts = reader.read_counts(sheet, build_count_quantity(allow_missing))
    if anndata_input is not None:
        parsed_counts = anndata_input.add_optional_variables(parsed_counts, sheet)
    parsed_counts, sheet = normalization.apply_options(parsed_counts, sheet)
    parsed_counts, sheet = sum_technical_replicates(parsed_counts, sheet, columns.get("library"))
    study = assemble_study(parsed_counts, sheet, time_unit or default_time_unit)
    if empty_roles := sorted(role for role, header in columns.items() if not header):
        study.attrs["empty_roles"] = empty_roles
    return study


def _open_counts(
    sources: list[Any],
    sheet: SourceTable,
    orthologs: Source | None,
    tx2gene: Source | None,
    strand: str | None,
) -> CountTable | QuantifierFiles | TwoSpeciesTables:
    """Return the reader for `sources`: one table, a file per sample, or two species' tables."""
    paths = [expand_home(source) for source in sources if isinstance(source, str | os.PathLike)]
    if orthologs is None and len(paths) == len(sources) and (len(paths) > 1 or paths[0].is_dir()):
        return QuantifierFiles.from_paths(paths, sheet, tx2gene, strand)
    if tx2gene is not None or strand:
        raise InputError("--tx2gene and --strand need a directory with a file for each sample.")
    if len(sources) != (1 if orthologs is None else 2):
        raise InputError(
            f"got {len(sources)} count table(s). Give one count table, or two species' tables "
            "and --orthologs."
        )
    if orthologs is None:
        return CountTable.from_source(sources[0], sheet, "the count table")
    return TwoSpeciesTables.from_sources(sources, sheet, orthologs)


def assemble_study(counts: Counts, sheet: SourceTable, time_unit: str | None) -> xr.Dataset:
    """Return the study Dataset. Its coordinate `library` names the original of a copied sample."""
    rows = sheet.rows.copy()
    original_indices = find_original_samples(sheet, counts.values)
    is_repeat = rows["sample"].map(build_name_key).duplicated()
    rows.loc[is_repeat, "sample"] += " (" + rows.loc[is_repeat, "condition"] + ")"
    rows["library"] = rows["sample"].to_numpy()[original_indices]
    sample_coords = {
        name: ("sample", column.to_numpy(float if name in _NUMERIC_COLUMNS else object))
        for name, column in rows.items()
    }
    gene_labels = {"gene": counts.gene_ids} | counts.gene_labels
    gene_coords = {name: ("gene", labels) for name, labels in gene_labels.items()}
    variables = {"counts": counts.values}
    if counts.offset is not None:
        variables["offset"] = counts.offset
    attrs = {"time_unit": time_unit} if time_unit else {}
    return xr.Dataset(variables, gene_coords | sample_coords, attrs)


def extract_sample_sheet(study: xr.Dataset) -> pd.DataFrame:
    """Return the sample sheet from which `read_study` would reproduce the samples of `study`."""
    names = [
        name
        for name, variable in study.variables.items()
        if variable.dims == ("sample",)
        and name != "library"
        and (name in study.coords or name == "size_factor")
    ]
    return pd.DataFrame({name: study[name].to_numpy() for name in names})


def extract_input_tables(study: xr.Dataset) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the count table and sample sheet from which `read_study` would reproduce `study`."""
    counts = study["counts"].transpose("gene", "sample").to_pandas()
    return pd.DataFrame(counts).reset_index(), extract_sample_sheet(study)
