"""Find a gene's index from its id, symbol or ortholog, in any letter case."""

from collections.abc import Iterable
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cached_property

import numpy as np
import pandas as pd

from tsde.errors import InputError, format_name_list

_MAX_COMPARED_NAMES = 100_000
"""The search for similar names covers this many of its alphabetical neighbors."""


@dataclass(frozen=True)
class GeneLookup:
    ids: np.ndarray
    symbols: np.ndarray | None = None
    orthologs: np.ndarray | None = None

    @cached_property
    def display_names(self) -> np.ndarray:
        """Each gene's symbol or, where it has none, its id."""
        return self.ids if self.symbols is None else np.where(self.symbols, self.symbols, self.ids)

    def find_indices(self, names: str | Iterable[str]) -> np.ndarray:
        """Return each name's gene index. Ids precede symbols, and exact matches caseless ones."""
        if isinstance(names, str) or not isinstance(names, Iterable):
            names = [names]
        return np.array([self._find_index(str(name)) for name in names], int)

    def _find_index(self, name: str) -> int:
        matches = _find_matches(self._exact_indexes, name)
        if not len(matches):
            matches = _find_matches(self._folded_indexes, name.strip().casefold())
        if len(matches) == 1:
            return int(matches[0])
        if len(matches) > 1:
            raise InputError(
                f"{name!r} names {len(matches)} genes. Give one of their ids: "
                f"{format_name_list(self.ids[matches], 10)}."
            )
        if similar_names := self._find_similar_names(name.casefold()):
            raise InputError(
                f"no gene is named {name!r}. The nearest names: {format_name_list(similar_names)}."
            )
        raise InputError(
            f"no gene is named {name!r}, and no name is similar. This study has gene names such "
            f"as {format_name_list(self.display_names[:3])}."
        )

    def _find_similar_names(self, folded_name: str) -> list[str]:
        spellings = dict(
            zip(np.hstack(self._folded_indexes), np.hstack(self._exact_indexes), strict=True)
        )
        folded_names = sorted(spellings)
        start = max(int(np.searchsorted(folded_names, folded_name)) - _MAX_COMPARED_NAMES // 2, 0)
        candidates = folded_names[start : start + _MAX_COMPARED_NAMES]
        matches = get_close_matches(folded_name, candidates, n=5, cutoff=0.5)
        return [spellings[match] for match in matches]

    @cached_property
    def _exact_indexes(self) -> list[pd.Index]:
        name_arrays = self.ids, self.symbols, self.orthologs
        return [pd.Index(names, object) for names in name_arrays if names is not None]

    @cached_property
    def _folded_indexes(self) -> list[pd.Index]:
        return [index.str.casefold() for index in self._exact_indexes]


def _find_matches(indexes: Iterable[pd.Index], name: str) -> np.ndarray:
    """Return the indices of `name` in the first of `indexes` that has it."""
    for index in indexes:
        if name and name in index:
            return index.get_indexer_for([name])
    return np.empty(0, int)
