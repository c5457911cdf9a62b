"""Relations between two labelings of the same samples."""

import numpy as np
import pandas as pd

type Labels = np.ndarray | pd.Series


def combine_codes(first_labels: Labels, second_labels: Labels) -> np.ndarray:
    """Return a code for each distinct pair of labels, numbered in order of appearance."""
    first_codes = pd.factorize(first_labels)[0]
    second_codes = pd.factorize(second_labels)[0]
    return pd.factorize(first_codes * len(second_labels) + second_codes)[0]


def is_constant_within(values: Labels, groups: Labels) -> bool:
    """Return whether all samples that share a label in `groups` have the same one in `values`."""
    return bool(combine_codes(values, groups).max() + 1 == len(pd.unique(groups)))
