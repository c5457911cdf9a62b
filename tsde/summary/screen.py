"""Side tables of a screen: each gene across the tissues, and each tissue's hits."""

import numpy as np
import pandas as pd

from tsde.errors import InputError

_NO_HIT, _SPECIFIC, _SHARED = "none", "specific", "shared"


def genes_by_tissue(table: pd.DataFrame) -> pd.DataFrame:
    """Return a row for each gene, with a column of q-values for each tissue.

    Args:
        table: What `results` returned for a screen.

    Returns:
        Also each gene's `qvalue` over all tissues, its number of `hits`, the tissues that it is a
        `hit_in`, and a `pattern`: "shared", "specific" or "none".
    """
    gene_rows, tissues, qvalue, is_hit = _pivot_by_tissue(table)
    hit_counts = is_hit.sum(axis=1)
    hit_in = np.full(len(gene_rows), None)
    hit_in[hit_counts > 0] = [", ".join(tissues[mask]) for mask in is_hit[hit_counts > 0]]
    summary = pd.DataFrame(
        {
            **gene_rows.filter(["gene", "symbol", "ortholog"]),
            "qvalue": gene_rows["gene_qvalue"],
            "hits": hit_counts,
            "pattern": np.array([_NO_HIT, _SPECIFIC, _SHARED])[hit_counts.clip(max=2)],
            "hit_in": pd.array(hit_in, "str"),
        }
    )
    names = [f"{name} (tissue)" if name in summary else name for name in tissues]
    wide_table = pd.concat([summary, pd.DataFrame(qvalue, columns=names)], axis="columns")
    return wide_table.sort_values(["hits", "qvalue"], ascending=[False, True], ignore_index=True)


def tissue_summary(table: pd.DataFrame) -> pd.DataFrame:
    """Return a row for each tissue, including skipped ones.

    Args:
        table: What `results` returned for a screen.

    Returns:
        The genes `tested`, the `hits`, and those that are `specific` to the tissue, `shared` with
        another, or `in_all`; and why a tissue was `skipped`.
    """
    _, tissues, qvalue, is_hit = _pivot_by_tissue(table)
    is_specific = is_hit.sum(axis=1, keepdims=True) == 1
    masks = {
        "tested": ~np.isnan(qvalue),
        "hits": is_hit,
        _SPECIFIC: is_hit & is_specific,
        _SHARED: is_hit & ~is_specific,
        "in_all": is_hit & is_hit.all(axis=1, keepdims=True) & ~is_specific,
    }
    skipped = pd.Series(table.attrs.get("skipped", {}), dtype="str")
    summary = pd.DataFrame({name: mask.sum(axis=0) for name, mask in masks.items()}, tissues)
    summary = summary.reindex([*tissues, *skipped.index], fill_value=0).assign(skipped=skipped)
    return summary.reset_index(names="tissue")


def _pivot_by_tissue(
    table: pd.DataFrame,
) -> tuple[pd.DataFrame, np.ndarray, np.ndarray, np.ndarray]:
    """Return each gene's first row, the tissues, and q-values and calls as (gene, tissue)."""
    if not isinstance(table, pd.DataFrame) or "tissue" not in table:
        raise InputError("give what `tsde.results` returns for a study of several tissues.")
    gene_codes = pd.factorize(table["gene"])[0]
    tissue_codes, tissues = pd.factorize(table["tissue"], sort=True)
    # Genes are numbered as they first occur.
    gene_rows = table[np.diff(np.maximum.accumulate(gene_codes), prepend=-1) > 0].reset_index(
        drop=True
    )
    qvalue = np.full((len(gene_rows), len(tissues)), np.nan)
    is_hit = np.zeros(qvalue.shape, bool)
    qvalue[gene_codes, tissue_codes] = table["qvalue"]
    is_hit[gene_codes, tissue_codes] = table["significant"]
    return gene_rows, np.asarray(tissues, object), qvalue, is_hit
