"""Select the sample sheet rows that have counts, and reject ambiguous or mistyped names."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from difflib import get_close_matches
from itertools import permutations

from tsde.errors import InputError, format_name_list
from tsde.io.samples.header_patterns import is_sequencing_run_header
from tsde.io.samples.name_matching import SampleMatches, add_numbered_keys, compute_match_fraction
from tsde.io.source_table import SourceTable, build_name_key

_MAX_JOINED_COLUMNS = 8
"""The number of sheet columns whose pairs are tried as sample names."""

logger = logging.getLogger(__name__)


def select_matched_samples(
    sheet: SourceTable,
    matches: SampleMatches,
    labels: Sequence[str],
    unlisted_labels: Sequence[str],
    source_name: str,
    noun: str,
) -> SourceTable:
    """Return the rows of `sheet` that match exactly one of the `labels` of `source_name`.

    `noun` is "column" or "file". An unmatched row is dropped with a warning, unless there are
    `unlisted_labels`: then its name may be mistyped, and InputError is raised.
    """
    is_matched = matches.is_matched(sheet)
    unmatched_names = sheet.rows["sample"][~is_matched]
    if not is_matched.any() or (unlisted_labels and not is_matched.all()):
        hint = _format_mismatch_hint(sheet, unmatched_names.iloc[0], labels, unlisted_labels, noun)
        raise InputError(
            f"{source_name}: it has no {noun} for {format_name_list(unmatched_names)}, which "
            f"{sheet.name} lists. {hint}"
        )
    sheet = _match_repeated_headers(sheet, matches, labels, source_name)
    if unlisted_labels:
        _validate_no_mistyped_repeat(sheet, unlisted_labels, source_name, noun)
    indices_by_key = add_numbered_keys(matches.indices_by_key)
    name_by_label_index: dict[int, str] = {}
    for name in sheet.rows["sample"][is_matched]:
        label_indices = indices_by_key[build_name_key(name)]
        if len(label_indices) > 1:
            raise InputError(
                f"{source_name}: the sample {name!r} has several {noun}s, "
                f"{format_name_list(labels[index] for index in label_indices)}. Give each a unique "
                f"name, and list in the sample sheet the full name of each {noun} to use."
            )
        first_name = name_by_label_index.setdefault(label_indices[0], name)
        if build_name_key(first_name) != build_name_key(name):
            raise InputError(
                f"{source_name}: the {noun} {labels[label_indices[0]]!r} could be "
                f"{format_name_list([first_name, name])}. Make the sample names match."
            )
    if not is_matched.all():
        logger.warning(
            "Samples that %s lacks are left out: %s.",
            source_name,
            format_name_list(unmatched_names),
        )
    if matches.is_inexact:
        label_index, name = next(iter(name_by_label_index.items()))
        logger.info(
            "Sample names are matched inexactly, such as %r to the %s %r.",
            name,
            noun,
            labels[label_index],
        )
    return replace(sheet, rows=sheet.rows[is_matched])


def _validate_no_mistyped_repeat(
    sheet: SourceTable, unlisted_labels: Sequence[str], source_name: str, noun: str
) -> None:
    """Raise InputError for a repeated row, which may be a typo for one of `unlisted_labels`.

    Rows of one sample that differ in their condition or sequencing run are not repeats.
    """
    rows = sheet.rows.assign(sample=sheet.rows["sample"].map(build_name_key))
    is_repeat = rows.duplicated(["sample", "condition", *filter(is_sequencing_run_header, rows)])
    if is_repeat.any():
        line_number = is_repeat.idxmax()
        first_line_number = (rows["sample"] == rows["sample"][line_number]).idxmax()
        raise sheet.make_error(
            f"the sample {sheet.rows['sample'][line_number]!r} is already on {sheet.row_noun} "
            f"{first_line_number}, and no row names the {noun} {unlisted_labels[0]!r} of "
            f"{source_name}. Give each sample a unique name.",
            line_number,
        )


def _match_repeated_headers(
    sheet: SourceTable, matches: SampleMatches, labels: Sequence[str], source_name: str
) -> SourceTable:
    """Number, in order, the samples whose name has as many identical labels as rows in `sheet`."""
    rows = sheet.rows
    keys = rows["sample"].map(build_name_key)
    indices_by_repeated_key = {
        key: indices
        for key, indices in matches.indices_by_key.items()
        if 1 < len(indices) == (keys == key).sum() and len({labels[i] for i in indices}) == 1
    }
    if not indices_by_repeated_key:
        return sheet
    is_repeated = keys.isin(indices_by_repeated_key)
    occurrences = keys.groupby(keys).cumcount()
    label_indices = [
        indices_by_repeated_key[key][occurrence]
        for key, occurrence in zip(keys[is_repeated], occurrences[is_repeated], strict=True)
    ]
    example_name = rows["sample"][is_repeated].iloc[0]
    is_order_irrelevant = len(rows[is_repeated].drop_duplicates()) == len(indices_by_repeated_key)
    if label_indices != sorted(label_indices) and not is_order_irrelevant:
        raise InputError(
            f"{source_name}: the sample name {example_name!r} is the header of several columns, "
            f"and {sheet.name} does not list the samples in the order of the columns. Give each "
            "column a unique name, and use those names in the sample sheet."
        )
    logger.warning(
        "Repeated headers of %s, such as %r, are matched to the sample sheet's rows in order.",
        source_name,
        example_name,
    )
    numbered_names = rows["sample"] + " #" + (occurrences + 1).astype(str)
    return replace(sheet, rows=rows.assign(sample=rows["sample"].mask(is_repeated, numbered_names)))


def _format_mismatch_hint(
    sheet: SourceTable,
    unmatched_name: str,
    labels: Sequence[str],
    unlisted_labels: Sequence[str],
    noun: str,
) -> str:
    """Return a hint that suggests another column of `sheet`, or the closest unlisted label."""
    if header := _find_matching_column(sheet, labels):
        return f"The sheet's {header!r} matches: use --column sample={header}."
    if similar_labels := get_close_matches(unmatched_name, unlisted_labels, n=1):
        suggestion = f"Did you mean {similar_labels[0]!r}?"
    else:
        suggestion = f"Its other {noun}s: {format_name_list(unlisted_labels) or 'none'}."
    return f"{suggestion} Make the names match, or remove those rows from the sheet."


def _find_matching_column(sheet: SourceTable, labels: Sequence[str]) -> str | None:
    """Return another header of `sheet`, or two joined as A+B, whose values all match `labels`."""
    label_text = build_name_key(" ".join(labels))
    rows = sheet.rows.drop(columns="sample")
    joinable_headers = [name for name in rows if build_name_key(rows[name].iloc[0]) in label_text]
    candidates = {str(name): rows[name] for name in rows}
    for first_header, second_header in permutations(joinable_headers[:_MAX_JOINED_COLUMNS], 2):
        joined_names = rows[first_header] + "_" + rows[second_header]
        candidates[f"{first_header}+{second_header}"] = joined_names
    for header, names in candidates.items():
        if len(names) > 1 and names.is_unique and compute_match_fraction(list(names), labels) == 1:
            return header
    return None
