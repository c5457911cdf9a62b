"""Missing extras: core features work, and dependent features print the install command."""

import ast
import shlex
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tsde import InputError, extras

REPOSITORY_ROOT = Path(__file__).parents[2]
PROJECT_METADATA = tomllib.loads((REPOSITORY_ROOT / "pyproject.toml").read_text("utf-8"))["project"]
OPTIONAL_MODULES = [
    "anndata",
    "cryptography",
    "dask_jobqueue",
    "distributed",
    "h5py",
    "openpyxl",
    "pyarrow",
    "python_calamine",
    "pytximport",
    "s3fs",
    "scipy",
]
S3_URL = "s3://lab/run"

# A script prefix that makes the optional modules unimportable.
IMPORT_BLOCKER_SCRIPT = f"""
import sys
from importlib.machinery import PathFinder

class BlockingFinder(PathFinder):
    @classmethod
    def find_spec(cls, name, *arguments):
        return None if name in {OPTIONAL_MODULES} else super().find_spec(name, *arguments)

sys.meta_path[sys.meta_path.index(PathFinder)] = BlockingFinder
"""

# Runs each line of stdin, a tsde command or a Python statement, and prints one outcome per line.
DRIVER_SCRIPT = """
import shlex
from contextlib import redirect_stderr, redirect_stdout
from io import StringIO
import tsde
from tsde.cli.main import main

for line in sys.stdin:
    if line.startswith("tsde "):
        try:
            with redirect_stdout(StringIO()), redirect_stderr(StringIO()) as stderr:
                main(shlex.split(line)[1:])
        except SystemExit as system_exit:
            print(system_exit.code, " ".join(stderr.getvalue().split()))
    else:
        try:
            exec(line)
            print("no error")
        except tsde.TsdeError as error:
            print(type(error).__name__, error)
"""
EXTRA_BY_COMMAND = {
    "tsde dynb counts.tsv.gz samples.tsv --out other --scheduler missing.json": "cluster",
    "tsde import c.xlsx samples.tsv --out other": "excel",
    "tsde import c.parquet samples.tsv --out other": "parquet",
    "tsde import c.h5ad samples.tsv --out other": "anndata",
    "tsde import salmon samples.tsv --tx2gene t.csv --out other": "transcripts",
    "tsde results run --out results.h5ad": "anndata",
    f"tsde dynb counts.tsv.gz samples.tsv --out {S3_URL}": "s3",
    f"tsde import {S3_URL}/counts.tsv.gz samples.tsv --out other": "s3",
    f"tsde import counts.tsv.gz {S3_URL}/samples.tsv --out other": "s3",
    f"tsde results run --out {S3_URL}/dynb.tsv": "s3",
    f"tsde status {S3_URL}": "s3",
}
ERROR_AND_EXTRA_BY_CALL = {
    "tsde.submit('dynb', 'run')": ("InputError", "cluster"),
    "tsde.read('c.xlsx', 'samples.tsv')": ("InputError", "excel"),
    "tsde.read('c.parquet', 'samples.tsv')": ("InputError", "parquet"),
    "tsde.read('c.h5ad')": ("InputError", "anndata"),
    "tsde.read('salmon', 'samples.tsv', tx2gene='t.csv')": ("InputError", "transcripts"),
    "tsde.to_anndata('run')": ("InputError", "anndata"),
    f"tsde.read('{S3_URL}/counts.tsv.gz', 'samples.tsv')": ("InputError", "s3"),
    f"tsde.results('{S3_URL}')": ("StoreError", "s3"),
}
CORE_COMMANDS = (
    "tsde dynb counts.tsv.gz samples.tsv --out run",
    "tsde jtk run",
    "tsde status run",
    "tsde cancel run",
    "tsde hits run",
    "tsde report run",
)
STATUS_COMMAND = "tsde status run --scheduler missing.json"


def run_without_extras(code, *arguments, **options):
    command = [sys.executable, "-c", IMPORT_BLOCKER_SCRIPT + code, *arguments]
    return subprocess.run(command, capture_output=True, text=True, **options)


def iterate_requirements(*lines, **environment):
    """Yield the requirement `lines` whose markers hold in `environment`, expanding tsde[EXTRA]."""
    for line in lines:
        requirement = Requirement(line)
        if requirement.name != "tsde":
            if not requirement.marker or requirement.marker.evaluate(environment):
                yield line
        else:  # Hatchling expands a self-reference without its marker
            for extra in requirement.extras:
                yield from iterate_requirements(
                    *PROJECT_METADATA["optional-dependencies"][extra], **environment
                )


