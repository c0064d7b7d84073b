"""Packed-genotype kernels and dense linear algebra."""
