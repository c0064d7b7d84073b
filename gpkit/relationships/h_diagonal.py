"""H's diagonal: A's, plus that of M (Gw - A22) M', where M regresses all animals on the genotyped ones."""

import numpy as np

from gpkit.numerics import dense
from gpkit.numerics.arrays import Floats, Integers
from gpkit.relationships.single_step import GenotypedBlock
from gpkit.runtime.budget import in_parallel, spans

DIRECTIONS = 32
COLUMNS = 8  # the vectors over all animals that are multiplied at a time
BAND = 512  # columns of Gw


def exact_diagonal(block: GenotypedBlock) -> Floats:
    """H's diagonal for all animals of the pedigree."""
    numerator, diagonal = block.numerator, block.numerator.diagonal.copy()
    for genotyped in numerator.unrelated_parts(block.places):
        relatives = np.isin(numerator.families, numerator.families[block.places[genotyped]])
        diagonal[relatives] += _change(block, genotyped, np.flatnonzero(relatives))
    return diagonal


def _change(block: GenotypedBlock, genotyped: Integers, relatives: Integers) -> Floats:
    """H's diagonal less A's, for the relatives of some genotyped animals: row sums of M * M (Gw - A22)."""
    numerator, places = block.numerator.select(relatives), np.searchsorted(relatives, block.places[genotyped])
    inverse = dense.submatrix(block.matrices.a22_inverse, genotyped, genotyped)

    def row_sums(pair: tuple[Floats, Floats]) -> Floats:
        m, changed = np.hsplit(numerator.columns_times(places, np.vstack(pair).T), 2)
        return np.einsum("ij,ij->i", m, changed)

    total = np.zeros(len(relatives))
    for band in spans(len(genotyped), BAND):
        excess = dense.submatrix(block.matrices.blend, genotyped[band], genotyped) @ inverse
        excess[:, band] -= np.eye(len(excess))
        pairs = ((inverse[band][span], excess[span]) for span in spans(len(excess), COLUMNS))
        total += sum(in_parallel(row_sums, pairs))
    return total


def estimated_diagonal(block: GenotypedBlock) -> Floats:
    """H's diagonal where the exact one is too costly. That of the genotyped animals is still exact.

    The difference Gw - A22 counts only along A22's leading directions, which hold the drift and the large
    families. A randomised range finder gives those (Halko, Martinsson and Tropp 2011).
    """
    pruned, places = block.numerator.pruned(block.places)

    def a22_times(vectors: Floats) -> Floats:
        return pruned.block_times(places, places, vectors)

    basis = np.random.default_rng(0).normal(size=(len(block), min(DIRECTIONS, len(block))))
    for _ in range(2):
        basis = np.linalg.qr(a22_times(basis))[0]
    images = block.times(basis) - a22_times(basis)
    images = 2 * images - basis @ (basis.T @ images)
    diagonal = block.numerator.diagonal.copy()
    for span in spans(basis.shape[1], COLUMNS):
        diagonal += np.einsum("ij,ij->i", block.regressed(basis[:, span]), block.regressed(images[:, span]))
    diagonal = np.maximum(diagonal, block.numerator.mendelian / 2)
    diagonal[block.places] = block.diagonal()
    return diagonal
