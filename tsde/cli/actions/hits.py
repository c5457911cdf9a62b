"""The action of `tsde hits`."""

from collections.abc import Iterable
from itertools import permutations
from typing import Any

import pandas as pd

from tsde.cli.display import (
    format_ascii_significance_rule,
    print_message,
    show_log,
    show_written_files,
)
from tsde.cli.file_names import build_file_stem, resolve_output_directory
from tsde.formatting import format_pair_name
from tsde.io.formats.text_writer import encode_text_line, encode_tsv
from tsde.store.manifest import remove_unedited_files, write_files
from tsde.summary.analysis_results import AnalysisResults
from tsde.summary.enrichment import build_ranking_table, iterate_gene_sets
from tsde.summary.formatting import describe_direction, format_count
from tsde.summary.hits import build_hit_table, get_name_column
from tsde.summary.opening import open_results


def write_hits(directory: str, out: str | None, cluster_count: int | None, **options: Any) -> None:
    results = open_results(directory, **options)
    output_directory = resolve_output_directory(directory, out, "hits")
    with show_log():
        hits = build_hit_table(results, cluster_count)
    contents = {f"{results.name}_hits.tsv": encode_tsv(hits)}
    contents |= _format_enrichment_files(results, hits)
    write_files(output_directory, contents)
    _show_hit_counts(results, hits)
    show_written_files(output_directory, list(contents))
    if out is None:  # another directory may also have the ranked lists of other runs
        obsolete_names = _list_ranked_list_names(results) - set(contents)
        if removed_names := remove_unedited_files(output_directory, obsolete_names):
            print_message(f"Removed obsolete ranked lists: {', '.join(removed_names)}")


def _show_hit_counts(results: AnalysisResults, hits: pd.DataFrame) -> None:
    for comparison in results.comparisons:
        rows = hits[hits["comparison"] == comparison.name]
        hit_count = format_count(len(rows.filter(["gene", "tissue"]).drop_duplicates()), "hit")
        prefix = f"{comparison.name}: " if results.has_pair_tests else ""
        print_message(f"{prefix}{hit_count} ({format_ascii_significance_rule(results)}).")
        if "direction" in rows:
            print_message(f"  {describe_direction(comparison)}")
        if "label" in rows:
            for label, directions in rows.groupby("label")["direction"]:
                up_count, down_count = (directions == "up").sum(), (directions == "down").sum()
                print_message(f"  {label}: {up_count:,} up, {down_count:,} down")


def _list_ranked_list_names(results: AnalysisResults) -> set[str]:
    """Return every file name that a ranked list of this analysis could have."""
    conditions = results.conditions
    comparisons = [*conditions, *map(format_pair_name, permutations(conditions, 2))]
    return {
        f"{build_file_stem(results.name, tissue, comparison)}.rnk"
        for tissue in results.tissues
        for comparison in comparisons
    }


def _format_enrichment_files(results: AnalysisResults, hits: pd.DataFrame) -> dict[str, bytes]:
    gene_sets = list(iterate_gene_sets(hits))
    gmt_lines = ([name, description, *genes] for name, description, genes in gene_sets)
    query_lines = ([line] for name, _, genes in gene_sets for line in (f">{name}", *genes))
    contents = {
        f"{results.name}_sets.gmt": b"".join(map(encode_text_line, gmt_lines)),
        f"{results.name}_gprofiler.txt": b"".join(map(encode_text_line, query_lines)),
    }
    for tissue in results.tissues.values():
        tested_names = results.gene_lookup.display_names[tissue.is_tested]
        stem = build_file_stem(results.name, tissue.name)
        contents[f"{stem}_background.txt"] = _format_background(tested_names)
    ranking = build_ranking_table(results)
    keys = [ranking.get("tissue", pd.Series("", ranking.index)), ranking[get_name_column(results)]]
    for (tissue_name, comparison), rows in ranking.groupby(keys):
        stem = build_file_stem(results.name, str(tissue_name), str(comparison))
        contents[f"{stem}.rnk"] = _format_without_header(rows[["name", "score"]])
        if results.has_pair_tests:
            contents[f"{stem}_background.txt"] = _format_background(rows["name"])
    return contents


def _format_background(gene_names: Iterable[str]) -> bytes:
    return _format_without_header(pd.DataFrame({"name": pd.array(sorted(set(gene_names)), "str")}))


def _format_without_header(table: pd.DataFrame) -> bytes:
    return encode_tsv(table).partition(b"\n")[2]
