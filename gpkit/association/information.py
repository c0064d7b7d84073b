"""The information x'P x on each marker's effects, as markers x responses x responses.

There are three exact ways to it, and the cheapest that fits in memory is taken:

    the solver's PEV factor, with a marker's counts in the place of an individual's relationships
    a factor of D'P D among the genotyped individuals, which takes a product with P for each of them
    a product with P for each marker

A factor gives squares alone, so the entry between two responses follows from the square of their sum.
"""

from collections.abc import Callable, Sequence
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np

from gpkit.association.marker_design import MarkerDesign
from gpkit.model.design import incidence
from gpkit.model.terms import ScaledTerm
from gpkit.numerics import card, dense
from gpkit.numerics.arrays import Floats, Integers
from gpkit.numerics.coded import Coded
from gpkit.numerics.conjugate import Operator
from gpkit.prediction.predictor import BAND_ENTRIES, Basis, Link, PevFactor
from gpkit.prediction.targets import Part, Sum, Target
from gpkit.relationships.genomic import Genomic
from gpkit.runtime.budget import current, fits_in_memory, spans
from gpkit.runtime.progress import step
from gpkit.solvers.projection import ScanProjection

WORTH_A_FACTOR = 1.5  # markers for each individual, and the most rows of a solver's factor for each
RANK_TOLERANCE = 1e-9
BLOCK_BYTES = 64  # for each entry of a block of markers, in all the vectors of a product with P


class Fit(NamedTuple):
    design: MarkerDesign
    projection: ScanProjection


class Panel(NamedTuple):
    """The markers to test, with all genotyped individuals."""

    genomic: Genomic  # all the run's markers, as centred counts
    markers: Integers

    def of(self, individuals: Integers) -> Coded:
        return self.genomic.coded.chunk(self.markers).select(individuals)


