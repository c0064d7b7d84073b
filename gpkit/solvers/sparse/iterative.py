"""The equations at given variances, solved by conjugate gradients where they are too large to factorise."""

from collections.abc import Iterator

import numpy as np

from gpkit.model.spec import RESIDUAL
from gpkit.model.variances import Key
from gpkit.numerics.arrays import Floats
from gpkit.numerics.conjugate import conjugate_gradients
from gpkit.relationships.pedigreed import Pedigreed
from gpkit.solvers.general.assembly import Assembly
from gpkit.solvers.sparse.approximate import Genomics, Kept, approximated
from gpkit.solvers.sparse.exact import AtVariances

TOLERANCE = 1e-7


class Iterated(AtVariances):
    def solve(self, right: Floats) -> Floats:
        matrix = self.sparse_part()
        diagonal = matrix.diagonal()
        for equations, block in self.blocks:
            diagonal[equations] += block.diagonal()

        def times(vectors: Floats) -> Floats:
            out = matrix @ vectors
            for equations, block in self.blocks:
                out[equations] += block @ vectors[equations]
            return out

        return conjugate_gradients(times, right, lambda vectors: vectors / diagonal[:, None], TOLERANCE)


def approximate_reliabilities(
    assembly: Assembly, variances: Floats, s: Floats, genomic: Genomics[Kept]
) -> tuple[Floats, dict[int, Kept]]:
    """Rows of S x animals; and what `predict` needs for each row.

    A row takes the best that any one trait gives it, and so leaves out the gain from combining traits.
    Maternal effects get none.
    """
    term, deviations = assembly.problem.terms[0], np.sqrt(s.diagonal())
    relationship = term.relationship
    assert isinstance(relationship, Pedigreed)
    correlations, certainties = s / np.outer(deviations, deviations), dict[int, Kept]()
    information = np.zeros((len(term.keys), len(relationship.ancestry)))
    for row, own in _information(assembly, variances):
        information[row, relationship.places] = own
    found, traits = np.zeros((len(s), len(relationship))), [own.trait for own in assembly.responses]
    for trait in dict.fromkeys(traits):
        rows = [row for row, own in enumerate(traits) if own == trait]
        values, of_rows = approximated(
            relationship.ancestry,
            relationship.core,
            information[rows],
            correlations[np.ix_(rows, rows)],
            genomic,
        )
        certainties |= zip(rows, of_rows, strict=False)
        for row, own in zip(rows, values, strict=True):
            found = np.maximum(found, np.outer(correlations[row] ** 2, own[relationship.places]))
    found[len(assembly.responses) : len(term.keys)] = np.nan
    return found, certainties


def _information(assembly: Assembly, variances: Floats) -> Iterator[tuple[int, Floats]]:
    """Each animal's, from its records of a response, less the cost of estimating their other effects."""
    problem, matrices = assembly.problem, assembly.problem.matrices(variances)
    variance = {key: s[row, row] for term, s in matrices for row, key in enumerate(term.keys)}
    for own, span in zip(assembly.recorded, assembly.spans, strict=True):
        row, animal = problem.terms[0].keys.index(Key(problem.terms[0].name, own.name)), assembly.places[span]
        weights = assembly.roots[span] ** 2 / (variance.get(Key(RESIDUAL, own.name), 0) + problem.known[span])
        shared = {effect.name: effect.codes for effect in own.random if not own.by_animal(effect)}
        groups = [(effect.codes, np.inf) for effect in own.fixed if effect.values is None]
        groups += [(codes, variance[Key(name, own.name)]) for name, codes in shared.items()]
        lost = [weights / (np.bincount(codes, weights) + 1 / spread)[codes] for codes, spread in groups]
        total = np.bincount(
            animal, weights * (1 - np.max([0 * weights, *lost], axis=0)), problem.terms[0].levels
        )
        lasting = sum(
            v
            for key, v in variance.items()
            if key.response == own.name and key.term not in (*shared, RESIDUAL)
        )
        genetic = matrices[0][1][row, row] * problem.terms[0].norm ** 2
        yield row, genetic * total / (1 + (lasting - matrices[0][1][row, row]) * total)
