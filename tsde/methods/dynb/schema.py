"""The variables that DyNB stores."""

from tsde.methods.base import COMMON_VARIABLES
from tsde.store.schema import MISSING_DRAW, VariableSpec

GRID_TERMS = ("effects", "shared", "difference")
"""The labels of the dimension `term`."""

_BY_GENE = ("gene",)
_BY_CONTRAST = ("contrast", "time", "gene")
_BY_PAIR = ("pair", "gene")
"""The dimension `pair` has the secondary hypotheses."""
_BY_DRAW = ("chain", "draw")

_SHARED_VARIABLES = (
    *COMMON_VARIABLES,
    VariableSpec(
        "sampled", ("contrast", "time"), "bool", "Whether both conditions have samples.", False
    ),
    VariableSpec("outlier", _BY_GENE, "int16", "Index of the excluded library, or -1.", -1),
    VariableSpec("log10_bf", _BY_GENE, "float32", "Bayes factor of a difference against none."),
    VariableSpec(
        "log10_bf_shape",
        _BY_GENE,
        "float32",
        "Bayes factor of a time-varying difference against a constant one.",
    ),
    VariableSpec("log2fc", _BY_CONTRAST, "float32", "Posterior mean log2 ratio to the reference."),
    VariableSpec("log2fc_sd", _BY_CONTRAST, "float32", "Posterior standard deviation of log2fc."),
    VariableSpec("dispersion", _BY_GENE, "float32", "Posterior geometric mean of the dispersion."),
    VariableSpec("rhat", _BY_GENE, "float32", "Largest split R-hat in the group posterior."),
    VariableSpec("ess", _BY_GENE, "float32", "Smallest effective sample size in that group."),
    VariableSpec("series_condition", ("series",), "str", "Condition of the series.", ""),
    VariableSpec("series_replicate", ("series",), "str", "Replicate label of the series.", ""),
    VariableSpec("step_prior", ("series", "step"), "float64", "Prior of the time difference."),
    VariableSpec(
        "step_posterior", ("series", "step", "gene"), "float32", "Posterior of the time difference."
    ),
    VariableSpec(
        "posterior/log2_mean",
        (*_BY_DRAW, "condition", "time", "gene"),
        "int16",
        "Log2 expected normalized count.",
        MISSING_DRAW,
    ),
    VariableSpec(
        "posterior/time_difference",
        (*_BY_DRAW, "series", "gene"),
        "int16",
        "How far the series is ahead of the anchor at the last time.",
        MISSING_DRAW,
    ),
)

DEFAULT_VARIABLES = (
    *_SHARED_VARIABLES,
    VariableSpec(
        "composition_shift",
        ("library",),
        "float64",
        "Natural log of the composition correction, which size_factor includes.",
        fill=0,
        first_schema_version=2,
    ),
    VariableSpec(
        "library_weight",
        ("library",),
        "float64",
        "Variance of the least noisy libraries over this one's, for a typical gene.",
        fill=1,
        first_schema_version=2,
    ),
    VariableSpec(
        "single_sample",
        _BY_GENE,
        "int16",
        "Index of the one library that the evidence depends on, or -1.",
        -1,
        first_schema_version=2,
    ),
    VariableSpec(
        "pair_single_sample",
        _BY_PAIR,
        "int16",
        "Index of the one library that the evidence of two conditions depends on, or -1.",
        -1,
        first_schema_version=2,
    ),
    VariableSpec("pair_log10_bf", _BY_PAIR, "float32", "Bayes factor of two conditions alone."),
    VariableSpec("pair_log2fc", _BY_PAIR, "float32", "Largest log2 ratio of those conditions."),
    VariableSpec(
        "posterior/log_dispersion",
        (*_BY_DRAW, "gene"),
        "int16",
        "Natural log of the dispersion.",
        MISSING_DRAW,
    ),
    VariableSpec(
        "hyperparameters/component",
        (*_BY_DRAW, "term", "gene"),
        "int8",
        "Index of each term's component in the prior's grid, or -1.",
        -1,
    ),
)

PUBLISHED_VARIABLES = (
    *_SHARED_VARIABLES,
    VariableSpec("log10_bf_spread", _BY_GENE, "float32", "Range of log10_bf over the chains."),
)
