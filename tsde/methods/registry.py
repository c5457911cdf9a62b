"""The only list of methods. Each class is imported on first use."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from tsde.errors import InputError, StoreError, format_name_list
from tsde.settings import AnalysisSettings

if TYPE_CHECKING:
    from tsde.methods.base import Method
    from tsde.store.records import AnalysisRecord

_METHOD_CLASSES = {
    "dynb": "dynb.method:DynbMethod",
    "published": "dynb.published:PublishedMethod",
    "jtk": "jtk.method:JtkMethod",
}
"""By the stored `method_name`. The methods in one package are variants of one analysis."""

ANALYSIS_NAMES = tuple(dict.fromkeys(path.partition(".")[0] for path in _METHOD_CLASSES.values()))
"""The first is the default of a directory that has several."""


def validate_analysis_name(name: str) -> None:
    if name not in ANALYSIS_NAMES:
        choices = format_name_list(ANALYSIS_NAMES)
        raise InputError(f"analysis must be one of {choices}, got {name!r}.")


def get_settings_class(analysis_name: str) -> type[AnalysisSettings]:
    validate_analysis_name(analysis_name)
    return _import_method_class(analysis_name).settings_class


def create_method(settings: AnalysisSettings) -> Method[Any]:
    return _import_method_class(settings.method_name)(settings)


def restore_method(record: AnalysisRecord) -> Method[Any]:
    """Return the method of a stored analysis, with its stored settings."""
    if record.method_name not in _METHOD_CLASSES:
        raise StoreError(
            f"the analysis was fitted with the method {record.method_name!r} of tsde "
            f"{record.versions['tsde']}, which this version lacks. Upgrade tsde."
        )
    method_class = _import_method_class(record.method_name)
    return method_class(method_class.settings_class.from_record(record.settings))


def _import_method_class(method_name: str) -> type[Method[Any]]:
    return resolve_name(f"tsde.methods.{_METHOD_CLASSES[method_name]}")
