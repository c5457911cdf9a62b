"""Options, each declared once as a dataclass field.

A field's declaration gives its default, validation, command-line flag, help text and stored key.
This module and each method's `settings` import only the standard library, so `--help` is fast.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any, ClassVar, Self

from tsde.errors import InputError, format_name_list

DEFAULT_FDR = 0.05
DEFAULT_DRAWS = 160

SHARED_BASELINE_STORED_VALUE = "shared (--shared-baseline)"
"""The stored value of the setting `baseline`. Only the presence of that key has a meaning."""


@dataclass(frozen=True, kw_only=True)
class OptionSpec:
    default: Any
    convert: Callable[[Any], Any]
    """Normalizes a value other than None. `bool`, `int` and `float` also give the flag's type."""
    help: str | None = None
    """None for a field that planning derives, which users cannot set."""
    flag: str | None = None
    """By default the field's name, with hyphens."""
    metavar: str | None = None
    choices: tuple[str, ...] = ()
    key: str | None = None
    """Its key in the stored `settings`. None if the stored results do not depend on it."""
    always_stored: bool = False
    """Otherwise the default is stored as an absent key, so a new option keeps old stores valid."""


def declare_option(default: Any, convert: Callable[[Any], Any], **spec: Any) -> Any:
    """Return a dataclass field. `spec` has the other attributes of its OptionSpec."""
    option = OptionSpec(default=default, convert=convert, **spec)
    return field(default_factory=lambda: default, metadata={"option": option})


def convert_to_names(values: str | Iterable[Any]) -> tuple[str, ...]:
    """Return a tuple of strings. A single string is one name, and a pair (A, B) becomes "A:B"."""
    if isinstance(values, str):
        return (values,)
    return tuple(
        ":".join(map(str, value))
        if isinstance(value, Iterable) and not isinstance(value, str)
        else str(value)
        for value in values
    )


@dataclass(frozen=True, kw_only=True)
class Options:
    """The base of dataclasses whose fields come from `declare_option`."""

    def __post_init__(self) -> None:
        for name, option in self.get_specs().items():
            value = getattr(self, name)
            if value is None and option.default is None:
                continue
            try:
                value = option.convert(value)
            except TypeError, ValueError:
                raise InputError(
                    f"{name} cannot be {value!r}. Its default is {option.default!r}."
                ) from None
            if option.choices and value not in option.choices:
                choices = format_name_list(option.choices)
                raise InputError(f"{name} must be one of {choices}, got {value!r}.")
            object.__setattr__(self, name, value)

    @classmethod
    def get_specs(cls) -> dict[str, OptionSpec]:
        return {item.name: item.metadata["option"] for item in fields(cls) if item.metadata}

    @classmethod
    def get_user_specs(cls) -> dict[str, OptionSpec]:
        """Return the options that have a flag and an API keyword."""
        return {name: option for name, option in cls.get_specs().items() if option.help}

    @classmethod
    def pop_from(cls, keywords: dict[str, Any]) -> Self:
        """Remove this class's options from `keywords`, and return an instance with their values."""
        names = [name for name in cls.get_user_specs() if name in keywords]
        return cls(**{name: keywords.pop(name) for name in names})


