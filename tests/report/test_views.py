"""Tests of the lookup of method views, and of what they import."""

import subprocess
import sys
from types import SimpleNamespace

import pytest

from tsde.methods.dynb.settings import DynbSettings
from tsde.methods.jtk.settings import JtkSettings
from tsde.report.views import get_view
from tsde.report.views.dynb import DynbView, PublishedDynbView
from tsde.report.views.jtk import JtkView


@pytest.mark.parametrize(
    ("name", "settings", "expected_class"),
    [
        ("dynb", DynbSettings(), DynbView),
        ("dynb", DynbSettings(method="published"), PublishedDynbView),
        ("jtk", JtkSettings(), JtkView),
    ],
)
def test_get_view_selects_method_and_variant(name, settings, expected_class):
    results = SimpleNamespace(name=name, settings=settings)
    assert type(get_view(results)) is expected_class


def test_notebook_output_and_views_import_no_plotting_library():
    script = (
        "import sys, tsde.report.notebook, tsde.report.views.dynb, tsde.report.views.jtk;"
        "print({'bokeh', 'matplotlib'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"
