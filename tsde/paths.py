"""Validate the local paths that users give."""

import os
from pathlib import Path

from tsde.errors import InputError


def expand_home(path: str | os.PathLike[str]) -> Path:
    """Replace a leading `~` or `~user` with that home directory."""
    # Path.expanduser would also expand './~name', which is how a user writes a literal '~name'.
    expanded = os.path.expanduser(path)  # noqa: PTH111
    if expanded.startswith("~"):
        raise InputError(
            f"the path {expanded!r} starts with {Path(expanded).parts[0]!r}, which is no user's "
            f"home directory. Write '~/' for your own, or './{expanded}' for a name that starts "
            "with '~'."
        )
    return Path(expanded)
