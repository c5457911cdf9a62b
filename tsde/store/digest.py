"""The hash that identifies a study."""

import hashlib
import json

import numpy as np
import xarray as xr

from tsde.store.study_arrays import COUNTS_PER_CHUNK, get_matrix_names, iterate_chunk_aligned_slices


def compute_study_hash(study: xr.Dataset) -> str:
    labels = {str(name): values.to_numpy().tolist() for name, values in study.coords.items()}
    digest = hashlib.sha256(json.dumps(labels, sort_keys=True).encode())
    chunk_size = max(COUNTS_PER_CHUNK // study.sizes["sample"], 1)
    for name in get_matrix_names(study):
        for gene_slice in iterate_chunk_aligned_slices(study.sizes["gene"], chunk_size):
            digest.update(np.ascontiguousarray(study[name].variable[gene_slice].to_numpy()).data)
    digest.update(study.attrs.get("time_unit", "").encode())
    return digest.hexdigest()


def compute_hash_without_symbols(study: xr.Dataset) -> str:
    """Hash the study without the gene symbols, which affect no result and may be replaced."""
    return compute_study_hash(study.drop_vars("symbol", errors="ignore"))
