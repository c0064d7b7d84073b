"""The predictors of a .model and the relationships that they read, as JSON that names arrays."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from gpkit.data.labels import texts
from gpkit.formats.archive import Archive, Arrays
from gpkit.numerics.arrays import Array, Texts
from gpkit.prediction.approximation import CORE, Approximation, Calibration, Probes
from gpkit.prediction.base_contrast import BaseCovariances
from gpkit.prediction.covariances import paired
from gpkit.prediction.major_genes import GeneEffects
from gpkit.prediction.predictor import Basis, Link, PevFactor, Predictor
from gpkit.prediction.targets import KINDS, PAIR, Target
from gpkit.relationships.base import Base
from gpkit.relationships.catalogue import STORED_TYPES, imported
from gpkit.relationships.interface import Entry, Relationship
from gpkit.runtime.budget import in_parallel, require_memory

Shared = TypeVar("Shared")


@dataclass(frozen=True)
class Part:
    """The predictors of a model that share the same relationships."""

    terms: Mapping[str, Relationship]  # each among its training levels; a fit on the markers has none
    predictors: Mapping[Target, Predictor]
    weight: float = 1.0  # the part's weight in the blend of the parts that have the same targets


def described(part: Part, arrays: Arrays) -> Entry:
    return {
        "terms": {name: relationship.described(arrays) for name, relationship in part.terms.items()},
        "predictors": described_predictors(part.predictors, arrays),
        "weight": part.weight,
    }


def described_predictors(predictors: Mapping[Target, Predictor], arrays: Arrays) -> list[Entry]:
    return [target._asdict() | _predictor(predictor, arrays) for target, predictor in predictors.items()]


def _predictor(predictor: Predictor, arrays: Arrays) -> Entry:
    entry: Entry = {
        "weights": {
            term: arrays.add("trait/weights", weights) for term, weights in predictor.weights.items()
        },
        "variances": dict(predictor.variances),
        "unit": predictor.unit,
        "in_features": predictor.in_features,
    }
    if predictor.tested is not None:
        entry["tested"] = arrays.add("trait/tested", predictor.tested)
    if predictor.effect_squares is not None:
        entry["effect_squares"] = arrays.add("trait/effect_squares", predictor.effect_squares)
    if predictor.base and predictor.base.weights is not None:
        entry["base"] = arrays.add_all(
            "base", {"of_base": predictor.base.of_base, "weights": predictor.base.weights}
        )
    if predictor.major_genes:
        entry["major_genes"] = predictor.major_genes._asdict()
    if near := predictor.approximation:
        bases = {"whitening": near.whitening, "errors": near.errors}
        named = {name: [arrays.add(name, band) for band in basis.bands] for name, basis in bases.items()}
        entry["approximation"] = named | {"calibration": near.calibration._asdict()}
        if near.probes:
            entry["approximation"] |= {"probes": arrays.add_all("probes", near.probes._asdict())}
    if pev := predictor.pev:
        entry["links"] = [
            {"term": term, **arrays.add_all("link", {"columns": columns, "loading": loading})}
            for term, columns, loading in pev.links
        ]
        entry["basis"] = [arrays.add("basis", band) for band in pev.basis.bands]
        entry |= arrays.add_all("trait", {"scale": pev.scale, "fixed": pev.fixed})
        if pev.leading is not None:
            entry["leading"] = arrays.add("trait/leading", pev.leading)
        entry |= {"of_errors": pev.of_errors, "half": pev.basis.bands[0].dtype == np.float16}
    return entry


class PartReader:
    """A reader of a model's parts. A wrong shape or index raises one of archive.DAMAGE."""

    def __init__(self, archive: Archive, base: Base) -> None:
        self.archive = archive
        self.base = base
        self._made: dict[str, Any] = {}

    def array(self, name: str, kind: str, *shape: int | None) -> Array:
        return self.archive.array(name, kind, *shape)

    def indices(self, name: str, length: int | None, limit: int) -> Array:
        indices = self.array(name, "<i8", length)
        return self.archive.indices(name, length, limit) if len(indices) else indices

    def relationship(self, entry: Entry) -> Any:
        return self._once(entry, lambda _: imported(STORED_TYPES[entry["type"]]).read(entry, self))

    def part(self, entry: Entry) -> Part:
        terms = self.terms(entry)
        if not 0 < (weight := float(entry.get("weight", 1))) <= 1:
            raise ValueError("a weight of its blend is not valid")
        return Part(terms, self.predictors(entry, terms), weight)

    def predictors(self, entry: Entry, terms: Mapping[str, Any]) -> dict[Target, Predictor]:
        """The predictors that an entry of the file holds, by target.

        `terms` has for each term something whose length is its number of training levels.
        """
        predictors = {}
        for row in entry["predictors"]:
            target = Target(*(str(row[name]) for name in Target._fields))
            if target.kind not in KINDS or not isinstance(row["level"], str):
                raise ValueError("a predictor is of no known kind")
            if target.kind == PAIR:
                first, second, k = paired(target)
                if not (first in predictors and second in predictors and 0 < abs(k) < np.inf):
                    raise ValueError("a pair of values is not valid")
            predictors[target] = self.predictor(row, terms)
        return predictors

    def terms(self, entry: Entry) -> dict[str, Relationship]:
        return {name: self.relationship(term) for name, term in entry["terms"].items()}

    def predictor(self, entry: Entry, terms: Mapping[str, Relationship]) -> Predictor:
        in_features = str(entry["in_features"])
        weights = {
            term: self.array(name, "<f8", self.width(terms, term, in_features))
            for term, name in entry["weights"].items()
        }
        genes = self._genes(entry["major_genes"]) if "major_genes" in entry else None
        bare = Predictor(weights, entry["variances"], float(entry["unit"]), in_features, major_genes=genes)
        if "tested" in entry and weights:
            bare = replace(
                bare, tested=self.array(entry["tested"], "<f8", 2, len(terms[next(iter(weights))]))
            )
        if squares := entry.get("effect_squares"):
            bare = replace(bare, effect_squares=self.array(squares, "<f8", len(weights[in_features])))
        if base := entry.get("base"):
            blended: Any = terms[next(iter(weights))]
            of_base = self.array(base["of_base"], "<f8", 2)
            through_genotyped = self.array(base["weights"], "<f8", 2, len(blended.places))
            bare = replace(bare, base=BaseCovariances(of_base, np.zeros((2, 0)), through_genotyped))
        return self.completed(entry, entry.get("links"), terms, bare)

    def width(self, terms: Mapping[str, Relationship], term: str, in_features: str) -> int:
        """The number of a term's weights: one for each marker, or for each training level."""
        if term != in_features:
            return len(terms[term])
        if (features := terms[term].features) is None:
            raise ValueError("a term has no markers")
        return features.feature_count

    def completed(
        self, entry: Entry, links: Any, terms: Mapping[str, Relationship], bare: Predictor
    ) -> Predictor:
        """The `bare` predictor with the PEV factor or the approximation that its reliabilities need."""
        variances = {term: float(share) for term, share in bare.variances.items()}
        if set(variances) != set(bare.weights):
            raise ValueError("its terms do not match")
        predictor = replace(bare, variances=variances)
        if "approximation" in entry:
            width = len(next(iter(bare.weights.values())))
            near = self._approximation(entry["approximation"], len(terms[CORE]), width)
            return replace(predictor, approximation=near)
        if "basis" not in entry or not variances:
            return predictor
        basis = self._once(entry["basis"], self._half_basis if entry.get("half") else self._basis)
        width = max(band.shape[1] for band in basis.bands)
        made = self._once(
            [links, width], lambda _: tuple(self.link(link, terms, width, bare.in_features) for link in links)
        )
        if not made or not {link.term for link in made} <= set(variances):
            raise ValueError("its terms do not match")
        scale = self.array(entry["scale"], "<f8", sum(map(len, basis.bands)))
        fixed = self.array(entry["fixed"], "<f4", None, width)
        leading = self.array(entry["leading"], "<f4", None, None) if "leading" in entry else None
        if leading is not None and not len(leading) == leading.shape[1] <= len(basis.bands[0]):
            raise ValueError("a trait does not match its basis")
        return replace(
            predictor, pev=PevFactor(made, basis, scale, fixed, leading, bool(entry.get("of_errors")))
        )

    def link(self, entry: Entry, terms: Mapping[str, Relationship], width: int, in_features: str) -> Link:
        available = self.width(terms, entry["term"], in_features)
        columns = None
        if entry["columns"] is not None:
            columns = self.indices(entry["columns"], width, available)
        elif width != available:
            raise ValueError("a trait does not match its basis")
        loading = None if entry["loading"] is None else self.array(entry["loading"], "<f8", width)
        return Link(entry["term"], columns, loading)

    def _genes(self, entry: Entry) -> GeneEffects:
        markers = list(map(int, entry["markers"]))
        effects, errors = (list(map(float, entry[name])) for name in ("effects", "errors"))
        in_base = all(0 <= marker < len(self.base.markers) for marker in markers)
        spreads = np.array(entry["spreads"], float)
        if spreads.shape != (len(self.base.fill), len(markers)) or not (
            in_base and 0 < len(markers) == len(effects) == len(errors)
        ):
            raise ValueError("its major genes do not match its markers")
        return GeneEffects(markers, effects, errors, spreads.tolist())

    def _basis(self, names: list[str]) -> Basis:
        return Basis(tuple(self.array(name, "<f4", None, None) for name in names))

    def _half_basis(self, names: list[str]) -> Basis:
        """Read a basis that a graphics card stored in float16, as float32."""
        bands = [self.array(name, "<f2", None, None) for name in names]
        require_memory(self.archive.size + 2 * sum(band.nbytes for band in bands), "Reading the model")
        return Basis(tuple(in_parallel(lambda band: band.astype(np.float32), bands)))

    def _approximation(self, entry: Entry, core: int, width: int) -> Approximation:
        whitening, errors = self._basis(entry["whitening"]), self._basis(entry["errors"])
        widths = {max(band.shape[1] for band in basis.bands) for basis in (whitening, errors)}
        if widths != {core} or sum(map(len, whitening.bands)) != core:
            raise ValueError("a trait does not match its core")
        calibration = Calibration(**{name: float(value) for name, value in entry["calibration"].items()})
        probes = None
        if names := entry.get("probes"):
            weights = self.array(names["weights"], "<f4", width, None)
            probes = Probes(weights, self.array(names["of_core"], "<f4", core, weights.shape[1]))
        return Approximation(whitening, errors, calibration, probes)

    def _once(self, entry: Any, make: Callable[[Any], Shared]) -> Shared:
        """Make an entry's object only once, so that predictors share it and its work."""
        if (key := json.dumps(entry)) not in self._made:
            self._made[key] = make(entry)
        return self._made[key]


