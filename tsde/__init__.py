"""Find the genes whose course over time differs between conditions in RNA-seq counts.

>>> study = tsde.read("counts.tsv", "samples.tsv")
>>> table = tsde.results(tsde.dynb(study, out="run"))

`tsde.api` lists the public names. They load on first use: xarray and zarr take a second to import,
which `tsde --help` should not pay.
"""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from tsde.api import *  # noqa: F403
else:

    def __getattr__(name: str) -> Any:
        # `from tsde import cli` asks here first, and tools probe for names such as `__wrapped__`.
        if name == "__all__" or not (name.startswith("_") or find_spec(f"tsde.{name}")):
            api = import_module("tsde.api")
            if name in ("__all__", *api.__all__):
                return getattr(api, name)
        raise AttributeError(f"module 'tsde' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*import_module("tsde.api").__all__, "__version__"]
