"""Apply user-supplied normalization: size factors, offsets, lengths or spike-ins.

An offset is always added to the log of a size factor. Offsets that include the sequencing depth
therefore come with size factors of 1.
"""

import logging
from dataclasses import dataclass, replace

import xarray as xr

from tsde.errors import InputError
from tsde.io.counts.count_table import Counts
from tsde.io.formats.sources import Source
from tsde.io.normalization.offsets import read_length_offsets, read_offsets
from tsde.io.normalization.size_factors import SizeFactors, read_size_factors
from tsde.io.normalization.spike_ins import SpikeIns, find_spike_ins
from tsde.io.source_table import SourceTable

NO_LENGTHS = "none"

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class NormalizationOptions:
    """The normalization arguments of `tsde.read`."""

    size_factors: SizeFactors | None
    offsets: Source | None
    lengths: Source | None
    spike_ins: SpikeIns | None

    def validate_combination(self, sheet: SourceTable) -> None:
        """Raise InputError if the options conflict. Call it before the slow read of the counts."""
        has_sheet_factors = "size_factor" in sheet.rows
        is_set_by_source = {
            "--size-factors": self.size_factors is not None,
            "--offsets": self.offsets is not None,
            "--spike-ins": self.spike_ins is not None,
            f"the size factors of {sheet.name}": has_sheet_factors,
        }
        depth_sources = [source for source, is_set in is_set_by_source.items() if is_set]
        if len(depth_sources) > 1:
            message = (
                f"{depth_sources[0]} and {depth_sources[1]} both set the samples' depths. Choose "
                "one."
            )
            if has_sheet_factors:
                message += " To ignore the sheet's size factors, add --column size_factor=."
            raise InputError(message)
        if self.offsets is not None and self.lengths is not None:
            raise InputError("--offsets specifies the complete normalization. Omit --lengths.")

    def apply_options(self, counts: Counts, sheet: SourceTable) -> tuple[Counts, SourceTable]:
        """Return `counts` with its offsets and spike-ins, and `sheet` with its size factors."""
        if self.size_factors is not None:
            factors = read_size_factors(self.size_factors, sheet)
            sheet = replace(sheet, rows=sheet.rows.assign(size_factor=factors))
        if self.offsets is not None:
            if counts.offset is not None:
                logger.warning("--offsets replaces the offsets of %s.", counts.source_name)
            counts = replace(counts, offset=read_offsets(self.offsets, sheet, counts))
            sheet = replace(sheet, rows=sheet.rows.assign(size_factor=1.0))
        elif isinstance(self.lengths, str) and self.lengths == NO_LENGTHS:
            counts = replace(counts, offset=None)
        elif self.lengths is not None:
            counts = replace(counts, offset=read_length_offsets(self.lengths, sheet, counts))
        elif counts.find_lengths is not None:
            lengths = counts.find_lengths()
            if lengths is not None:
                counts = replace(counts, offset=_read_default_lengths(lengths, sheet, counts))
        if self.spike_ins is not None:
            symbols = counts.gene_labels.get("symbol")
            is_spike_in = find_spike_ins(self.spike_ins, counts.gene_ids, symbols)
            counts = replace(counts, gene_labels=counts.gene_labels | {"spike_in": is_spike_in})
        return counts, sheet


def _read_default_lengths(
    source: Source | SourceTable, sheet: SourceTable, counts: Counts
) -> xr.Variable:
    """Return offsets from the lengths that came with `counts`, and log how to disable them."""
    try:
        offset = read_length_offsets(source, sheet, counts)
    except InputError as error:
        raise InputError(f"{error} To use no lengths, add --lengths {NO_LENGTHS}.") from None
    logger.info(
        "Gene lengths from %s correct for isoform switches. For 3' tag libraries, add "
        "--lengths %s.",
        source.name if isinstance(source, SourceTable) else source,
        NO_LENGTHS,
    )
    return offset
