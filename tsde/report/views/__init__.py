"""The method-specific parts of figures and pages, in one module for each analysis.

A module is named after its analysis and defines `VIEWS`, a `MethodView` by method name. Notebooks
load these modules, so none imports matplotlib or Bokeh.
"""

from importlib import import_module

from tsde.report.views.base import MethodView
from tsde.summary.analysis_results import AnalysisResults


def get_view(results: AnalysisResults) -> MethodView:
    return _import_views(results.name)[results.settings.method_name]


def get_analysis_title(analysis_name: str) -> str:
    return _import_views(analysis_name)[analysis_name].title


def _import_views(analysis_name: str) -> dict[str, MethodView]:
    return import_module(f"{__name__}.{analysis_name}").VIEWS
