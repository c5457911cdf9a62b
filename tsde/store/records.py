"""The stored JSON records of jobs and analyses.

Each stored key is a literal here and must never change. Field names may change.
"""

import json
from collections.abc import Mapping
from typing import Any, Literal

import msgspec
import numpy as np
from msgspec import field

from tsde import errors
from tsde.stats.design import Design

type JobState = Literal["queued", "running", "finished", "cancelled", "failed", "stopped"]

ERROR_CLASSES: dict[str, type[errors.TsdeError]] = {
    "TsdeError": errors.TsdeError,
    "InputError": errors.InputError,
    "StoreError": errors.StoreError,
    "UnreachableError": errors.UnreachableError,
    "DamagedError": errors.DamagedError,
    "ClusterError": errors.ClusterError,
    "JobError": errors.JobError,
    "StoppedError": errors.StoppedError,
}
"""By the `error_kind` of a `JobStateRecord`."""


class JobStateRecord(msgspec.Struct, frozen=True):
    """The content of a heartbeat, and of the record that a job writes when it ends."""

    state: JobState = field(name="state", default="running")
    stage: str = field(name="stage", default="import")
    genes_done: int = field(name="genes_done", default=0)
    gene_count: int = field(name="genes", default=0)
    seconds_left: float | None = field(name="seconds_left", default=None)
    retried_task_count: int = field(name="lost_tasks", default=0)
    error: str | None = field(name="error", default=None)
    error_kind: str | None = field(name="error_kind", default=None)
    time: float = field(name="time", default=0)

    @property
    def is_active(self) -> bool:
        return self.state in ("queued", "running")


class LeaseFile(msgspec.Struct, frozen=True):
    """The content of `NUMBER.claim`. The defaults describe a file that is still empty."""

    token: str = field(name="token", default="unknown")
    job_key: dict[str, Any] = field(name="purpose", default_factory=dict)
    host: str = field(name="where", default="an unknown host")
    time: float | None = field(name="time", default=None)
    process_id: int | None = field(name="process", default=None)


def encode_record(record: msgspec.Struct) -> bytes:
    """Return JSON. Unlike msgspec's encoder, `json` keeps an infinite threshold."""
    return json.dumps(msgspec.to_builtins(record)).encode()


def decode_record[Record](content: bytes | None, record_class: type[Record]) -> Record | None:
    """Return None for a file that is missing or incomplete."""
    try:
        return msgspec.convert(json.loads(content or b""), record_class)
    except ValueError, msgspec.ValidationError:
        return None


class DesignRecord(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The stored form of a Design, whose fields it repeats."""

    conditions: tuple[str, ...] = field(name="conditions")
    sample_indices: list[int] = field(name="samples")
    membership: list[list[float]] = field(name="membership")
    time: list[float] = field(name="time")
    series_indices: list[int] = field(name="series")
    subject_indices: list[int] = field(name="subject")
    covariates: list[list[float]] = field(name="covariates")
    covariate_names: tuple[str, ...] = field(name="covariate_names")
    series_labels: tuple[str, ...] = field(name="series_labels")
    anchor_label: str | None = field(name="anchor")
    pairs: tuple[tuple[str, str], ...] = field(name="pairs")
    has_reassigned_baseline: bool = field(name="borrowed_baseline")
    hidden_factors: list[list[float]] | None = field(name="hidden_factors", default=None)
    extra_library_sds: list[float] | None = field(name="extra_library_sds", default=None)

    @classmethod
    def from_design(cls, design: Design) -> DesignRecord:
        values = {name: getattr(design, name) for name in cls.__struct_fields__}
        return cls(**msgspec.to_builtins(values, enc_hook=_convert_numpy_value))

    def to_design(self) -> Design:
        values: dict[str, Any] = {
            name: np.array(value) if isinstance(value, list) else value
            for name, value in msgspec.structs.asdict(self).items()
        }
        return Design(**values)


class AnalysisRecord(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The attributes that the group of every analysis has. A method may add its own."""

    method_name: str = field(name="method_name")
    schema_version: int = field(name="schema_version")
    algorithm_version: int = field(name="algorithm_version")
    settings: dict[str, Any] = field(name="settings")
    input_hash: str = field(name="input_hash")
    versions: dict[str, str] = field(name="versions")
    design: DesignRecord | None = field(name="design", default=None)
    """None in the top group of a screen, and in a group without `schema_version`."""
    sample_order: list[int] | None = field(name="sample_order", default=None)
    """Without `design`: the tissue's samples in the model's order, unless that is the store's."""
    anchor_label: str | None = field(name="anchor", default=None)
    column_notes: list[str] | None = field(name="column_notes", default=None)
    tissues: list[str] | None = field(name="tissues", default=None)
    """Only in the top group of a screen, as is `skipped_tissues`."""
    skipped_tissues: dict[str, str] | None = field(name="skipped", default=None)
    """The reason, by tissue."""
    thresholds: dict[str, float] | None = field(name="thresholds", default=None)
    """The analysis's default thresholds: those of its table in the output directory."""

    @classmethod
    def from_attributes(cls, attributes: Mapping[Any, Any]) -> AnalysisRecord | None:
        """Return None for a group whose preparation has not finished."""
        if "settings" not in attributes:
            return None
        try:
            return msgspec.convert(_add_version_attributes(attributes), cls)
        except msgspec.ValidationError as error:
            raise errors.make_damaged_error(f"an analysis's attributes: {error}") from None

    def to_attributes(self) -> dict[str, Any]:
        return msgspec.to_builtins(self)


def _add_version_attributes(attributes: Mapping[Any, Any]) -> dict[str, Any]:
    """Derive the attributes that a group written by tsde 0.1.0 lacks."""
    settings = attributes["settings"]
    method_name = settings.get("method", "dynb") if "draws" in settings else "jtk"
    return {"method_name": method_name, "schema_version": 1, "algorithm_version": 1, **attributes}


def _convert_numpy_value(value: np.ndarray | np.generic) -> Any:
    return value.tolist()
