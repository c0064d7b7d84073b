"""The parameters that REML moves: those of every term's covariance structure, side by side."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import block_diag

from gpkit.inference.cone import Cone, WithFree
from gpkit.inference.reml import Optimum, Point
from gpkit.model.covariances import Unstructured, covariance_of
from gpkit.model.mixed_model import MixedModel
from gpkit.model.variances import Component, Structural
from gpkit.numerics.arrays import Flags, Floats


@dataclass(frozen=True)
class Outcome:
    """The variances of a fit, in the solver's units."""

    parameters: Floats
    solved_at: Floats  # the entries of the matrices S
    estimates: Floats  # those entries, with zeros for the floors
    covariance: Floats  # the sampling covariance of the estimates
    boundary: Flags  # the estimates that are 0 or in a singular matrix
    iterations: int | None
    structure: tuple[Structural, ...] = ()
    identified: int | None = None  # the parameters that are not 0, where a structure makes them fewer


def cone_of(model: MixedModel) -> Cone:
    """The cone of the entries of all the matrices S."""
    blocks = [(len(block), term.is_residual) for term in model.terms for block in term.blocks]
    return Cone([size for size, _ in blocks], [is_residual for _, is_residual in blocks])


class Parameters:
    """The parameters of a model. The bounded ones of all terms come first, and then the free ones."""

    def __init__(self, model: MixedModel, structured: bool = True) -> None:
        """Lay out the parameters. Unless `structured`, they are the entries of S, as given variances are."""
        self.model = model
        self.structures = [covariance_of(term) if structured else Unstructured(term) for term in model.terms]
        self.structured = any(structure.structured for structure in self.structures)
        cone = Cone(
            [size for structure in self.structures for size in structure.sizes],
            [structure.term.is_residual for structure in self.structures for _ in structure.sizes],
        )
        counts = [structure.linear.shape[1] for structure in self.structures]
        self.cone = WithFree(cone, sum(counts))
        ends = np.cumsum([*counts, *(structure.free for structure in self.structures)])
        spans = np.split(np.arange(ends[-1]), ends[:-1])
        bounded, free = spans[: len(counts)], spans[len(counts) :]
        self.places = list(map(np.append, bounded, free))  # where each term's parameters stand
        self._order = np.argsort(np.concatenate(self.places))

    @property
    def components(self) -> list[Component | None]:
        return [component for structure in self.structures for component in structure.components]

    @property
    def linear(self) -> Floats:
        """What each bounded parameter adds to the entries of every S."""
        return block_diag(*(structure.linear for structure in self.structures if structure.linear.size))

    def each(self, parameters: Floats) -> list[tuple[Unstructured, Floats]]:
        """Each term's structure, with its part of the parameters."""
        return [
            (structure, parameters[places])
            for structure, places in zip(self.structures, self.places, strict=True)
        ]

    def entries(self, parameters: Floats) -> Floats:
        return np.concatenate([structure.entries(part) for structure, part in self.each(parameters)])

    def near(self, entries: Floats) -> Floats:
        pairs = zip(self.structures, self.model.split(entries), strict=True)
        return np.concatenate([structure.near(part) for structure, part in pairs])[self._order]

    def jacobian(self, parameters: Floats) -> Floats:
        """The derivatives of the entries of every S by the parameters."""
        blocks = (structure.jacobian(part) for structure, part in self.each(parameters) if len(part))
        return block_diag(*blocks)[:, self._order]

    def point(self, parameters: Floats, by_entries: Point) -> Point:
        """The likelihood with its derivatives by the parameters, from those by the entries of S."""
        if not self.structured:
            return by_entries
        jacobian = self.jacobian(parameters)
        information: Floats = jacobian.T @ by_entries.information @ jacobian
        for structure, places, slope in zip(
            self.structures, self.places, self.model.split(by_entries.gradient), strict=True
        ):
            if structure.free:
                free = slice(places[-structure.free], places[-1] + 1)
                information = structure.curvature(information, slope, parameters[places], free)
        return Point(parameters, by_entries.minus2logl, by_entries.gradient @ jacobian, information)

    def outcome(self, best: Optimum) -> Outcome:
        found = best.point.variances
        covariance = best.covariance(self.cone)
        bounded = self.cone.bounded
        in_cone, boundary = self.cone.cone.reported(found[:bounded])
        if not self.structured:
            return Outcome(found, found, in_cone, covariance, boundary, best.iterations)
        settled = np.append(in_cone, found[bounded:])
        errors = np.sqrt(np.abs(covariance.diagonal()))
        estimates, boundary = cone_of(self.model).reported(self.entries(settled))
        rows: list[Structural] = []
        for structure, places, flags in zip(
            self.structures, self.places, self.model.split(boundary), strict=True
        ):
            rows += structure.reported(settled[places], errors[places])
            if structure.singular:
                flags[:] = False
        unidentified = sum(structure.unidentified for structure in self.structures)
        jacobian = self.jacobian(found)
        return Outcome(
            parameters=found,
            solved_at=self.entries(found),
            estimates=estimates,
            covariance=jacobian @ covariance @ jacobian.T,
            boundary=boundary,
            iterations=best.iterations,
            structure=tuple(rows),
            identified=int(np.count_nonzero(settled)) - unidentified,
        )
