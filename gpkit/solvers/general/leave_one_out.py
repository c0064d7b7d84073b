"""Each animal's value without its own records, in closed form.

With B an animal's records and c its covariances with all records, leaving B out (and estimating the fixed
effects again, at the same variances) turns the value c'Py into

    c'Py - (c'P)[B] P[B, B]^-1 (Py)[B]
"""

from collections.abc import Sequence

import numpy as np

from gpkit.model.observations import Observations
from gpkit.model.predictor import Link, Target, Training
from gpkit.model.spec import MATERNAL
from gpkit.numerics import dense
from gpkit.numerics.arrays import Floats
from gpkit.runtime.budget import in_parallel, require_memory
from gpkit.solvers.general.fitting import assembled, inputs_of
from gpkit.solvers.general.records import RecordWhitening
from gpkit.solvers.general.results import targets
from gpkit.solvers.general.system import DenseSystem
from gpkit.solvers.likelihood import bands_of
from gpkit.solvers.system import Method

UNINFORMATIVE = 1e-5  # of P's typical diagonal: a record that its own fixed effect absorbs


def left_out(responses: Sequence[Observations], training: Training, method: Method) -> dict[Target, Floats]:
    """At the method's given variances, for the training animals. NaN for those without a record."""
    size = sum(map(len, responses))
    require_memory(method.held_bytes + 26 * size**2, f"--loo on {size:,} records (--kfold needs less)")
    assembly = assembled(responses, training, method)
    system = DenseSystem(assembly, method)
    outcome = system.settle(method, assembly.in_problem_units)
    factored = system.at(outcome.solved_at)
    assert isinstance(factored.whitening, RecordWhitening)
    p = dense.mirrored(factored.whitening.lower_projection(lambda: factored.fixed_part))
    projected, places, entries = factored.projected_y[:, 0], assembly.places, assembly.places >= 0
    animal = np.concatenate([own.animal for own in assembly.recorded])
    removed = _removed(p, projected, animal)

    def value(links: Sequence[Link]) -> Floats:
        matrices, (whole, own) = [training.matrix(link.term) for link in links], np.zeros((2, size))

        def multiply(rows: slice) -> None:
            for link, matrix in zip(links, matrices, strict=True):
                c = link.of(matrix[places[rows]])
                whole[rows] += c @ projected
                own[rows] += np.einsum("ij,ij->i", c, p[rows].astype(float))

        in_parallel(multiply, bands_of(size))
        out = np.full(len(training.animals), np.nan)
        out[places[entries]] = (whole - np.bincount(animal, own * removed)[animal])[entries]
        return out

    return {
        target: assembly.deviations[target.response] * value(inputs_of(assembly, parts).links)
        for target, parts in targets(assembly, outcome)
        if target.kind != MATERNAL
    }


def _removed(p: Floats, projected: Floats, places: np.ndarray) -> Floats:
    """P[B, B]^-1 (Py)[B] for all animals, taking those with as many records together."""
    order, counts = np.argsort(places, kind="stable"), np.bincount(places)[places]
    floor, out = UNINFORMATIVE * np.median(p.diagonal()), np.zeros(len(places))
    for count in np.unique(counts):
        rows = order[counts[order] == count].reshape(-1, count)
        values, vectors = np.linalg.eigh(p[rows[:, :, None], rows[:, None, :]].astype(float))
        along = np.einsum("aij,ai->aj", vectors, projected[rows]) / np.where(values > floor, values, np.inf)
        out[rows] = np.einsum("aij,aj->ai", vectors, along)
    return out
