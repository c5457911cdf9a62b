"""Click options: those generated from the fields of settings, and those that commands share."""

from collections.abc import Callable, Iterable
from typing import Any

import click

from tsde.settings import Options, OptionSpec, Thresholds

type Decorator = Callable[[Any], Any]

DIRECTORY = click.Path(file_okay=False)
"""A path or a URL, so its value stays a string."""

directory_argument = click.argument("directory", metavar="DIR", type=DIRECTORY)
scheduler_option = click.option(
    "--scheduler",
    metavar="ADDRESS",
    envvar="TSDE_SCHEDULER",
    show_envvar=True,
    help="Scheduler of a Dask cluster: tcp://..., tls://..., or its scheduler file.",
)


def combine_decorators(*decorators: Decorator) -> Decorator:
    """Return one decorator. The options appear in the help in the given order."""

    def decorate_command(command: Any) -> Any:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate_command


def generate_options(options_class: type[Options]) -> Decorator:
    """Return a decorator that adds a click option for each field that users can set."""
    specs = options_class.get_user_specs().items()
    return combine_decorators(*(_generate_option(name, spec) for name, spec in specs))


def generate_threshold_options(names: Iterable[str] = Thresholds.get_user_specs()) -> Decorator:
    """Return a decorator that adds the options `names`. They default to None, for "as stored"."""
    specs = Thresholds.get_user_specs()
    return combine_decorators(
        *(build_threshold_option(name, str(specs[name].help)) for name in names)
    )


def build_threshold_option(name: str, description: str) -> Decorator:
    default = Thresholds.get_user_specs()[name].default
    help_text = f"{description}  [default: as stored with the analysis, else {default:g}]"
    return click.option(_format_flag(name), type=float, help=help_text)


def parse_number_list(_context: click.Context, _option: click.Parameter, text: str | None) -> Any:
    return None if text is None else [click.FLOAT(part) for part in text.split(",")]


def _generate_option(name: str, spec: OptionSpec) -> Decorator:
    attributes: dict[str, Any] = {"help": spec.help, "metavar": spec.metavar}
    if spec.convert is bool:
        attributes["is_flag"] = True
    elif isinstance(spec.default, tuple):
        attributes["multiple"] = True
    else:
        attributes["default"] = spec.default
    if spec.choices:
        attributes["type"] = click.Choice(spec.choices)
    elif spec.convert in (int, float):
        attributes["type"] = spec.convert
    return click.option(spec.flag or _format_flag(name), name, **attributes)


def _format_flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"
