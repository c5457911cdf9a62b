"""The methods paragraph, generated from the settings of an analysis."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tsde.report.views.base import MethodView
from tsde.summary.analysis_results import AnalysisResults
from tsde.summary.formatting import find_pair_call_columns, format_count, format_significance_rule
from tsde.summary.noise import NoiseSummary


def build_methods_paragraph(results: AnalysisResults, view: MethodView, *, is_primary: bool) -> str:
    """Describe an analysis. Only the page's primary one has clusters and timing."""
    settings, table = results.record.settings, results.table
    sentences = [f"Time courses were analyzed with tsde {results.record.versions['tsde']}."]
    sentences += _iterate_normalization_sentences(settings, results.normalization_variables)
    if results.is_screen:
        sentences.append("Each tissue was analyzed separately.")
    sentences += view.iterate_method_sentences(settings, table)
    if noise := NoiseSummary.from_results(results):
        sentences += _iterate_noise_sentences(noise)
    if len(results.conditions) == 1:
        sentences.append("A time-varying curve was tested against a constant one.")
    if find_pair_call_columns(table):
        sentences.append(
            "The main test was of any difference; pairs of conditions were also tested separately."
        )
    sentences.append(f"A gene was called significant at {format_significance_rule(results)}.")
    if is_primary and table["significant"].any():
        sentences.append("Hits were clustered by spherical k-means on their difference over time.")
        if results.has_draws:
            sentences.append(
                "A hit's onset is when its absolute log fold change first reaches half of its "
                "maximum, and its peak is the time of that maximum; intervals are from the "
                "posterior draws."
            )
    return " ".join(sentences)


def _iterate_noise_sentences(summary: NoiseSummary) -> Iterator[str]:
    """State the adjustments that the run made. In a screen, counts are totals over tissues."""
    tissues = summary.tissues.values()

    def format_scope(values: Sequence[float]) -> str:
        tissue_count = sum(map(bool, values))
        return f" in {tissue_count} of {len(values)} tissues" if summary.results.is_screen else ""

    if any(changes := [noise.composition_change for noise in tissues]):
        yield (
            f"Size factors were corrected for composition{format_scope(changes)}, by up to "
            f"{max(changes):.0%}."
        )
    if any(factor_counts := [noise.factor_count for noise in tissues]):
        yield (
            f"The model adjusted for {format_count(sum(factor_counts), 'hidden factor')}"
            f"{format_scope(factor_counts)}, estimated from the residuals of well-expressed genes."
        )
    if confounded_count := sum(noise.confounded_count for noise in tissues):
        yield (
            f"The design could not distinguish {format_count(confounded_count, 'factor')} from a "
            "broad response; effects along such a factor were treated as noise."
        )
    if any(low_weight_counts := [noise.low_weight_count for noise in tissues]):
        library_count = sum(len(noise.weights) for noise in tissues)
        yield (
            f"Weights were lowered for {sum(low_weight_counts):,} of {library_count:,} libraries"
            f"{format_scope(low_weight_counts)}, according to their residual variance."
        )


def _iterate_normalization_sentences(
    settings: Mapping[str, Any], normalization_variables: frozenset[str]
) -> Iterator[str]:
    if "size_factor" in normalization_variables:
        yield "Size factors were supplied."
    elif settings["normalize"] == "none":
        yield "No size factors were applied."
    elif "spike_in" in normalization_variables:
        yield "Size factors were DESeq's median of ratios of the spike-ins."
    else:
        yield "Size factors were DESeq's median of ratios."
    if "offset" in normalization_variables:
        yield "Each gene had an offset in each sample."
