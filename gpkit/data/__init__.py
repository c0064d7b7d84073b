"""Labelled genotypes and records, quality control and allele alignment."""
