"""The .model file: all that `predict` and `--base` need. docs/files.md describes its entries."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from gpkit.data.genotypes import Markers
from gpkit.data.labels import texts
from gpkit.data.populations import Profiles
from gpkit.formats.archive import DAMAGE, Archive, opened, write_archive
from gpkit.formats.text import unreadable
from gpkit.model.predictor import Basis, Predictor
from gpkit.model.spec import KINDS
from gpkit.numerics.arrays import Array, Integers, Texts
from gpkit.numerics.packed import Calls
from gpkit.relationships.base import Base
from gpkit.relationships.genomic import Genomic
from gpkit.runtime.errors import InputError
from gpkit.runtime.version import __version__

FORMAT = "gpkit model"
VERSION = 1
MARKER_TEXTS = ("name", "chromosome", "allele", "other_allele")


@dataclass(frozen=True)
class Model:
    label: str
    population_column: str | None
    base: Base
    training: Genomic | None  # None in marker space
    predictors: dict[str, Predictor]  # by trait
    recorded_ids: Texts
    record_counts: Integers  # traits x recorded animals


def write_model(path: Path, model: Model) -> None:
    base = model.base
    bases = list(dict.fromkeys(predictor.basis for predictor in model.predictors.values()))
    header = {
        "format": FORMAT,
        "format_version": VERSION,
        "gpkit": __version__,
        "label": model.label,
        "kind": base.kind,
        "population_column": model.population_column,
        "populations": base.populations.tolist(),
        "markers": {name: getattr(base.markers, name).tolist() for name in MARKER_TEXTS},
        "training_animals": 0 if model.training is None else len(model.training),
        "recorded_ids": model.recorded_ids.tolist(),
        "bands": [len(basis.bands) for basis in bases],
        "traits": [
            {"name": trait, "basis": bases.index(own.basis)} for trait, own in model.predictors.items()
        ],
    }
    arrays: dict[str, Array] = {"position": base.markers.position.astype("<i8"), "frequency": base.frequency}
    arrays |= {"fill": base.fill, "centre": base.centre, "record_counts": model.record_counts.astype("<i8")}
    if base.profiles:
        arrays |= {f"profiles/{name}": array for name, array in vars(base.profiles).items()}
    if model.training is not None:
        coded = model.training.coded
        arrays |= {"training/calls": coded.calls.packed, "training/group": coded.group.astype("<i8")}
        arrays |= {
            "training/centre_products": coded.centre_products,
            "training/squares": coded.filled_squares,
        }
    for index, basis in enumerate(bases):
        arrays |= {f"basis/{index}/{number}": band for number, band in enumerate(basis.bands)}
        if basis.columns is not None:
            arrays[f"basis/{index}/columns"] = basis.columns.astype("<i8")
    for index, own in enumerate(model.predictors.values()):
        arrays |= {f"trait/{index}/{name}": getattr(own, name) for name in ("weights", "scale", "fixed")}
    write_archive(path, header, arrays)


def read_base(path: Path) -> Base:
    with _opened_model(path) as archive:
        return _base(archive)


def read_model(path: Path) -> Model:
    with _opened_model(path) as archive:
        header, base = archive.header, _base(archive)
        training = _training(archive, base) if header["training_animals"] else None
        bases = [_basis(archive, index, bands) for index, bands in enumerate(header["bands"])]
        predictors = {}
        for index, trait in enumerate(header["traits"]):
            basis = bases[trait["basis"]]
            width = len(base.markers) if basis.columns is None else len(basis.columns)
            if str(trait["name"]) in predictors or max(band.shape[1] for band in basis.bands) != width:
                raise ValueError("a trait does not match its basis")
            predictors[str(trait["name"])] = Predictor(
                weights=archive.array(f"trait/{index}/weights", "<f8", width),
                basis=basis,
                scale=archive.array(f"trait/{index}/scale", "<f8", sum(map(len, basis.bands))),
                fixed=archive.array(f"trait/{index}/fixed", "<f4", None, width),
            )
        if not predictors:
            raise ValueError("it has no trait")
        column = header["population_column"]
        counts = archive.array("record_counts", "<i8", len(predictors), None)
        ids = _texts(header["recorded_ids"], counts.shape[1])
        return Model(str(header["label"]), column and str(column), base, training, predictors, ids, counts)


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


def _base(archive: Archive) -> Base:
    header, position = archive.header, archive.array("position", "<i8", None)
    count, populations = len(position), _texts(header["populations"], len(header["populations"]))
    markers = Markers(
        position=position, **{name: _texts(header["markers"][name], count) for name in MARKER_TEXTS}
    )
    frequency, groups = archive.array("frequency", "<f8", count), len(populations)
    if header["kind"] not in KINDS or not count or not ((frequency > 0) & (frequency < 1)).all():
        raise ValueError("its base is not valid")
    fill, centre = (archive.array(name, "<f8", groups + 1, count) for name in ("fill", "centre"))
    base = Base(header["kind"], markers, frequency, populations, fill, centre)
    if not groups:
        return base
    shapes = {"means": (groups + 1, count), "reach": (groups, groups), "radius": (groups,)}
    profiles = Profiles(
        **{name: archive.array(f"profiles/{name}", "<f8", *shape) for name, shape in shapes.items()}
    )
    return replace(base, profiles=profiles)


def _training(archive: Archive, base: Base) -> Genomic:
    animals, groups = archive.header["training_animals"], len(base.fill)
    calls = Calls(archive.array("training/calls", "u1", len(base.markers), -(-animals // 4)), animals)
    coded = base.coded(calls.checked(), _indices(archive, "training/group", animals, groups))
    products = archive.array("training/centre_products", "<f8", animals, groups)
    return Genomic(base, coded.with_moments(products, archive.array("training/squares", "<f8", animals)))


def _basis(archive: Archive, index: int, bands: int) -> Basis:
    animals = archive.header["training_animals"]
    columns = _indices(archive, f"basis/{index}/columns", None, animals) if animals else None
    return Basis(
        tuple(archive.array(f"basis/{index}/{number}", "<f4", None, None) for number in range(bands)), columns
    )


def _indices(archive: Archive, name: str, length: int | None, limit: int) -> Integers:
    indices = archive.array(name, "<i8", length)
    if indices.min() < 0 or indices.max() >= limit:
        raise ValueError(f"{name} is out of range")
    return indices


def _texts(items: Any, count: int) -> Texts:
    if len(items) != count:
        raise ValueError("a list has the wrong length")
    return texts(map(str, items))
