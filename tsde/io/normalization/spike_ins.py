"""Identify the genes that are spike-in controls."""

import logging
import os
from collections.abc import Collection

import numpy as np
import pandas as pd

from tsde.errors import InputError, format_name_list
from tsde.io.formats.sources import open_table
from tsde.io.source_table import convert_to_text

type SpikeIns = str | os.PathLike[str] | Collection[str]

logger = logging.getLogger(__name__)


def find_spike_ins(
    spike_ins: SpikeIns, gene_ids: np.ndarray, symbols: np.ndarray | None
) -> np.ndarray:
    """Return a (gene,) mask from `spike_ins`: an id prefix, or a file or list of ids or symbols.

    A prefix is not applied to symbols: ERCC would match the DNA repair genes ERCC1 to ERCC8.
    """
    ids = pd.Series(gene_ids, dtype="str")

    def is_listed(names: pd.Series) -> pd.Series:
        names = names[names != ""]
        if symbols is None:
            return ids.isin(names)
        return ids.isin(names) | pd.Series(symbols).isin(names)

    if isinstance(spike_ins, str) and "://" not in spike_ins and not os.path.isfile(spike_ins):  # noqa: PTH113
        is_spike_in = ids.str.startswith(spike_ins)
        cause = f"{spike_ins!r} is not a file, and is a prefix of"
    elif isinstance(spike_ins, str | os.PathLike):
        table = open_table(spike_ins, "the list of spike-ins", None).read_table()
        masks = (is_listed(convert_to_text(column)) for _, column in table.rows.items())
        is_spike_in = max(masks, key=pd.Series.sum)
        cause = f"{os.fspath(spike_ins)} lists"
    else:
        is_spike_in = is_listed(pd.Series([str(name) for name in spike_ins], dtype="str"))
        cause = "the list has"
    if is_spike_in.all() or not is_spike_in.any():
        raise InputError(
            f"spike-ins: {cause} {'every' if is_spike_in.any() else 'no'} gene id. Name a subset "
            f"of the genes, whose ids look like {format_name_list([gene_ids[0], gene_ids[-1]])}."
        )
    logger.info(
        "Spike-ins, %d in all: %s.", is_spike_in.sum(), format_name_list(ids[is_spike_in], 3)
    )
    return is_spike_in.to_numpy(bool, copy=True)
