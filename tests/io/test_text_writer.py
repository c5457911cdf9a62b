"""The vectorized text writer, compared with a cell-by-cell reference."""

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tsde.io.formats import text_writer

ROW_STRATEGY = st.tuples(
    st.none() | st.text() | st.text(' =-"\t\0a'), st.floats(), st.integers(-9, 10**9), st.booleans()
)


@pytest.mark.parametrize("bytes_per_block", [1, 200, 2**24])
@given(rows=st.lists(ROW_STRATEGY))
def test_output_matches_reference_at_any_block_size(bytes_per_block, rows):
    dtypes = {"name": "str", "value": float, "count": int, "call": bool}
    table = pd.DataFrame(rows, columns=list(dtypes)).astype(dtypes)
    expected_lines = [
        text_writer.encode_text_line(
            "NA" if pd.isna(cell) else cell for cell in (name, value + 0.0, *remaining_cells)
        )
        for name, value, *remaining_cells in rows
    ]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(text_writer, "_BYTES_PER_BLOCK", bytes_per_block)
        assert text_writer.encode_tsv(table) == b"".join(
            [b"name\tvalue\tcount\tcall\n", *expected_lines]
        )


def test_negative_zero_is_written_without_sign():
    assert text_writer.encode_tsv(pd.DataFrame({"x": [-0.0, 0.0]})) == b"x\n0\n0\n"
