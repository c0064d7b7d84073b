"""Anderson acceleration of a fixed-point iteration (Walker and Ni 2011)."""

import numpy as np

from gpkit.numerics.arrays import Floats

MEMORY = 5
NEAR = 0.1  # the iteration is taken as linear once its changes are no longer than this
RIDGE = 1e-4


class Anderson:
    """Anderson acceleration, which mixes the latest steps of an iteration and damps it if it oscillates."""

    def __init__(self) -> None:
        self._points: list[Floats] = []
        self._changes: list[Floats] = []
        self._length = np.inf
        self._damping = 1.0

    def next(self, point: Floats, image: Floats, weights: Floats) -> Floats:
        """The next point, after the iteration took `point` to `image`. `weights` scale the changes."""
        change = image - point
        length = float(np.linalg.norm(weights * change))
        if self._changes:
            turns_back = (weights * self._changes[-1]) @ (weights * change) < 0 and length > self._length / 2
            self._damping = float(np.clip(self._damping * (0.6 if turns_back else 1.1), 0.1, 1))
        if length > min(NEAR, 2 * self._length):
            self._points, self._changes = [], []
        self._length = length
        self._points = [*self._points[-MEMORY:], point]
        self._changes = [*self._changes[-MEMORY:], change]
        moves, differences = np.diff(self._points, axis=0), np.diff(self._changes, axis=0)
        scaled = differences * weights
        products = scaled @ scaled.T
        shares = np.linalg.lstsq(
            products + RIDGE * np.diag(products.diagonal()), scaled @ (weights * change)
        )[0]
        plain = self._damping * change
        mixed = plain - shares @ (moves + self._damping * differences)
        # Where the changes grow on the way to a distant point, mixing would lead back.
        return point + (mixed if (weights * mixed) @ (weights * change) > 0 else plain)
