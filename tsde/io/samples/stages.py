"""Convert named stages to times, in the order of `--stages`."""

import logging
from collections.abc import Sequence

import pandas as pd

from tsde.errors import InputError, format_name_list
from tsde.io.source_table import SourceTable, build_name_key

logger = logging.getLogger(__name__)


def convert_stages_to_times(sheet: SourceTable, stages: str | Sequence[str]) -> pd.Series:
    """Return the 1-based position in `stages` of each row's time label.

    `E13=E15` is one stage with two labels. `Rat:E15` applies only to the condition Rat.
    """
    rows = sheet.rows
    number_by_key = _number_stages(stages)
    condition_keys = rows["condition"].map(_normalize_label)
    label_keys = rows["time"].map(_normalize_label)
    for key in number_by_key.keys() - set(label_keys):
        if ":" in key and not any(key.startswith(f"{name}:") for name in set(condition_keys)):
            raise InputError(
                f"--stages: the stage {key!r} does not start with a condition. Choose "
                f"{format_name_list(rows['condition'].unique())}."
            )
    qualified_times = (condition_keys + ":" + label_keys).map(number_by_key)
    times = qualified_times.fillna(label_keys.map(number_by_key))
    is_unlisted = times.isna()
    if is_unlisted.any():
        raise sheet.make_error(
            f"the stages do not include {format_name_list(rows['time'][is_unlisted].unique())}. "
            "Add every label to --stages, in order, or remove those rows.",
            is_unlisted.idxmax(),
        )

    group_keys = [rows.get("tissue", condition_keys), condition_keys, times]
    is_pooled = (label_keys.groupby(group_keys).transform("nunique") > 1) & qualified_times.isna()
    if is_pooled.any():
        line_number = is_pooled.idxmax()
        condition = rows["condition"][line_number]
        is_same_group = (times == times[line_number]) & (rows["condition"] == condition)
        pooled_labels = rows["time"][is_same_group].unique()
        raise sheet.make_error(
            f"the stages make {format_name_list(pooled_labels)} one time of {condition!r}. Prefix "
            f"each label with its condition, as in {condition}:{pooled_labels[0]}.",
            line_number,
        )
    for condition, condition_labels in rows["time"].groupby(rows["condition"]):
        assignments = (
            f"{time:g} = {'/'.join(labels.unique())}"
            for time, labels in condition_labels.groupby(times)
        )
        logger.info("Times of %s: %s", condition, ", ".join(assignments))
    return times.astype(float)


def _number_stages(stages: str | Sequence[str]) -> dict[str, int]:
    """Return the 1-based stage number of each normalized label in `stages`."""
    if isinstance(stages, str):
        stages = stages.split(",")
    number_by_key: dict[str, int] = {}
    for number, stage in enumerate(stages, start=1):
        for label in str(stage).split("="):
            if number_by_key.setdefault(_normalize_label(label), number) != number:
                raise InputError(
                    f"--stages: the label {label.strip()!r} is in two stages. If conditions use it "
                    f"for different stages, write each as CONDITION:{label.strip()}."
                )
    return number_by_key


def _normalize_label(label: str) -> str:
    """Return a comparison key for `label`, without the ".0" that a float column adds."""
    return ":".join(build_name_key(part).removesuffix(".0") for part in label.split(":"))
