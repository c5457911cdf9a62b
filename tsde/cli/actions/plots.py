"""The actions of `tsde plot` and `report`. Each imports only its own plotting library."""

from collections.abc import Iterator, Sequence
from pathlib import PurePath
from typing import Any

import numpy as np
import pandas as pd

from tsde.cli.display import format_ascii_significance_rule, print_message, show_written_files
from tsde.cli.file_names import build_file_stem, resolve_output_directory
from tsde.errors import InputError
from tsde.io.formats.table_writer import FORMAT_SUFFIXES
from tsde.store.directory import Directory, resolve_address
from tsde.store.manifest import write_files
from tsde.store.study import StudyStore
from tsde.summary.analysis_results import AnalysisResults
from tsde.summary.opening import open_analyses, open_results

_DOTS_PER_INCH = 300


def write_plots(
    directory: str,
    gene_names: Sequence[str],
    out: str | None,
    image_format: str,
    tissue: str | None,
    linear: bool,
    comparison: str | None,
    cluster_count: int | None,
    **options: Any,
) -> None:
    from tsde.report.figures.overview import iterate_overview_figures
    from tsde.report.figures.style import render_figure

    results = open_results(directory, **options)
    output_directory = resolve_output_directory(directory, out, "plots")
    if comparison is not None:
        results = results.select_comparison(comparison)
    if gene_names:
        figures = _iterate_gene_figures(results, gene_names, tissue, log=not linear)
    else:
        figures = iterate_overview_figures(results, tissue, cluster_count)
    contents = {}
    for name_parts, figure in figures:
        file_name = f"{build_file_stem(results.name, *name_parts)}.{image_format}"
        contents[file_name] = render_figure(figure, image_format, _DOTS_PER_INCH)
    write_files(output_directory, contents)
    print_message(f"Thresholds: {format_ascii_significance_rule(results)}")
    show_written_files(output_directory, list(contents))


def write_report(
    directory: str, out: str | None = None, cluster_count: int | None = None, **options: Any
) -> None:
    from tsde.report.page.build import render_page

    if out is None:
        output_directory, name = StudyStore.from_directory(directory).directory, "report.html"
    else:
        output_directory, name = Directory.from_file_address(resolve_address(out))
    suffix = PurePath(name).suffix
    if suffix.lower() in FORMAT_SUFFIXES - {".html", ".htm"}:
        raise InputError(f"cannot write the report as {suffix} ({name}). End the name with .html.")
    analyses = open_analyses(directory, **options)
    page = render_page(analyses, cluster_count).encode()
    write_files(output_directory, {name: page})
    for results in analyses:
        print_message(f"Thresholds of {results.name}: {format_ascii_significance_rule(results)}")
    print_message(f"Report: {output_directory / name} ({len(page) / 1e6:.1f} MB)")


def _iterate_gene_figures(
    results: AnalysisResults, gene_names: Sequence[str], tissue: str | None, *, log: bool
) -> Iterator[tuple[tuple[str | None, ...], Any]]:
    """Yield each figure with the parts of its file name. The id replaces a repeated symbol."""
    from tsde.report.figures.gene import build_gene_figure
    from tsde.report.figures.overview import get_file_label

    lookup = results.gene_lookup
    is_ambiguous = pd.Series(lookup.display_names).str.casefold().duplicated(keep=False)
    unique_names = np.where(is_ambiguous, lookup.ids, lookup.display_names).tolist()
    for gene_index in lookup.find_indices(gene_names):
        name_parts = "gene", unique_names[gene_index], tissue, get_file_label(results)
        yield name_parts, build_gene_figure(results, gene_index, tissue, is_log_scale=log)
