"""The options of `tsde jtk`."""

from dataclasses import dataclass

from tsde.settings import AnalysisSettings


@dataclass(frozen=True, kw_only=True)
class JtkSettings(AnalysisSettings):
    analysis_name = "jtk"
    accepts_missing_values = True
