"""The predictors of a .model and the relationships that they read, as JSON that names arrays."""

import json
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any, TypeVar

import numpy as np

from gpkit.data.labels import texts
from gpkit.formats.archive import Archive, Arrays
from gpkit.formats.model_genotypes import described_genotypes, read_genotypes
from gpkit.model.approximation import Approximation, Calibration
from gpkit.model.predictor import Basis, Certainty, Inputs, Link, Predictor, Target
from gpkit.model.spec import CORE, DOMINANCE, GENETIC, LARGEST_DEGREE
from gpkit.numerics.arrays import Texts
from gpkit.relationships.base import Base
from gpkit.relationships.forms import FORMS, Shape
from gpkit.relationships.genomic import Genomic
from gpkit.relationships.geometry import Components, Geometry, on_one_centre
from gpkit.relationships.interface import Blocks
from gpkit.relationships.kernel import Kernel, Kernelled
from gpkit.relationships.labelled import Labelled

Entry = dict[str, Any]
Shared = TypeVar("Shared")


@dataclass(frozen=True)
class Part:
    """Predictors that have the same relationships."""

    terms: Mapping[str, Blocks]  # among the training animals; none in marker space
    predictors: Mapping[Target, Predictor]


def described(part: Part, arrays: Arrays) -> Entry:
    return {
        "terms": {name: _term(own, arrays) for name, own in part.terms.items()},
        "predictors": [target._asdict() | _predictor(own, arrays) for target, own in part.predictors.items()],
    }


def _term(term: Blocks, arrays: Arrays) -> Entry:
    if isinstance(term, Labelled):
        return {"type": "labelled", "labels": term.labels.tolist()}
    if isinstance(term, Genomic):
        entry = described_genotypes(term, arrays)
        if term.base.additive:
            return entry
        return (
            entry
            | {"type": DOMINANCE}
            | arrays.add_all(DOMINANCE, {"fill": term.base.fill, "centre": term.base.centre})
        )
    if not isinstance(term, Kernelled):
        from gpkit.formats.model_pedigrees import described_descent

        return described_descent(term, arrays)
    kernel, geometry = term.kernel, term.kernel.geometry
    return {
        "type": "kernel",
        "form": kernel.form,
        "shape": asdict(kernel.shape),
        "anchors": _term(geometry.anchors, arrays),
        "components": geometry.components and arrays.add_all("kernel", vars(geometry.components)),
        **arrays.add_all(
            "kernel", {"places": term.places, "means": kernel.means, "squares": geometry.squares}
        ),
    }


def _predictor(predictor: Predictor, arrays: Arrays) -> Entry:
    links = [
        {"term": term, **arrays.add_all("link", {"columns": columns, "loading": loading})}
        for term, columns, loading in predictor.inputs.links
    ]
    entry = {"inputs": {"links": links, "variances": dict(predictor.inputs.variances)}}
    entry |= arrays.add_all("trait", {"weights": predictor.weights})
    if near := predictor.approximation:
        bases = {"whitening": near.whitening, "errors": near.errors}
        named = {name: [arrays.add(name, band) for band in own.bands] for name, own in bases.items()}
        entry["approximation"] = named | {"calibration": near.calibration._asdict()}
    if not (own := predictor.certainty):
        return entry
    bands = [arrays.add("basis", band) for band in own.basis.bands]
    return entry | {"basis": bands} | arrays.add_all("trait", {"scale": own.scale, "fixed": own.fixed})


