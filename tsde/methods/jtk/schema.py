"""The variables that JTK stores."""

from tsde.methods.base import COMMON_VARIABLES
from tsde.store.schema import VariableSpec

NULL_DISTRIBUTION_ARRAYS = ("statistic", "tail")
"""The labels of the dimension `null_part`."""

_BY_CONTRAST = ("contrast", "gene")

VARIABLES = (
    *COMMON_VARIABLES,
    VariableSpec("times", _BY_CONTRAST, "int16", "Times at which both conditions have a value.", 0),
    VariableSpec("tau", _BY_CONTRAST, "float64", "Kendall's tau between the conditions' means."),
    VariableSpec("p_tau", _BY_CONTRAST, "float64", "Lower-tail permutation p-value of tau."),
    VariableSpec(
        "pvalue", _BY_CONTRAST, "float64", "The order test's p-value; without replicates, p_tau."
    ),
    VariableSpec(
        "null",
        ("layout", "null_part", "point"),
        "float64",
        "The order test's null distribution for each layout of replicates.",
    ),
)
