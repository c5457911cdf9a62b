"""The naming and layering conventions of docs/developing.md, checked on the syntax trees."""

import ast
import re
from functools import cache
from pathlib import Path

import tsde
from tsde.methods.registry import ANALYSIS_NAMES

ROOT = Path(__file__).parents[1]
PACKAGE = Path(tsde.__file__).parent


def parse_word_list(text):
    return frozenset(text.split())


RETIRED_WORDS = parse_word_list("""
    alike analyse beat brief care caution chance chances claim colour colours cure deceptive doubt
    doubtful doubts fewest filed findings folder folders hopeless hostile impatient keeper least
    misled namesakes normalisation normalise normalised patience patiently place places said say
    spare summarise suspicion told trouble twin undisturbed upright usual verdict wanted witness
    witnesses worth
""")
RETIRED_NAMES = frozenset(
    {"again", "each", "few", "found", "given", "here", "own", "some", "words"}
)
"""Retired as whole names, but allowed within longer ones."""
RELEASED_NAMES = frozenset({"folder"})

VERBS = parse_word_list("""
    accept accumulate acquire adapt add adjust advance align allocate analyze append apply assemble
    assess assign attach attempt average balance build call can cancel canonicalize center check
    choose clamp classify clip cluster combine compress compute concatenate configure connect
    consolidate convert copy count create declare decode decompose decorate delete describe
    deserialize detect diagnose downcast draw drop eliminate emit enable encode ensure enumerate
    escape estimate evaluate exceeds exists expand extract factorize fetch fill finalize find fit
    format generate genes get group has hash ignore import impute infer initialize integrate
    interpolate invert invoke is iterate join label limit list load look lower maintain make map
    marginalize mask match maximize measure merge mix monitor move multiply mute name normalize
    number open optimize order orient override pack pad parse pivot plan plot poll pop prepare
    preserve print propose publish put quantize query rank read rebuild record reduce refine
    register reject release remove render replace report require resolve restore retry revalidate
    rewrite round run sample save scale scan score seed select serialize set shift show simulate
    solve sort specify split stack start stop store strip subdivide submit subsample sum summarize
    sweep tabulate take test thin translate unpack unwhiten update validate view wait warm warn
    wrap write
""")


@cache
def parse_sources(directory):
    paths = (path for path in directory.rglob("*.py") if path.name != "write_released_stores.py")
    return {path: ast.parse(path.read_text("utf-8")) for path in paths}


def iterate_defined_names(tree):
    for node in ast.walk(tree):
        match node:
            case ast.FunctionDef(name=name) | ast.AsyncFunctionDef(name=name):
                yield name
            case ast.ClassDef(name=name) | ast.arg(arg=name):
                yield name
            case ast.Name(id=name, ctx=ast.Store()) | ast.Attribute(attr=name, ctx=ast.Store()):
                yield name


def split_words(name):
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]


def is_retired(name):
    return name.strip("_") in RETIRED_NAMES or not RETIRED_WORDS.isdisjoint(split_words(name))


def list_function_names():
    """Return those of the package, without properties and special methods."""
    return [
        node.name
        for tree in parse_sources(PACKAGE).values()
        for node in ast.walk(tree)
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)
        and not node.name.startswith("__")
        and not any("property" in ast.unparse(decorator) for decorator in node.decorator_list)
    ]


def test_retired_words_are_detected():
    assert all(map(is_retired, ["_Care", "PATIENCE_SECONDS", "output_folder", "own"]))
    assert not any(map(is_retired, ["own_baseline", "replace", "heartbeat"]))


def test_no_identifier_has_a_retired_word():
    directories = PACKAGE, ROOT / "tests", ROOT / "benchmarks", ROOT / "deploy"
    violations = {
        f"{path.name}: {name}"
        for directory in directories
        for path, tree in parse_sources(directory).items()
        for name in [path.stem, *iterate_defined_names(tree)]
        if is_retired(name) and not (name in RELEASED_NAMES and path.parent.name == "api")
    }
    assert sorted(violations) == []


def test_function_names_start_with_a_verb():
    """The others are mathematical functions, released names, and overrides of libraries'."""
    names = list_function_names()
    exceptions = [name for name in names if split_words(name)[0] not in VERBS]
    assert len(exceptions) < 0.1 * len(names), sorted(set(exceptions))


def test_only_methods_and_views_branch_on_a_method_name():
    method_names = {*ANALYSIS_NAMES, "published"}
    violations = [
        f"{path.name}:{node.lineno}"
        for path, tree in parse_sources(PACKAGE).items()
        if {"methods", "views"}.isdisjoint(path.relative_to(PACKAGE).parts)
        for parent in ast.walk(tree)
        if isinstance(parent, ast.Compare | ast.Match | ast.Subscript)
        for node in ast.walk(parent)
        if isinstance(node, ast.Constant) and node.value in method_names
    ]
    assert violations == []
