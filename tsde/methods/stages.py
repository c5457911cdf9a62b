"""Stages: estimation steps on all of a tissue's genes, run before any single gene is fitted."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import numpy as np

from tsde.stats.design import Design
from tsde.store.schema import VariableSpec


class GeneChunk(Protocol):
    """Consecutive genes of one tissue. An implementation may read each array on first use."""

    @property
    def counts(self) -> np.ndarray:
        """(gene, library), in any numeric dtype."""

    @property
    def offset_factors(self) -> np.ndarray | None:
        """(gene, library): exp(offset), which multiplies the size factors. None without offsets."""

    @property
    def gene_hashes(self) -> np.ndarray:
        """(gene,): a uint64 hash of each id. It seeds MCMC, and selects the training genes."""

    @property
    def spike_in_mask(self) -> np.ndarray | None:
        """(gene,), or None if the study has no spike-ins."""


type ChunkReader = Callable[[], Iterator[GeneChunk]]
"""Each call starts a new pass over all genes, in order."""


@dataclass(frozen=True)
class Artifacts:
    """What a tissue's stages have computed. It is stored, and each chunk's fit receives it."""

    design: Design
    library_names: tuple[str, ...]
    arrays: Mapping[str, np.ndarray] = field(default_factory=dict)
    """The variables of the schema that have no gene dimension, by name."""
    attributes: Mapping[str, Any] = field(default_factory=dict)
    """JSON values, which become attributes of the analysis's group."""
    has_estimated_size_factors: bool = False
    """Whether `size_factor` is the median of ratios of all genes, and may be corrected."""

    def validate_names(self, schema: Iterable[VariableSpec]) -> None:
        """Raise ValueError unless `arrays` has exactly the declared variables."""
        declared_names = sorted(spec.name for spec in schema if not spec.is_per_gene)
        if sorted(self.arrays) != declared_names:
            raise ValueError(f"the stages gave {sorted(self.arrays)}, expected {declared_names}")

    def add_arrays(self, **arrays: np.ndarray) -> Artifacts:
        return replace(self, arrays={**self.arrays, **arrays})

    def add_attributes(self, **attributes: Any) -> Artifacts:
        return replace(self, attributes={**self.attributes, **attributes})


class Stage(Protocol):
    def compute_artifacts(self, read_chunks: ChunkReader, artifacts: Artifacts) -> Artifacts:
        """Return `artifacts` with this stage's additions. They must not depend on the chunking."""


class MapReduceStage[Partial](ABC):
    """A stage that needs one pass over the genes."""

    @abstractmethod
    def map_chunk(self, chunk: GeneChunk, artifacts: Artifacts) -> Partial: ...

    @abstractmethod
    def reduce_chunks(self, partials: Iterable[Partial], artifacts: Artifacts) -> Artifacts:
        """Combine the partial results, which arrive one at a time in gene order."""

    def compute_artifacts(self, read_chunks: ChunkReader, artifacts: Artifacts) -> Artifacts:
        partials = (self.map_chunk(chunk, artifacts) for chunk in read_chunks())
        return self.reduce_chunks(partials, artifacts)
