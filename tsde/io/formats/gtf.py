"""Read each transcript's gene from the attributes of a GTF annotation."""

import pandas as pd

from tsde.io.source_table import SourceTable, TableStream, convert_to_text, is_mostly_numeric

_COLUMN_COUNT = 9
_START_INDEX = 3
_END_INDEX = 4
_ATTRIBUTES_INDEX = 8


def is_gtf(head: SourceTable) -> bool:
    """Return whether `head` has the columns of GTF, which are also those of GFF3."""
    rows = head.rows
    return (
        rows.shape[1] == _COLUMN_COUNT
        and all(is_mostly_numeric(rows.iloc[:, index]) for index in (_START_INDEX, _END_INDEX))
        and bool(
            convert_to_text(rows.iloc[:, _ATTRIBUTES_INDEX]).str.match(r"\w+[ =].*(;|$)").any()
        )
    )


def read_gtf(stream: TableStream) -> pd.DataFrame:
    """Return the columns `transcript`, `gene` and `symbol`, indexed by line number."""
    blocks = []
    for block in stream.iterate_blocks((), "."):
        attributes = convert_to_text(block.iloc[:, _ATTRIBUTES_INDEX])
        pairs = pd.DataFrame(
            {
                "transcript": _extract_attribute(attributes, "transcript_id"),
                "gene": _extract_attribute(attributes, "gene_id"),
            }
        )
        pairs = pairs[pairs["transcript"] != ""].drop_duplicates()
        # NCBI's annotations call the symbol `gene`.
        symbols = _extract_attribute(attributes[pairs.index], "gene_name|gene_symbol|gene")
        blocks.append(pairs.assign(symbol=symbols))
    mapping = pd.concat(blocks)
    if not (mapping["gene"] != "").any():
        raise stream.head.make_error(
            "no line has both the attributes transcript_id and gene_id. Give the annotation as "
            "GTF, or a table of transcripts and their genes, as --tx2gene FILE."
        )
    return mapping


def _extract_attribute(attributes: pd.Series, key_pattern: str) -> pd.Series:
    """Return the value of the first attribute that matches `key_pattern` in each row, or ""."""
    pattern = rf'(?:^|; *)(?:{key_pattern})[ =]"?([^";]*)'
    return attributes.str.extract(pattern, expand=False).fillna("")
