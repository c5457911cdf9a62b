"""Write an analysis's results table and its side tables."""

from dataclasses import replace

import pandas as pd

from tsde.errors import StoreError, UnreachableError
from tsde.io.formats.table_writer import TableFileName
from tsde.io.formats.text_writer import iterate_text_blocks
from tsde.store.analysis import AnalysisStore
from tsde.store.directory import Directory
from tsde.store.manifest import EncodedTable, write_table
from tsde.summary.analysis_results import AnalysisResults, ThresholdValues, resolve_thresholds
from tsde.summary.formatting import format_threshold_options
from tsde.summary.run_summary import (
    SummaryPart,
    summarize_genes,
    summarize_replicates,
    summarize_tissues,
)
from tsde.summary.screen import genes_by_tissue, tissue_summary
from tsde.summary.time_differences import build_replicate_table, build_time_difference_table


def get_table_name(analysis_name: str) -> str:
    """Return the file name of an analysis's table in its output directory."""
    return f"{analysis_name}.tsv"


def write_tables(
    analysis: AnalysisStore, thresholds: ThresholdValues, address: str | None = None
) -> list[SummaryPart]:
    """Write the table to `address`, by default in the output directory, and return a summary.

    The thresholds of the table in the output directory become the analysis's defaults.
    """
    default_location = analysis.store.directory, get_table_name(analysis.name)
    directory, name = default_location if address is None else Directory.from_file_address(address)
    is_default_location = (directory, name) == default_location
    table_file = TableFileName.from_name(name)
    results = AnalysisResults.from_store(analysis, thresholds)
    table = results.table

    summary = list(summarize_genes(results))
    side_tables: dict[str, pd.DataFrame] = {}
    if results.is_screen:
        gene_table, tissue_table = genes_by_tissue(table), tissue_summary(table)
        side_tables[f"{table_file.stem}_by_tissue"] = gene_table
        side_tables[f"{table_file.stem}_tissues"] = tissue_table
        summary += summarize_tissues(tissue_table, gene_table)
    if results.has_variable("step_posterior") and is_default_location:
        replicate_table = build_replicate_table(results, table)
        side_tables["time_scaling"] = build_time_difference_table(results)
        side_tables["time_scaling_replicates"] = replicate_table
        summary += summarize_replicates(replicate_table)

    def store_thresholds() -> None:
        if is_default_location:
            summary.extend(_update_default_thresholds(analysis, results))

    encoded_table = EncodedTable(
        content=table_file.encode(table),
        tsv=None if table_file.is_plain_tsv else iterate_text_blocks(table),
        rounded_tsv=iterate_text_blocks(table, time_columns=()),
    )
    encoded_side_tables = {}
    for stem, side_table in side_tables.items():
        side_file = replace(table_file, stem=stem)
        encoded_side_tables[side_file.name] = side_file.encode(side_table)
    write_table(directory, name, encoded_table, encoded_side_tables, store_thresholds)
    paths = ", ".join(str(directory / file_name) for file_name in [name, *encoded_side_tables])
    return [*summary, f"{'Tables' if side_tables else 'Table'}: {paths}"]


def validate_no_foreign_table(analysis: AnalysisStore) -> None:
    """Raise StoreError before a fit, not after it, if its table's file name is taken."""
    directory, name = analysis.store.directory, get_table_name(analysis.name)
    if name in directory.list_names() and not analysis.read_record_if_imported():
        raise StoreError(
            f"{directory / name} is from another analysis, and was left as it is. "
            "Choose another output directory."
        )


def _update_default_thresholds(analysis: AnalysisStore, results: AnalysisResults) -> list[str]:
    """Store the thresholds of `results` if they differ from its defaults, and return a message."""
    values = results.applicable_thresholds
    if values == resolve_thresholds(results.record, {}).select_values(values):
        return []
    try:
        analysis.write_thresholds(values)
    except UnreachableError:
        raise  # the job retries its last task
    except (OSError, StoreError) as error:  # a read-only store still gives its table
        return [
            f"Warning: could not store the thresholds ({error}). Pass "
            f"{format_threshold_options(values)} to later commands too."
        ]
    return [f"Stored as this analysis's defaults: {format_threshold_options(values)}"]
