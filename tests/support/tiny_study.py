"""A study of three genes and four samples, for tests of input parsing."""

import pandas as pd

COUNT_VALUES = [[1, 2, 3, 4], [50, 60, 70, 80], [9, 0, 2, 300]]
GENE_IDS = ["g1", "g2", "g3"]


def build_counts(sample_names="abcd", values=COUNT_VALUES):
    return pd.DataFrame(values, pd.Index(GENE_IDS, name="gene"), list(sample_names))


def build_sheet(sample_names="abcd", **columns):
    """Return a sheet of two conditions at two times, in which `columns` are added or replaced."""
    defaults = {"sample": list(sample_names), "condition": list("xxyy"), "time": [0, 1, 0, 1]}
    return pd.DataFrame(defaults | columns)


def get_values(study, name):
    """Return the variable `name` of `study` as a list."""
    return study[name].to_numpy().tolist()
