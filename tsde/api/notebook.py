"""Studies and fits are plain xarray objects, so their HTML display is registered with IPython."""

import sys

import xarray as xr

from tsde.blas_threads import limit_blas_threads
from tsde.errors import TsdeError
from tsde.summary.analysis_results import AnalysisResults

_SHEET_COLUMNS = ("condition", "time")


def register_html_formatters() -> None:
    """Other Datasets and DataTrees are shown as before, and a user's own formatter is kept."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    formatter = shell.display_formatter.formatters.get("text/html") if shell else None
    if not formatter:
        return
    for object_type, render in (xr.Dataset, _render_dataset), (xr.DataTree, _render_tree):
        if object_type not in formatter:
            formatter.for_type(object_type, render)


def _render_dataset(dataset: xr.Dataset) -> str:
    from tsde.report.notebook import render_study_html

    has_counts = "counts" in dataset and set(dataset["counts"].dims) == {"gene", "sample"}
    has_sheet = all(
        name in dataset.coords and dataset[name].dims == ("sample",) for name in _SHEET_COLUMNS
    )
    is_study = has_counts and has_sheet and dataset.sizes["sample"] > 0
    return render_study_html(dataset) if is_study else dataset._repr_html_()


@limit_blas_threads()
def _render_tree(tree: xr.DataTree) -> str:
    from tsde.report.notebook import render_error_html, render_fit_html

    has_genes = "tissues" in tree.attrs or ("status" in tree and tree["status"].ndim == 1)
    if not (has_genes and {"settings", "input_hash"} <= set(tree.attrs)):
        return tree._repr_html_()
    try:
        return render_fit_html(AnalysisResults.from_tree(tree))
    except TsdeError as error:
        return render_error_html("tsde fit", error) + tree._repr_html_()
    except IndexError, ValueError:  # the user selected one time or contrast
        return tree._repr_html_()