@dataclass(frozen=True, kw_only=True)
class Thresholds(Options):
    """What makes a gene significant. They apply when a table is built, and need no refit."""

    bf: float = declare_option(
        10.0, float, help="Bayes factor that a significant gene must exceed."
    )
    fold_change: float = declare_option(
        2.0, float, help="Fold change, up or down, that a significant gene must exceed."
    )
    fdr: float = declare_option(DEFAULT_FDR, float, help="Largest q-value of a significant gene.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.bf >= 0:
            raise InputError(f"bf is not a log, so it cannot be negative; got {self.bf:g}.")
        if not self.fold_change >= 1:
            raise InputError(
                f"fold_change is not a log: give 1 (no filter) or more; got {self.fold_change:g}."
            )
        if not 0 <= self.fdr <= 1:
            raise InputError(f"fdr must be between 0 and 1, such as 0.05; got {self.fdr:g}.")

    def override_values(self, values: Mapping[str, float | None]) -> Self:
        """Return a copy with each of `values` that is not None."""
        return replace(self, **{name: value for name, value in values.items() if value is not None})

    def select_values(self, names: Iterable[str]) -> dict[str, float]:
        values = asdict(self)
        return {name: values[name] for name in names}


@dataclass(frozen=True, kw_only=True)
class ExecutionOptions(Options):
    """How a job runs. They change no result."""

    workers: int | None = declare_option(
        None, int, help="Number of threads, without a cluster.  [default: all cores]"
    )
    chunk_size: int | None = declare_option(
        None, int, help="Genes in each task. It changes no result."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, value in asdict(self).items():
            if value is not None and value < 1:
                raise InputError(f"{name} must be at least 1, got {value}.")


@dataclass(frozen=True, kw_only=True)
class AnalysisSettings(Options):
    """The options that every method has. Each method's package has a subclass.

    Planning resolves them for each tissue: `reference`, `pairs`, `shared_baseline` and
    `column_roles` then describe the design that is fitted. The resolved settings are stored.
    """

    analysis_name: ClassVar[str]
    """The name of the command, the API function, the store's group and the table."""
    threshold_names: ClassVar[tuple[str, ...]] = ("fdr",)
    """The fields of Thresholds that the method uses."""
    accepts_missing_values: ClassVar[bool] = False

    reference: str | None = declare_option(
        None,
        str,
        key="reference",
        metavar="NAME",
        help="Condition that the others are compared with.",
    )
    pairs: tuple[str, ...] = declare_option(
        (),
        convert_to_names,
        key="pairs",
        flag="--pair",
        metavar="A:B",
        help="With three or more conditions, also test A against B. Repeatable; or 'all'.  "
        "[default: each against the reference]",
    )
    shared_baseline: bool = declare_option(
        False,
        bool,
        key="baseline",
        help="Use the samples of the first time as the baseline of every condition.",
    )
    own_baseline: bool = declare_option(
        False,
        bool,
        help="Do not use one condition's first-time samples as the baseline of the other "
        "conditions. This is the default.",
    )
    ignore_columns: tuple[str, ...] = declare_option(
        (),
        convert_to_names,
        flag="--ignore-column",
        metavar="COLUMN",
        help="Do not use or check this column of the sample sheet. Repeatable; or 'all'.",
    )
    normalize: str = declare_option(
        "ratios",
        str,
        key="normalize",
        always_stored=True,
        choices=("ratios", "none"),
        help="ratios: estimate size factors by the median of ratios.",
    )
    seed: int = declare_option(
        0, int, key="seed", always_stored=True, help="Seed of the chains or permutations."
    )
    column_roles: Mapping[str, str] = declare_option({}, dict, key="column_roles")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.own_baseline and self.shared_baseline:
            raise InputError("--own-baseline and --shared-baseline are opposites. Give one.")
        if self.seed < 0:
            raise InputError(f"seed must not be negative, got {self.seed}.")

    @property
    def method_name(self) -> str:
        """The key of its method in `tsde.methods.registry`."""
        return self.analysis_name

    def to_record(self) -> dict[str, Any]:
        """Return what the stored results depend on, as JSON values under their stored keys."""
        record: dict[str, Any] = {}
        for name, option in self.get_specs().items():
            value = getattr(self, name)
            if option.key and (option.always_stored or value != option.default):
                record[option.key] = list(value) if isinstance(value, tuple) else value
        if self.shared_baseline:
            record["baseline"] = SHARED_BASELINE_STORED_VALUE
        return record

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> Self:
        return cls(**cls.decode_record(record))

    @classmethod
    def decode_record(cls, record: Mapping[str, Any]) -> dict[str, Any]:
        """Return the stored values by field name. An absent key reads as the default."""
        specs = cls.get_specs().items()
        keys = {name: option.key for name, option in specs if option.key}
        return {name: record[key] for name, key in keys.items() if key in record}
