"""Options are declared once: their validation, stored form, flags and keywords agree."""

import inspect
import subprocess
import sys
from dataclasses import dataclass

import click
import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

import tsde
from tsde.cli.main import main
from tsde.cli.options import generate_options
from tsde.execution.request import create_request
from tsde.methods.dynb.settings import DynbSettings
from tsde.methods.registry import ANALYSIS_NAMES, get_settings_class
from tsde.settings import ExecutionOptions, Thresholds, declare_option


@dataclass(frozen=True, kw_only=True)
class ExtendedSettings(DynbSettings):
    max_rounds: int = declare_option(3, int, key="rounds", help="Number of rounds.")


def get_defaults(analysis_name):
    specs = get_settings_class(analysis_name).get_user_specs() | ExecutionOptions.get_user_specs()
    return {name: spec.default for name, spec in specs.items()}


@pytest.mark.parametrize("analysis_name", ANALYSIS_NAMES)
def test_api_keywords_and_defaults_match_the_settings(analysis_name):
    parameters = inspect.signature(getattr(tsde, analysis_name)).parameters
    defaults = {name: parameter.default for name, parameter in parameters.items()}
    for name in "study", "out", "progress":
        del defaults[name]
    assert defaults == get_defaults(analysis_name)


@pytest.mark.parametrize("analysis_name", ANALYSIS_NAMES)
def test_command_defaults_match_the_settings(analysis_name):
    values = main.commands[analysis_name].make_context(analysis_name, ["counts.tsv"]).params
    expected = get_defaults(analysis_name)
    assert {name: values[name] for name in expected} == expected


def test_declared_option_gets_flag_and_stored_key():
    @click.command()
    @generate_options(ExtendedSettings)
    def print_record(**options):
        print(ExtendedSettings(**options).to_record()["rounds"])

    assert CliRunner().invoke(print_record, ["--max-rounds", "5"]).output == "5\n"
    assert "Number of rounds." in CliRunner().invoke(print_record, ["--help"]).output


def test_new_option_at_its_default_leaves_the_record_unchanged():
    record = DynbSettings().to_record()
    assert ExtendedSettings().to_record() == record
    assert ExtendedSettings.from_record(record).max_rounds == 3


def test_record_has_the_released_keys():
    settings = DynbSettings(
        reference="wt",
        pairs=[("ko", "wt")],
        shared_baseline=True,
        covariates="rin",
        time_scaling=True,
        anchor_replicate=2,
        method="published",
        knot_count=8,
    )
    assert settings.to_record() == {
        "reference": "wt",
        "pairs": ["ko:wt"],
        "baseline": "shared (--shared-baseline)",
        "normalize": "ratios",
        "seed": 0,
        "covariates": ["rin"],
        "draws": 160,
        "time_scaling": "symmetric",
        "anchor_replicate": "2",
        "method": "published",
        "iterations": 100_000,
        "knots": 8,
    }


@given(
    st.fixed_dictionaries(
        {},
        optional={
            "reference": st.text(),
            "pairs": st.lists(st.text(), max_size=3),
            "shared_baseline": st.booleans(),
            "seed": st.integers(0, 2**32),
            "draws": st.sampled_from([0, 10, 160]),
            "method": st.sampled_from(["default", "published"]),
        },
    ),
    st.sampled_from(
        [{}, {"time_scaling": True}, {"time_scaling": True, "time_prior": "informative"}]
    ),
)
def test_settings_round_trip_through_their_record(options, scaling_options):
    settings = DynbSettings(**options, **scaling_options)
    assert DynbSettings.from_record(settings.to_record()) == settings


@pytest.mark.parametrize(
    ("options_class", "name", "value"),
    [
        (DynbSettings, "normalize", "tmm"),
        (DynbSettings, "draws", 3),
        (DynbSettings, "draws", "many"),
        (DynbSettings, "seed", -1),
        (DynbSettings, "seed", None),
        (DynbSettings, "method", "exact"),
        (ExecutionOptions, "workers", 0),
        (Thresholds, "fdr", 5),
        (Thresholds, "fold_change", 0.5),
    ],
)
def test_invalid_value_is_named_with_its_parameter(options_class, name, value):
    with pytest.raises(tsde.InputError, match=f"^{name} .*{value}"):
        options_class(**{name: value})


@pytest.mark.parametrize("name", ["draws", "column_roles"])
def test_unknown_or_derived_keyword_is_rejected(small_study, name):
    with pytest.raises(TypeError, match=name):
        create_request("jtk", small_study, **{name: 0})


def test_help_imports_no_numpy():
    probe = (
        "import sys; from tsde.cli.main import main;"
        "main(['dynb', '--help'], standalone_mode=False); sys.exit('numpy' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", probe], check=True, stdout=subprocess.DEVNULL)
