"""SIMD building blocks for kernels that are written per gene and run on a block of genes."""
