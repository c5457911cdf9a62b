"""Tests of the IPython representations of studies, jobs, fits and figures."""

import pytest
import xarray as xr
from IPython.core.interactiveshell import InteractiveShell

import tsde
from tests.support.special_names import SPECIAL_CONDITION
from tsde.api.notebook import register_html_formatters


@pytest.fixture
def display_formatter(tmp_path, monkeypatch):
    """A function that returns the representations of a value, by MIME type."""
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    shell = InteractiveShell()
    monkeypatch.setattr("IPython.get_ipython", lambda: shell)
    register_html_formatters()
    return lambda value: shell.display_formatter.format(value)[0]


def test_only_studies_display_a_design_table(display_formatter, small_study):
    study = small_study.assign_coords(
        condition=small_study["condition"].where(small_study["time"] < 24, SPECIAL_CONDITION)
    )
    html = display_formatter(study)["text/html"]
    assert "300 genes in 24 samples" in html
    assert '<td class="number">6</td>' in html
    assert "<i>" not in html
    non_studies = small_study.isel(sample=0), xr.Dataset({"counts": ("x", [1])}), xr.DataTree()
    for value in non_studies:
        assert "tsde study" not in display_formatter(value)["text/html"]


def test_job_fit_and_figure_have_rich_representations(display_formatter, special_names_directory):
    job = tsde.attach(special_names_directory, analysis="dynb")
    assert '<progress value="300" max="300">' in display_formatter(job)["text/html"]
    fit = job.result()
    html = display_formatter(fit)["text/html"]
    assert f"{tsde.results(fit)['significant'].sum()} of " in html
    assert "<script>" not in html
    assert "tested genes" not in display_formatter(fit.isel(time=0))["text/html"]
    assert "image/png" in display_formatter(tsde.plot_evidence(fit))
