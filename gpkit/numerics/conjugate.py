"""Preconditioned conjugate gradients, for several right-hand sides at once."""

from collections.abc import Callable

import numpy as np

from gpkit.numerics.arrays import Floats
from gpkit.runtime.errors import ConvergenceError
from gpkit.runtime.progress import log, step

Operator = Callable[[Floats], Floats]
ITERATIONS = 20_000


def conjugate_gradients(times: Operator, right: Floats, precondition: Operator, tolerance: float) -> Floats:
    """Until each residual's length, in the preconditioner's norm, has fallen by the tolerance."""
    solution, residual = np.zeros_like(right), right.copy()
    direction = precondition(residual).copy()
    first = size = np.einsum("ij,ij->j", residual, direction)
    with step("Conjugate gradients") as advance:
        for iteration in range(ITERATIONS):
            if (size <= tolerance**2 * first).all():
                log.debug("Conjugate gradients took %d iterations.", iteration)
                return solution
            image = times(direction)
            length = size / np.maximum(np.einsum("ij,ij->j", direction, image), 1e-300)
            solution += length * direction
            residual -= length * image
            turned = precondition(residual)
            before, size = size, np.einsum("ij,ij->j", residual, turned)
            direction *= size / np.maximum(before, 1e-300)
            direction += turned
            advance()
    raise ConvergenceError(f"the equations did not converge in {ITERATIONS:,} iterations")
