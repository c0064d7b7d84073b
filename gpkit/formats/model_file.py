"""The .model file: all that `predict` and `--base` need. docs/reference/files.md describes its entries."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from gpkit.data.genotypes import Markers
from gpkit.data.pedigree import Pedigree
from gpkit.data.populations import Profiles
from gpkit.formats.archive import DAMAGE, Archive, Arrays, opened, write_archive
from gpkit.formats.genotypes import HIGHEST_PLOIDY
from gpkit.formats.hybrid_parts import described_hybrids, read_hybrids
from gpkit.formats.marker_parts import described_markers, read_markers
from gpkit.formats.model_parts import Format1Reader, Part, PartReader, described, listed
from gpkit.formats.text import unreadable
from gpkit.formats.weather_parts import described_norm, read_norm
from gpkit.model.categories import Thresholds
from gpkit.numerics.arrays import Integers, Texts
from gpkit.prediction.hybrids import HybridModel
from gpkit.prediction.marker_model import MarkerModel
from gpkit.prediction.reaction_norms import ReactionNorm
from gpkit.relationships.base import Base
from gpkit.relationships.catalogue import KINDS
from gpkit.relationships.interface import Relationship
from gpkit.runtime.budget import require_memory
from gpkit.runtime.errors import InputError
from gpkit.runtime.version import __version__

FORMAT = "gpkit model"
VERSION = 2
BASE_ARRAYS = ("frequency", "fill", "centre")
PROFILE_ARRAYS = ("means", "reach", "radius")
MARKER_TEXTS = ("name", "chromosome", "allele", "other_allele")


@dataclass(frozen=True)
class StoredModel:
    label: str
    additive: bool
    population_column: str | None
    base: Base
    parts: list[Part]
    recorded_ids: Texts
    record_counts: dict[str, Integers]  # by trait, for each recorded animal
    has_groups: bool = False  # whether the fit's individuals were in distinct lines or families
    hybrids: HybridModel | None = None  # a model of --parents has this in the place of parts
    markers: MarkerModel | None = None  # a laboratory's model has this in the place of parts
    thresholds: dict[str, Thresholds] = field(default_factory=dict)  # by categorical trait
    reaction_norms: tuple[ReactionNorm, ...] = ()

    @property
    def relationships(self) -> list[Relationship]:
        return [term for part in self.parts for term in part.terms.values()]

    @property
    def pedigree(self) -> Pedigree | None:
        return next((term.pedigree for term in self.relationships if term.pedigree), None)


def write_model(path: Path, model: StoredModel) -> None:
    base = model.base
    arrays = Arrays()
    named = {"position": base.markers.position} | {name: getattr(base, name) for name in BASE_ARRAYS}
    for name, array in named.items():
        arrays.add(name, array.view())  # a view, so that it gets this very name
    if base.profiles:
        for name in PROFILE_ARRAYS:
            arrays.add(f"profiles/{name}", getattr(base.profiles, name))
    header: dict[str, Any] = {
        "format": FORMAT,
        "format_version": VERSION,
        "gpkit": __version__,
        "label": model.label,
        "additive": model.additive,
        "has_groups": model.has_groups,
        "kind": base.kind,
        "ploidy": base.ploidy,
        "population_column": model.population_column,
        "populations": base.populations.tolist(),
        "markers": {name: getattr(base.markers, name) for name in MARKER_TEXTS},
        "recorded_ids": model.recorded_ids.tolist(),
        "record_counts": {
            trait: arrays.add("record_counts", counts) for trait, counts in model.record_counts.items()
        },
        "parts": [described(part, arrays) for part in model.parts],
    }
    if model.reaction_norms:
        header["reaction_norms"] = [described_norm(norm, arrays) for norm in model.reaction_norms]
    if model.hybrids:
        header["hybrids"] = described_hybrids(model.hybrids, arrays)
    if model.thresholds:
        header["thresholds"] = {
            trait: {"categories": list(names), "cuts": arrays.add("thresholds", cuts), "mean": mean}
            for trait, (names, cuts, mean) in model.thresholds.items()
        }
    if model.markers:
        header["marker_model"] = described_markers(model.markers, arrays)
    write_archive(path, header, arrays.named)


def read_base(path: Path) -> Base:
    with _opened_model(path) as archive:
        return _base(archive)


def read_ploidy(path: Path) -> int:
    with _opened_model(path) as archive:
        return _ploidy(archive)


def read_model(path: Path) -> StoredModel:
    with _opened_model(path) as archive:
        header = archive.header
        base = _base(archive)
        terms = sum(len(part["terms"]) for part in header["parts"])
        # Each mention of the genotypes is tallied anew, however few bytes it takes in the file.
        require_memory(64 * terms * len(base.markers), f"Reading {path}")
        reader = Format1Reader if header["format_version"] == 1 else PartReader
        parts = list(map(reader(archive, base).part, header["parts"]))
        ids = listed(header["recorded_ids"])
        column = header["population_column"]
        counts = {
            trait: archive.array(name, "<i8", len(ids)) for trait, name in header["record_counts"].items()
        }
        hybrids = read_hybrids(header["hybrids"], reader(archive, base)) if "hybrids" in header else None
        traits = {target.trait for part in parts for target in part.predictors}
        markers = read_markers(header["marker_model"], archive, base) if "marker_model" in header else None
        traits |= {target.trait for target in (markers.effects if markers else ())}
        if not counts or (set(hybrids.records) if hybrids else traits) != set(counts):
            raise ValueError("its traits do not match")
        return StoredModel(
            str(header["label"]),
            bool(header["additive"]),
            column and str(column),
            base,
            parts,
            ids,
            counts,
            bool(header.get("has_groups")),
            hybrids,
            thresholds={
                trait: _thresholds(entry, archive) for trait, entry in header.get("thresholds", {}).items()
            },
            markers=markers,
            reaction_norms=tuple(
                read_norm(norm, archive, parts) for norm in header.get("reaction_norms", ())
            ),
        )


def _thresholds(entry: dict[str, Any], archive: Archive) -> Thresholds:
    names = tuple(listed(entry["categories"]))
    cuts, mean = archive.array(entry["cuts"], "<f8", len(names) - 1), float(entry["mean"])
    if not (np.isfinite(cuts + mean).all() and (np.diff(cuts) > 0).all()):
        raise ValueError("its thresholds are not valid")
    return Thresholds(names, cuts, mean)


@contextmanager
def _opened_model(path: Path) -> Iterator[Archive]:
    try:
        with opened(path) as archive:
            if archive.header["format"] != FORMAT:
                raise ValueError("it has another format")
            if archive.header["format_version"] > VERSION:
                raise InputError(
                    f"{path} has model format {archive.header['format_version']}, from a newer gpkit. "
                    f"This one, {__version__}, reads up to format {VERSION}. Upgrade gpkit."
                )
            yield archive
    except DAMAGE as error:
        raise InputError(
            f"{path} is damaged or is not a gpkit model ({error}). Copy or fit it again."
        ) from error
    except OSError as error:
        raise unreadable(path, error) from error


def _ploidy(archive: Archive) -> int:
    ploidy = archive.header.get("ploidy", 2)
    if ploidy not in range(2, HIGHEST_PLOIDY + 1):
        raise ValueError("its ploidy is not valid")
    return int(ploidy)


def _base(archive: Archive) -> Base:
    header = archive.header
    position = archive.array("position", "<i8", None)
    count = len(position)
    populations = listed(header["populations"])
    markers = Markers(
        position=position, **{name: listed(header["markers"][name], count) for name in MARKER_TEXTS}
    )
    frequency = archive.array("frequency", "<f8", count)
    groups = len(populations)
    if header["kind"] not in KINDS or not count or not ((frequency > 0) & (frequency < 1)).all():
        raise ValueError("its base is not valid")
    fill, centre = (archive.array(name, "<f8", groups + 1, count) for name in ("fill", "centre"))
    base = Base(header["kind"], markers, frequency, populations, fill, centre, ploidy=_ploidy(archive))
    if not groups:
        return base
    shapes = {"means": (groups + 1, count), "reach": (groups, groups), "radius": (groups,)}
    profiles = Profiles(
        **{name: archive.array(f"profiles/{name}", "<f8", *shape) for name, shape in shapes.items()}
    )
    return replace(base, profiles=profiles)
