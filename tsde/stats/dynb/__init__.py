"""DyNB: Gaussian-process curves under a negative binomial likelihood (see docs/dynb.md).

M0 is the null model, without a difference between conditions, and M1 is the alternative. A block
is a group of genes that fills one SIMD vector. A component is one value of a hyperparameter.
"""
