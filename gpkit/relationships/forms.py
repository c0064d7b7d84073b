"""The kernels' formulas. Each gives K from one measure between two animals, up to a constant.

Centring removes the constant, and leaving it out keeps the digits of a kernel that is nearly flat.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from gpkit.numerics.arrays import Floats

PRODUCT = "product"  # G
SQUARED = "squared"  # the squared Euclidean distance between rows of W
DISTANCE = "distance"
MANHATTAN = "manhattan"


@dataclass(frozen=True)
class Shape:
    """A kernel's settings. Each form uses at most two."""

    theta: float | None = None
    degree: int = 2
    coef0: float = 1.0


@dataclass(frozen=True)
class Form:
    """A kernel's formula, with what the search for its theta needs."""

    measure: str
    of: Callable[..., Floats]  # K, from the measure and the settings
    settings: tuple[str, ...] = ("theta",)
    # The theta under which a measure of this size is one range apart. None where REML cannot tell theta.
    theta_for: Callable[[float], float] | None = None
    limit: str = ""  # what the kernel becomes as its range grows
    largest_theta: float = np.inf
    always_valid: bool = True  # positive semi-definite, once it is centred
    # For a kernel that is linear in the markers: its multiple of W W', given the divisor of G.
    slope: Callable[..., float] | None = None

    def values(self, measured: Floats, shape: Shape) -> Floats:
        return self.of(measured, *(getattr(shape, name) for name in self.settings))


def _spherical(d: Floats, theta: float) -> Floats:
    reach = np.minimum(d / theta, 1)
    return reach * (0.5 * reach * reach - 1.5)


def _polynomial(g: Floats, degree: int, coef0: float) -> Floats:
    base = power = g + coef0
    for _ in range(degree - 1):  # this is several times faster than pow
        power = power * base
    return power


FORMS = {
    "linear": Form(PRODUCT, lambda g: g, (), slope=lambda divisor, theta: 1 / divisor),
    "poly": Form(PRODUCT, _polynomial, ("degree", "coef0")),
    "gaussian": Form(
        SQUARED, lambda d2, theta: np.expm1(d2 / -(theta * theta)), theta_for=np.sqrt, limit="ridge"
    ),
    "laplacian": Form(
        MANHATTAN,
        lambda d1, theta: np.expm1(d1 / -theta),
        theta_for=float,
        limit="linear in the Manhattan distance",
    ),
    "exponential": Form(
        DISTANCE, lambda d, theta: np.expm1(d / -theta), theta_for=float, limit="spatial-linear"
    ),
    "power": Form(
        DISTANCE,
        lambda d, theta: np.expm1(d * np.log(theta)),
        theta_for=lambda d: np.exp(-1 / d),
        limit="spatial-linear",
        largest_theta=1,
    ),
    "spherical": Form(
        DISTANCE, _spherical, theta_for=lambda d: 3 * d, limit="spatial-linear", always_valid=False
    ),
    "spatial-linear": Form(DISTANCE, lambda d, theta: -theta * d),
    "quadratic": Form(SQUARED, lambda d2, theta: -theta * d2, slope=lambda divisor, theta: 2 * theta),
}
