"""PyDESeq2 on `~ time * condition`, with the arguments and the output of peers.R.

PyDESeq2 has no likelihood-ratio test, so this runs a Wald test per condition term and applies a
Bonferroni correction.
"""

import sys
import time

import numpy as np
import pandas as pd
from pydeseq2.dds import DeseqDataSet
from pydeseq2.ds import DeseqStats
from scipy.stats import false_discovery_control

counts_path, samples_path, output_path = sys.argv[1:]
samples = pd.read_csv(samples_path, sep="\t", dtype=str, index_col="sample")
counts = pd.read_csv(counts_path, sep="\t", index_col=0)[samples.index].T

start_time = time.perf_counter()
study = DeseqDataSet(
    counts=counts, metadata=samples, design="~ time * condition", n_cpus=1, quiet=True
)
study.deseq2()
terms = study.obsm["design_matrix"].columns
pvalues = []
for contrast in np.eye(len(terms))[terms.str.contains("condition")]:
    wald_test = DeseqStats(study, contrast, n_cpus=1, quiet=True)
    wald_test.run_wald_test()
    pvalues.append(wald_test.p_values)
pvalue = (pd.concat(pvalues, axis=1).min(axis=1) * len(pvalues)).clip(upper=1).fillna(1)
table = pd.DataFrame({"pvalue": pvalue, "qvalue": false_discovery_control(pvalue)})
fit_seconds = time.perf_counter() - start_time

table.to_csv(output_path, sep="\t", index_label="gene")
print(fit_seconds)
