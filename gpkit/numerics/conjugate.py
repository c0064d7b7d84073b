"""Preconditioned conjugate gradients (Hestenes and Stiefel 1952), for several right-hand sides at once.

Their steps also give log-determinants, by stochastic Lanczos quadrature (Ubaru, Chen and Saad 2017).
"""

from collections.abc import Callable

import numpy as np
from numpy.linalg import LinAlgError

from gpkit.numerics.arrays import Floats
from gpkit.runtime.errors import ConvergenceError
from gpkit.runtime.progress import log, step

Operator = Callable[[Floats], Floats]
Steps = list[tuple[Floats, Floats]]  # each step's length, and the residual's squared size before it
ITERATIONS = 20_000
ROUNDING = 1e-4  # the relative rounding error of a preconditioner in float32


def conjugate_gradients(
    times: Operator,
    right: Floats,
    precondition: Operator,
    tolerance: float | Floats,
    steps: Steps | None = None,
    start: Floats | None = None,
) -> Floats:
    """Solve until each residual, in the preconditioner's norm, is within `tolerance` times its right side."""
    solution, residual = np.zeros_like(right), right.copy()
    direction = precondition(residual).copy()
    first = size = np.einsum("ij,ij->j", residual, direction)
    if start is not None:
        solution += start
        residual -= times(start)
        direction = precondition(residual).copy()
        size = np.einsum("ij,ij->j", residual, direction)
    with step("Conjugate gradients") as advance:
        for iteration in range(ITERATIONS):
            if not (size >= -ROUNDING * np.abs(first).max(initial=0)).all():  # NaN fails this test too.
                raise LinAlgError("the equations are not positive definite")
            if (size <= tolerance**2 * np.abs(first)).all():
                log.debug("Conjugate gradients took %d iterations.", iteration)
                return solution
            image = times(direction)
            # A column of mere rounding errors may have a size just below 0, and then stays as it is.
            length = np.maximum(size, 0) / np.maximum(np.einsum("ij,ij->j", direction, image), 1e-300)
            if steps is not None:
                steps.append((length, size))
            solution += length * direction
            residual -= length * image
            turned = precondition(residual)
            before, size = size, np.einsum("ij,ij->j", residual, turned)
            direction *= np.divide(size, before, out=np.zeros_like(size), where=before > 0)
            direction += turned
            advance()
    raise ConvergenceError(f"the equations did not converge in {ITERATIONS:,} iterations")


def log_forms(steps: Steps, column: int) -> float:
    """The Lanczos quadrature of z' log(A) z, for the preconditioned matrix A and right-hand side z."""
    lengths, sizes = np.array([(length[column], size[column]) for length, size in steps]).T
    falls = sizes[1:] / sizes[:-1]
    diagonal = 1 / lengths + np.append(0, falls / lengths[:-1])
    nodes, turns = np.linalg.eigh(np.diag(diagonal) + np.diag(np.sqrt(falls) / lengths[:-1], -1))
    return float(sizes[0] * turns[0] ** 2 @ np.log(nodes))
