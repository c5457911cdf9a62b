"""Match sample names to labels (column headers or file paths) that tools may have altered."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pandas as pd

from tsde.io.source_table import SourceTable, build_name_key

_MAX_AFFIX_SEED_NAMES = 8
"""The names from which affixes are derived. Any one of them may be absent from the labels."""
_PUNCTUATION = re.compile(r"[\W_]")


@dataclass(frozen=True)
class SampleMatches:
    """The result of `match_names`. A key is a sample name after `build_name_key`."""

    indices_by_key: dict[str, list[int]]
    """The indices of the matching labels, for each key that has any."""
    is_inexact: bool = False

    def get_indices(self, sheet: SourceTable) -> list[int]:
        """Return the index of the first matching label for each row of `sheet`."""
        indices_by_key = add_numbered_keys(self.indices_by_key)
        return [indices_by_key[build_name_key(name)][0] for name in sheet.rows["sample"]]

    def is_matched(self, sheet: SourceTable) -> pd.Series:
        """Return a mask of the rows of `sheet` that have a matching label."""
        return sheet.rows["sample"].map(build_name_key).isin(add_numbered_keys(self.indices_by_key))

    def find_unmatched_indices(self, labels: Sequence[object]) -> list[int]:
        """Return the indices of the `labels` that match no sample."""
        return sorted(set(range(len(labels))).difference(*self.indices_by_key.values()))


def match_names(sample_names: Sequence[str], labels: Sequence[object]) -> SampleMatches:
    """Match `sample_names` to `labels`.

    Names match exactly, or as R or a spreadsheet alters them. If none does, they match with a
    prefix and a suffix that are common to all labels.
    """
    keys = list(dict.fromkeys(map(build_name_key, sample_names)))
    label_keys = [build_name_key(label) for label in labels]
    exact_matches = _look_up_forms(
        {key: key for key in keys}, add_numbered_keys(_group_indices(label_keys))
    )
    if len(exact_matches) == len(keys):
        return SampleMatches(exact_matches)

    canonical_names = {key: _canonicalize_key(key) for key in keys if key not in exact_matches}
    matched_indices = {index for indices in exact_matches.values() for index in indices}
    canonical_labels = [
        "" if index in matched_indices else _canonicalize_key(label_key)
        for index, label_key in enumerate(label_keys)
    ]
    inexact_matches = _look_up_forms(canonical_names, _group_indices(canonical_labels))
    if not inexact_matches:
        integer_names = {key: _canonicalize_integer(name) for key, name in canonical_names.items()}
        integer_labels = list(map(_canonicalize_integer, canonical_labels))
        inexact_matches = _look_up_forms(integer_names, _group_indices(integer_labels))
    if inexact_matches or exact_matches:
        return SampleMatches(exact_matches | inexact_matches, is_inexact=bool(inexact_matches))

    # A directory may also be named after its sample, so file names are tried without it too.
    file_names = [
        _canonicalize_key(label_key.replace("\\", "/").rpartition("/")[2])
        for label_key in label_keys
    ]
    candidates = [
        *_match_with_affixes(canonical_names, canonical_labels),
        *_match_with_affixes(canonical_names, file_names),
    ]
    max_match_count = max(map(len, candidates), default=0)
    if max_match_count < min(2, len(keys)):
        return SampleMatches({}, is_inexact=True)
    merged_indices: dict[str, set[int]] = defaultdict(set)
    for candidate in candidates:
        if len(candidate) == max_match_count:
            for key, indices in candidate.items():
                merged_indices[key].update(indices)
    indices_by_key = {key: sorted(indices) for key, indices in merged_indices.items()}
    return SampleMatches(indices_by_key, is_inexact=True)


def compute_match_fraction(sample_names: Sequence[str], labels: Sequence[object]) -> float:
    """Return the fraction of the distinct `sample_names` that match one of `labels`.

    One match among several names gives 0, since it is more likely a value than a header.
    """
    match_count = len(match_names(sample_names, labels).indices_by_key)
    name_count = len(set(map(build_name_key, sample_names)))
    if match_count == 1 and name_count > 1:
        return 0
    return match_count / name_count


def add_numbered_keys(indices_by_key: dict[str, list[int]]) -> dict[str, list[int]]:
    """Add the keys "zt0 #1", "zt0 #2" and so on for each key that has several indices."""
    numbered_keys = {
        f"{key} #{number}": [index]
        for key, indices in indices_by_key.items()
        if len(indices) > 1
        for number, index in enumerate(indices, start=1)
    }
    return numbered_keys | indices_by_key


def _canonicalize_key(key: str) -> str:
    """Return a form of `key` that is invariant under R's `make.names`.

    That function replaces punctuation with points, and puts an X before a leading digit.
    """
    if not key.isalnum():
        key = _PUNCTUATION.sub(".", key)
    return key[1:] if key[:1] == "x" and key[1:2].isdigit() else key


def _canonicalize_integer(text: str) -> str:
    """Return "7" for "007" and "7.0", and "" if `text` is not an integer.

    A spreadsheet converts 007 to 7, and a data frame converts it to 7.0.
    """
    digits = text.removesuffix(".0")
    if not digits.isdigit():
        return ""
    return digits.lstrip("0") or "0"


def _group_indices(labels: Sequence[str]) -> dict[str, list[int]]:
    """Return the indices at which each distinct value of `labels` occurs."""
    indices_by_label = defaultdict(list)
    for index, label in enumerate(labels):
        indices_by_label[label].append(index)
    return indices_by_label


def _look_up_forms(
    form_by_key: dict[str, str], indices_by_label: dict[str, list[int]]
) -> dict[str, list[int]]:
    """Return the label indices of each key whose form is a nonempty label."""
    return {
        key: indices_by_label[form]
        for key, form in form_by_key.items()
        if form and form in indices_by_label
    }


def _match_with_affixes(
    name_by_key: dict[str, str], labels: Sequence[str]
) -> Iterator[dict[str, list[int]]]:
    """Yield the matches for each prefix and suffix around a name, such as bam/ and .sorted.bam."""
    names = list(name_by_key.values())
    indices_by_label = _group_indices(labels)
    text_labels = [label for label in indices_by_label if re.search(r"[^\d.]", label)]
    affix_pairs = set()
    for name in filter(None, names[:: len(names) // _MAX_AFFIX_SEED_NAMES + 1]):
        # Do not match part of a number: S1 is not in S10.
        pattern = re.escape(name)
        if name[0].isdigit():
            pattern = rf"(?<!\d){pattern}"
        if name[-1].isdigit():
            pattern = rf"{pattern}(?!\d)"
        for label in text_labels:
            if name in label:
                matches = re.finditer(pattern, label)
                affix_pairs |= {(label[: match.start()], label[match.end() :]) for match in matches}
    for prefix, suffix in affix_pairs:
        form_by_key = {key: prefix + name + suffix for key, name in name_by_key.items()}
        yield _look_up_forms(form_by_key, indices_by_label)
