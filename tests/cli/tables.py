"""Read the tables that commands write."""

import pandas as pd


def read_table(path):
    """Read a TSV file. Its `significant` column stays text: "TRUE" or "FALSE"."""
    return pd.read_csv(path, sep="\t", dtype={"significant": str})