def block_entries() -> int:
    """The most entries of a block of markers."""
    return min(BAND_ENTRIES, current().memory // 8 // BLOCK_BYTES)


def marker_forms(factors: Sequence[PevFactor], block: Floats) -> Floats:
    """The form c'P c for each row of a float32 block and each factor.

    Factors with the same link and basis share the work.
    """
    forms, last = np.empty((len(block), len(factors))), None
    for index, factor in enumerate(factors):
        if not (last and factor.links is last.links and factor.basis is last.basis):
            (link,) = factor.links
            loading = None if link.loading is None else link.loading.astype(np.float32)
            c = link._replace(loading=loading).of(block)
            squares, last = factor.basis.squares(c), factor
        forms[:, index] = factor.form(c, squares)
    return forms


def exact_information(fits: Sequence[Fit], panel: Panel, one_basis: bool, held_bytes: float) -> list[Floats]:
    """The information in fits that differ only in y. With `one_basis`, all their PEV factors share it."""
    count = len(fits[0].design.responses)
    if of_markers := _from_marker_equations(fits, panel):
        return of_markers
    if found := _through_term(fits, panel, one_basis, held_bytes):
        return [_polarised(forms, count) for forms in np.split(_all_forms(*found), len(fits), axis=1)]
    genotypes = panel.of(fits[0].design.individuals)
    return [
        by_fewest_products(design, projection.times, genotypes, held_bytes) for design, projection in fits
    ]


def by_fewest_products(
    design: MarkerDesign, project: Operator, genotypes: Coded, held_bytes: float
) -> Floats:
    """The information from a product for each individual or for each marker, whichever are fewer."""
    count, size = len(design.responses), genotypes.animals
    are_few = size <= min(genotypes.markers / WORTH_A_FACTOR, dense.LARGEST_CALL)
    if are_few and fits_in_memory(held_bytes + (8 * len(_pairs(count)) + 32) * size**2):
        return _polarised(_all_forms(_among_individuals(design, project), *_blocks(genotypes)), count)
    return by_products(design, project, genotypes)


def by_products(design: MarkerDesign, project: Operator, genotypes: Coded) -> Floats:
    """The information from a product with P, or with what stands in for it, for each marker and response."""
    count = len(design.responses)
    information = np.empty((genotypes.markers, count, count))
    blocks = spans(genotypes.markers, block_entries() // design.length // count)
    with step("Testing markers", len(blocks)) as advance:
        for span in blocks:
            columns = design.columns(np.ascontiguousarray(genotypes.chunk(span).dense().T))
            for first, projected in enumerate(map(project, columns)):
                for second, x in enumerate(columns[: first + 1]):
                    forms = np.einsum("ij,ij->j", x, projected)
                    information[span, first, second] = information[span, second, first] = forms
            advance()
    return information


def _pairs(count: int) -> list[tuple[int, ...]]:
    return list(combinations_with_replacement(range(count), 2))


def _polarised(forms: Floats, count: int) -> Floats:
    """The information, from the forms of each response's x and of the sum of each two."""
    first, second = np.transpose(_pairs(count))
    alone = forms[:, first == second]
    entries = np.where(first == second, forms, (forms - alone[:, first] - alone[:, second]) / 2)
    information = np.empty((len(forms), count, count))
    information[:, first, second] = information[:, second, first] = entries
    return information


Blocks = tuple[Callable[[slice], Floats], list[slice]]  # what gives some markers' rows, and their spans


def _blocks(genotypes: Coded) -> Blocks:
    width = (card.BLOCK_ENTRIES if card.active() else block_entries()) // genotypes.animals
    return lambda span: genotypes.placed(span, np.float32), spans(genotypes.markers, width)


def _feature_blocks(panel: Panel) -> Blocks:
    """The markers' counts in marker space, where each is a multiple of the marker's own feature."""
    features = panel.genomic.feature_count

    def block(span: slice) -> Floats:
        is_marker = np.equal.outer(panel.markers[span], np.arange(features))
        return card.placed(is_marker * np.float32(np.sqrt(panel.genomic.divisor)))

    return block, spans(len(panel.markers), block_entries() // features)


def _all_forms(factors: list[PevFactor], block: Callable[[slice], Floats], blocks: list[slice]) -> Floats:
    forms = []
    with step("Testing markers", len(blocks)) as advance:
        for span in blocks:
            forms.append(marker_forms(factors, block(span)))
            advance()
    return np.vstack(forms)


def _from_marker_equations(fits: Sequence[Fit], panel: Panel) -> list[Floats]:
    """The information that SNP-BLUP's equations hold already, if the panel's markers are their features."""
    found = []
    for design, projection in fits:
        if not projection.of_features or design.content:
            return []
        (term,) = projection.results.model.inherited
        if (
            term.random_effect.relationship is not panel.genomic
            or (weights := _weights_in(term, design)) is None
        ):
            return []
        forms = panel.genomic.divisor * projection.of_features()[panel.markers]
        found.append(forms[:, None, None] * (weights @ weights.T))
    return found


def _through_term(
    fits: Sequence[Fit], panel: Panel, one_basis: bool, held_bytes: float
) -> tuple[list[PevFactor], Callable[[slice], Floats], list[slice]] | None:
    """The solver's factors with their blocks, if an inherited term enters the records as a marker does."""
    design, projection = fits[0]
    model, space = projection.results.model, projection.results.space
    if not projection.pev or design.content or not (term := next(iter(model.inherited), None)):
        return None
    training = term.random_effect.training
    in_features = space.random[model.random.index(term)].in_features
    if in_features and term.random_effect.relationship is not panel.genomic:
        return None
    is_small = one_basis or in_features or space.size <= WORTH_A_FACTOR * len(design.individuals)
    if not is_small or not fits_in_memory(held_bytes + (0 if one_basis else 4 * space.size**2)):
        return None
    if not term.relationship or len(term.slots) > 1 or training.max() >= len(panel.genomic):
        return None
    factors = []
    for design, projection in fits:
        term = projection.results.model.inherited[0]
        if (weights := _weights_in(term, design)) is None or not projection.pev:
            return None
        for pair in _pairs(len(weights)):
            part = Part(term, np.eye(len(term.rows)), weights[list(set(pair))].sum(axis=0))
            factors.append(projection.pev(Sum(Target(""), 1.0, [part])))
    return factors, *(_feature_blocks(panel) if in_features else _blocks(panel.of(training)))


def _weights_in(term: ScaledTerm, design: MarkerDesign) -> Floats | None:
    """For each response, the weights a on the rows of the term's S with D = Z (a (x) I), if there are any."""
    (level, part, loading), rows = term.slots[0], len(term.rows)
    individual = np.searchsorted(design.individuals, term.random_effect.training[level])
    squares, found = np.maximum(np.bincount(part, loading**2, rows), 1e-300), []
    size = len(design.individuals)
    is_known = np.append(design.individuals, -1)[individual] == term.random_effect.training[level]
    if not is_known[loading != 0].all():
        return None
    for matrix in design.matrices:
        weights = np.bincount(part, matrix.sum(axis=1) * loading, rows) / squares
        through_term = incidence(np.where(is_known, individual, 0), size, weights[part] * loading)
        if abs(through_term - matrix).max() > 1e-9 * abs(matrix).max():
            return None
        found.append(weights)
    return np.array(found)


def _among_individuals(design: MarkerDesign, project: Operator) -> list[PevFactor]:
    """For each response and each sum of two, a pivoted Cholesky factor of its D'P D."""
    size = len(design.individuals)
    pairs = _pairs(len(design.responses))
    matrices = [np.zeros((size, size)) for _ in pairs]
    blocks = spans(size, block_entries() // design.length // len(design.responses))
    with step("P among the genotyped individuals", len(blocks)) as advance:
        for span in blocks:
            units = np.eye(size, span.stop - span.start, -span.start)
            for response, x in enumerate(design.columns(units)):
                sums = design.sums(project(x))
                for pair, matrix in zip(pairs, matrices, strict=True):
                    if response in pair:
                        matrix[span] += sums[:, list(set(pair))].sum(axis=1).T
            advance()
    factors = []
    while matrices:
        root, order = dense.pivoted_root(matrices.pop(0), RANK_TOLERANCE)
        # Backwards, the transposed root is a lower triangle.
        lower = np.pad(root, ((0, 0), (0, size - root.shape[1]))).T[::-1, ::-1]
        nothing = np.zeros((0, size), np.float32)
        factors.append(
            PevFactor((Link("", order[::-1]),), Basis.of(lower, lower=True), np.ones(size), nothing)
        )
    return factors
