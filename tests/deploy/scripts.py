"""Loading and running the scripts of deploy/, which is not a package."""

import runpy
from pathlib import Path

import pytest
import yaml
from click.testing import CliRunner

DEPLOY_DIRECTORY = Path(__file__).parents[2] / "deploy"


def load_script(name):
    """Return the globals of deploy/NAME.py."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.syspath_prepend(DEPLOY_DIRECTORY)
        return runpy.run_path(str(DEPLOY_DIRECTORY / f"{name}.py"))


def run_certificates_command(*arguments):
    """Run deploy/certificates.py in-process, and return click's Result."""
    return CliRunner().invoke(load_script("certificates")["main"], list(map(str, arguments)))


def read_yaml(path):
    return yaml.safe_load(path.read_text())