def assert_install_hint(message, extra):
    if extra in ("anndata", "transcripts") and sys.version_info >= (3, 15):
        assert "Use Python 3.14" in message
        return
    assert message.count("Run: ") == 1
    command = shlex.split(message.partition("Run: ")[2])
    assert sys.executable in command
    packages = set(command[command.index("install") + 1 :]) - {"-p", sys.executable}
    assert packages == set(iterate_requirements(f"tsde[{extra}]"))


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    """The exit code or exception, and the message, of each command and call without extras."""
    directory = tmp_path_factory.mktemp("user")
    (directory / "salmon").mkdir()
    (directory / "salmon/quant.sf").touch()
    lines = [
        "tsde simulate --out . --genes 100 --times 0,4,12,24",
        *(*CORE_COMMANDS, STATUS_COMMAND, *EXTRA_BY_COMMAND, *ERROR_AND_EXTRA_BY_CALL),
    ]
    result = run_without_extras(DRIVER_SCRIPT, input="\n".join(lines), cwd=directory)
    assert result.returncode == 0, result.stderr
    return dict(zip(lines, result.stdout.splitlines(), strict=True))


@pytest.mark.parametrize("command", CORE_COMMANDS)
def test_core_command_succeeds_without_extras(outcomes, command):
    assert outcomes[command].split()[0] == "0"


@pytest.mark.parametrize("command", EXTRA_BY_COMMAND)
def test_command_error_gives_install_hint(outcomes, command):
    assert outcomes[command].startswith("1 Error: ")
    assert_install_hint(outcomes[command], EXTRA_BY_COMMAND[command])


@pytest.mark.parametrize("call", ERROR_AND_EXTRA_BY_CALL)
def test_api_error_gives_install_hint(outcomes, call):
    error_name, extra = ERROR_AND_EXTRA_BY_CALL[call]
    assert outcomes[call].startswith(error_name)
    assert_install_hint(outcomes[call], extra)


def test_status_warns_without_cluster_extra(outcomes):
    assert outcomes[STATUS_COMMAND].startswith("0 Warning: ")
    assert_install_hint(outcomes[STATUS_COMMAND], "cluster")


@pytest.mark.parametrize("script", ["slurm.py", "certificates.py"])
def test_deploy_script_error_gives_install_hint(script):
    code = f"import runpy; runpy.run_path({script!r}, run_name='__main__')"
    result = run_without_extras(code, "--help", cwd=REPOSITORY_ROOT / "deploy")
    assert result.returncode == 1
    assert result.stderr.count("\n") == 1
    assert_install_hint(result.stderr, "slurm")


@pytest.mark.parametrize(
    ("has_pip", "command"),
    [(True, '"/my env/python" -m pip install'), (False, 'uv pip install -p "/my env/python"')],
)
def test_install_hint_uses_pip_or_uv(monkeypatch, has_pip, command):
    monkeypatch.setattr(sys, "executable", "/my env/python")
    monkeypatch.setattr(extras, "find_spec", lambda _: has_pip)
    for url, package in ("gs://a", "gcsfs"), ("https://a", "fsspec[http]"):
        message = extras.describe_missing_storage_library(url, ImportError())
        assert message.endswith(f'{command} "{package}"')


@pytest.mark.parametrize(
    ("extra", "has_h5py", "expected"),
    [
        ("anndata", False, r"Use Python 3\.14: .*'\.\[anndata\]'`\.$"),
        ("transcripts", False, r"Use Python 3\.14: .*'\.\[transcripts\]'`\.$"),
        ("anndata", True, 'Run: .* "anndata>='),
        ("parquet", False, 'Run: .* "pyarrow>='),
    ],
)
def test_install_hint_suggests_python_314_without_h5py_wheel(
    monkeypatch, extra, has_h5py, expected
):
    monkeypatch.setattr(extras, "_H5PY_HAS_WHEEL", False)
    monkeypatch.setattr(extras, "find_spec", lambda name: name != "h5py" or has_h5py)
    with pytest.raises(InputError, match=expected), extras.require_extra(extra, "reading"):
        raise ModuleNotFoundError(extra)


@pytest.mark.parametrize(
    ("python_version", "expected"),
    [("3.14", {"anndata", "h5py", "pytximport"}), ("3.15", set())],
)
def test_test_extra_includes_h5py_only_with_a_wheel(python_version, expected):
    lines = iterate_requirements("tsde[test]", python_version=python_version)
    names = {Requirement(line).name for line in lines}
    assert names & {"anndata", "h5py", "pytximport"} == expected
    assert {"pytest", "pyarrow", "python-calamine"} <= names


def test_core_imports_equal_declared_dependencies():
    imported_modules = set()
    for source_path in Path(extras.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(source_path.read_text("utf-8"))):
            if isinstance(node, ast.Import):
                imported_modules |= {alias.name.partition(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                imported_modules.add(node.module.partition(".")[0])
    distributions_by_module = packages_distributions()
    core_modules = imported_modules - sys.stdlib_module_names - {"tsde", *OPTIONAL_MODULES}
    required_names = {
        canonicalize_name(distributions_by_module.get(module, [module])[0])
        for module in core_modules
    }
    assert required_names == {Requirement(line).name for line in PROJECT_METADATA["dependencies"]}
