"""The documentation agrees with the code: tutorial output, links, options and signatures."""

import dataclasses
import inspect
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import click
import pytest

import tsde
from tsde.cli.main import main
from tsde.methods.registry import ANALYSIS_NAMES

REPOSITORY_ROOT = Path(__file__).parents[2]
MANUAL_PAGES = sorted((REPOSITORY_ROOT / "docs").glob("*.md"))
ALL_PAGES = [REPOSITORY_ROOT / "README.md", REPOSITORY_ROOT / "CHANGELOG.md", *MANUAL_PAGES]
CODE_BLOCK_PATTERN = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
COMMAND_PATTERN = re.compile(
    r"(?:^ {4}|^```sh\n|`|bin/|^(?=.* --))tsde ([a-z]+)([^`#\n]*)", re.MULTILINE
)
"""Matches `tsde COMMAND ARGUMENTS` in code, but not the word tsde in prose."""
OPTION_PATTERN = re.compile(r"--[\w-]+")

parametrize_pages = pytest.mark.parametrize("page", ALL_PAGES, ids=lambda page: page.name)


def read_page(page):
    """Return the text of `page`, an absolute path or a file name in docs/."""
    return (REPOSITORY_ROOT / "docs" / page).read_text("utf-8")


def read_prose(page):
    return CODE_BLOCK_PATTERN.sub("", read_page(page))


def read_code_blocks(page, language):
    blocks = CODE_BLOCK_PATTERN.findall(read_page(page))
    return [code for block_language, code in blocks if block_language == language]


def read_anchors(page):
    headings = re.findall(r"^#+ (.*)", read_prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def get_long_options(command):
    parameters = command.get_params(click.Context(command))
    return {name for parameter in parameters for name in parameter.opts if name.startswith("--")}


def test_tutorial_runs_and_prints_documented_output(tmp_path):
    # Use this interpreter's tsde, even if its environment is not activated.
    tsde_function = f'tsde() {{ {shlex.quote(sys.executable)} -m tsde "$@"; }}\n'
    env = os.environ | {"PYTHONPATH": str(Path(tsde.__file__).parents[1])}
    shell_script = tsde_function + "".join(read_code_blocks("tutorial.md", "sh"))
    python_script = "".join(read_code_blocks("tutorial.md", "python"))
    output = ""
    for command in ["bash", "-e", "-c", shell_script], [sys.executable, "-c", python_script]:
        result = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        output += result.stdout

    for expected_output in read_code_blocks("tutorial.md", "text"):
        assert set(expected_output.splitlines()) <= set(output.splitlines())
    expected_paths = re.findall(r"`((?:run|study)/\S+)`", read_page("tutorial.md"))
    expected_paths += ["strong.tsv", "gene0989.pdf"]
    assert [path for path in expected_paths if not (tmp_path / path).exists()] == []
    true_count, call_count = map(int, re.search(r"(\d+) of (\d+) calls are right", output).groups())
    assert true_count > max(30, 0.85 * call_count)
    hits_text = (tmp_path / "run/hits/dynb_hits.tsv").read_text()
    assert re.search(r"^gene0989\t.*\tdelayed\t", hits_text, re.MULTILINE)


@parametrize_pages
def test_relative_links_resolve(page):
    broken_links = []
    for link in re.findall(r"\]\((?!https?://)([^)]+)\)", read_prose(page)):
        relative_path, _, anchor = link.partition("#")
        target = page.parent / relative_path if relative_path else page
        if not target.exists() or (anchor and anchor not in read_anchors(target)):
            broken_links.append(link)
    assert broken_links == []


def test_readme_lists_every_page():
    readme_text = read_page(REPOSITORY_ROOT / "README.md")
    listed_names = re.findall(r"^\| \[.*?\]\(docs/(.*?)\)", readme_text, re.MULTILINE)
    assert sorted(listed_names) == [page.name for page in MANUAL_PAGES]


@parametrize_pages
def test_documented_commands_options_and_functions_exist(page):
    text = read_page(page)
    for command, arguments in COMMAND_PATTERN.findall(text):
        assert command in main.commands
        assert set(OPTION_PATTERN.findall(arguments)) <= get_long_options(main.commands[command])
    assert set(re.findall(r"\btsde\.(\w+)[`(]", text)) <= set(tsde.__all__)


@pytest.mark.parametrize("command", main.commands)
def test_every_command_and_option_is_documented(command):
    manual_text = "".join(map(read_page, MANUAL_PAGES))
    documented_options = {"--help", *OPTION_PATTERN.findall(manual_text)}
    assert f"`tsde {command}" in read_page("usage.md")
    assert get_long_options(main.commands[command]) - documented_options == set()


def parse_signature(text):
    """Return the Signature of a parenthesized parameter list."""
    return inspect.signature(eval(f"(lambda {text[1:-1]}: None)"))


def get_unannotated_signature(function):
    """Return the Signature of `function` without annotations and `self`."""
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name != "self"
    ]
    return inspect.Signature(parameters)


def test_api_page_lists_every_public_name_and_signature():
    exports = {name: getattr(tsde, name) for name in tsde.__all__}
    job_members = {f"Job.{name}": value for name, value in vars(tsde.Job).items() if name[0] != "_"}
    expected_signatures = {
        name: get_unannotated_signature(value)
        for name, value in (exports | job_members).items()
        if inspect.isfunction(value)
    }
    for name in ANALYSIS_NAMES:  # options.md has their other keywords
        expected_signatures[name] = parse_signature("(study, *, out=None, **options)")
    listing = "".join(read_code_blocks("api.md", "text"))
    documented = re.findall(r"^([\w.]+)(\(.*?\))$", listing, re.MULTILINE | re.DOTALL)
    assert {name: parse_signature(text) for name, text in documented} == expected_signatures

    class_rows = dict(re.findall(r"^\| `([A-Z]\w+)` \|(.*)", read_page("api.md"), re.MULTILINE))
    assert set(class_rows) == set(exports) - set(expected_signatures)
    field_names = [field.name for field in dataclasses.fields(tsde.JobStatus)]
    assert re.findall(r"`(\w+)`", class_rows["JobStatus"]) == field_names


@pytest.mark.parametrize("analysis_name", ANALYSIS_NAMES)
def test_options_page_lists_every_keyword_with_its_flag(analysis_name):
    rows = re.findall(r"^\| (?:`(--[\w-]+)[^|]*)?\| `(\w+)`", read_page("options.md"), re.MULTILINE)
    flags = {option.name: option.opts[0] for option in main.commands[analysis_name].params}
    keywords = set(inspect.signature(getattr(tsde, analysis_name)).parameters) - {"study"}
    assert {(flags.get(keyword, ""), keyword) for keyword in keywords} <= set(rows)