class PartReader:
    """Checks every shape and index, and raises one of archive.DAMAGE if any is wrong."""

    def __init__(self, archive: Archive, base: Base) -> None:
        self.archive, self.array, self.base = archive, archive.array, base
        self._made: dict[str, Any] = {}

    def part(self, entry: Entry) -> Part:
        readers = {
            "labelled": self._labelled,
            "genomic": self._genomic,
            "kernel": self._kernelled,
            DOMINANCE: self._dominance,
        }
        terms = {name: readers.get(own["type"], self._descent)(own) for name, own in entry["terms"].items()}
        targets = [Target(*(str(own[name]) for name in Target._fields)) for own in entry["predictors"]]
        predictors = (self._predictor(own, terms) for own in entry["predictors"])
        return Part(terms, dict(zip(targets, predictors, strict=True)))

    def _descent(self, entry: Entry) -> Blocks:
        from gpkit.formats.model_pedigrees import read_descent

        return read_descent(self.archive, entry, self.base)

    def _labelled(self, entry: Entry) -> Blocks:
        return Labelled(listed(entry["labels"]), np.zeros(len(entry["labels"]), int))

    def _genomic(self, entry: Entry, centred: Callable[[Genomic], Genomic] = lambda own: own) -> Genomic:
        return read_genotypes(self.archive, entry, self.base, centred)

    def _dominance(self, entry: Entry) -> Blocks:
        fill, centre = (self.array(entry[name], "<f8", *self.base.fill.shape) for name in ("fill", "centre"))
        base = replace(self.base, kind=DOMINANCE, fill=fill, centre=centre)
        return read_genotypes(self.archive, entry, base, lambda own: own)

    def _kernelled(self, entry: Entry) -> Blocks:
        anchors = self._once(entry["anchors"], lambda own: self._genomic(own, on_one_centre))
        count, components, given = len(anchors), None, entry["shape"]
        if own := entry["components"]:
            projection = self.array(own["projection"], "<f8", count, None)
            components = Components(projection, self.array(own["scores"], "<f8", *projection.shape))
        geometry = Geometry(anchors, self.array(entry["squares"], "<f8", count), components)
        shape = Shape(
            float(given["theta"]) if given["theta"] else None, int(given["degree"]), float(given["coef0"])
        )
        if shape.degree > LARGEST_DEGREE or ("theta" in FORMS[entry["form"]].settings and not shape.theta):
            raise ValueError("its kernel is not valid")
        means = self.array(entry["means"], "<f8", count, len(self.base.fill))
        places = self.archive.indices(entry["places"], None, count)
        return Kernelled(Kernel(geometry, entry["form"], shape, means), anchors, places)

    def _predictor(self, entry: Entry, terms: Mapping[str, Blocks]) -> Predictor:
        weights = self.array(entry["weights"], "<f8", None)
        links = tuple(self._link(own, terms, len(weights)) for own in entry["inputs"]["links"])
        variances = {term: float(own) for term, own in entry["inputs"]["variances"].items()}
        if set(variances) != {link.term for link in links}:
            raise ValueError("its terms do not match")
        inputs = self._once(entry["inputs"], lambda _: Inputs(links, variances))
        if "approximation" in entry:
            return Predictor(
                inputs, weights, None, self._approximation(entry["approximation"], len(terms[CORE]))
            )
        if "basis" not in entry:
            return Predictor(inputs, weights)
        bands = tuple(self.array(name, "<f4", None, None) for name in entry["basis"])
        if max(band.shape[1] for band in bands) != len(weights):
            raise ValueError("a trait does not match its basis")
        scale = self.array(entry["scale"], "<f8", sum(map(len, bands)))
        fixed = self.array(entry["fixed"], "<f4", None, len(weights))
        return Predictor(
            inputs, weights, Certainty(self._once(entry["basis"], lambda _: Basis(bands)), scale, fixed)
        )

    def _approximation(self, entry: Entry, core: int) -> Approximation:
        whitening, errors = (
            Basis(tuple(self.array(name, "<f4", None, None) for name in entry[own]))
            for own in ("whitening", "errors")
        )
        widths = {max(band.shape[1] for band in own.bands) for own in (whitening, errors)}
        if widths != {core} or sum(map(len, whitening.bands)) != core:
            raise ValueError("a trait does not match its core")
        return Approximation(
            whitening, errors, Calibration(*(float(entry["calibration"][own]) for own in Calibration._fields))
        )

    def _link(self, entry: Entry, terms: Mapping[str, Blocks], width: int) -> Link:
        if entry["columns"] is None:
            if set(terms) - {CORE} or width != len(self.base.markers):
                raise ValueError("its effects do not match its markers")
            return Link(GENETIC, None)
        loading = None if entry["loading"] is None else self.array(entry["loading"], "<f8", width)
        return Link(
            entry["term"], self.archive.indices(entry["columns"], width, len(terms[entry["term"]])), loading
        )

    def _once(self, entry: Any, make: Callable[[Any], Shared]) -> Shared:
        """What predictors share is one object, so that its work is done once."""
        if (key := json.dumps(entry)) not in self._made:
            self._made[key] = make(entry)
        return self._made[key]


def listed(items: Any, count: int | None = None) -> Texts:
    if count not in (None, len(items)):
        raise ValueError("a list has the wrong length")
    return texts(map(str, items))
