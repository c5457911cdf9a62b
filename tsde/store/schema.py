"""How a stored variable is declared, and the study's variables. Each method declares its own."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

FORMAT_VERSION = 1

GENE_NAME_VARIABLES = ("symbol", "ortholog")
"""Gene names besides the id. Each analysis has a copy of those that its study has."""

NORMALIZATION_VARIABLES = ("size_factor", "spike_in", "offset")
"""The optional variables of a study that replace or supplement estimated size factors."""

MISSING_DRAW = -32768
"""The fill value of draws, which are stored as int16."""


@dataclass(frozen=True)
class VariableSpec:
    path: str
    """Relative to the root for the study's variables, and to its group for an analysis's."""
    dims: tuple[str, ...]
    dtype: str
    description: str
    fill: Any = float("nan")
    """The value of a gene that is untested or not yet fitted."""
    first_schema_version: int = 1
    """The first schema version that has it. In an older analysis it is absent, not damaged."""
    attributes: Mapping[str, Any] = field(default_factory=dict)
    """CF attributes, with which readers decode the stored values."""

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def is_per_gene(self) -> bool:
        return "gene" in self.dims


STUDY_VARIABLES = {
    spec.name: spec
    for spec in (
        VariableSpec(
            "counts", ("gene", "sample"), "float64", "Reads of each gene in each sample.", -1
        ),
        VariableSpec("gene", ("gene",), "str", "Gene id.", ""),
        VariableSpec("sample", ("sample",), "str", "Sample name.", ""),
        VariableSpec("ortholog", ("gene",), "str", "The gene's id in the second species.", ""),
        VariableSpec("symbol", ("gene",), "str", "Gene symbol, or empty. It may repeat.", ""),
        VariableSpec("spike_in", ("gene",), "bool", "Whether the gene is a spike-in.", False),
        VariableSpec("size_factor", ("sample",), "float64", "User-supplied size factor."),
        VariableSpec(
            "offset", ("gene", "sample"), "float32", "Natural log, added to the log size factor."
        ),
    )
}
"""Other columns of the sample sheet are stored as text, under their own names."""