class Format1Reader(PartReader):
    """A reader of model format 1: no unit, and one vector of weights that its links map to the terms."""

    def terms(self, entry: Entry) -> dict[str, Relationship]:
        from gpkit.numerics.packed import Calls
        from gpkit.relationships.catalogue import DOMINANCE, GENETIC
        from gpkit.relationships.genomic import Genomic

        def migrated(name: str, term: Entry) -> Entry:
            if term["type"] != DOMINANCE:
                return term | {"by": name}
            return term | {"type": "genomic", "base": term | {"kind": DOMINANCE, "weights": None}}

        nobody = self.base.coded(
            Calls(np.zeros((len(self.base.markers), 0), np.uint8), 0), np.zeros(0, np.intp)
        )
        terms = {name: self.relationship(migrated(name, term)) for name, term in entry["terms"].items()}
        return {GENETIC: Genomic(self.base, nobody)} | terms

    def predictor(self, entry: Entry, terms: Mapping[str, Relationship]) -> Predictor:
        links = entry["inputs"]["links"]
        of_records = self.array(entry["weights"], "<f8", None)
        in_features = next((link["term"] for link in links if link["columns"] is None), "")
        weights: dict[str, Array] = {}
        for link in links:
            term, columns, loading = self.link(link, terms, len(of_records), in_features)
            added = of_records if loading is None else of_records * loading
            if columns is not None:
                added = np.bincount(columns, added, len(terms[term]))
            weights[term] = weights.get(term, 0) + added
        bare = Predictor(weights, entry["inputs"]["variances"], np.nan, in_features)
        return self.completed(entry, links, terms, bare)


def listed(items: Any, count: int | None = None) -> Texts:
    """A list in the header as an array of texts, checked to have `count` items if that is given."""
    if count not in (None, len(items)):
        raise ValueError("a list has the wrong length")
    return texts(map(str, items))
