"""The training animals' genotypes in a .model."""

from collections.abc import Callable
from typing import Any

from gpkit.formats.archive import Archive, Arrays
from gpkit.numerics.arrays import Array
from gpkit.numerics.dosages import Dosages
from gpkit.numerics.packed import MISSING, Calls
from gpkit.relationships.base import Base
from gpkit.relationships.genomic import Genomic


def described_genotypes(genomic: Genomic, arrays: Arrays) -> dict[str, Any]:
    coded = genomic.coded
    name = "calls" if coded.calls.whole else "dosages"
    own: dict[str, Array] = {name: coded.calls.packed, "group": coded.group}
    own |= {"centre_products": coded.centre_products, "squares": coded.filled_squares}
    return {"type": "genomic", **arrays.add_all("training", own)}


def read_genotypes(
    archive: Archive, entry: dict[str, Any], base: Base, centred: Callable[[Genomic], Genomic]
) -> Genomic:
    group = archive.indices(entry["group"], None, len(base.fill))
    animals = len(group)
    calls = _calls(archive, entry, len(base.markers), animals)
    coded = centred(Genomic(base, base.coded(calls.checked(), group))).coded
    products = archive.array(entry["centre_products"], "<f8", animals, len(base.fill))
    return Genomic(base, coded.with_moments(products, archive.array(entry["squares"], "<f8", animals)))


def _calls(archive: Archive, entry: dict[str, Any], markers: int, animals: int) -> Calls:
    if "dosages" not in entry:
        return Calls(archive.array(entry["calls"], "u1", markers, -(-animals // 4)), animals)
    values = archive.array(entry["dosages"], "<f4", markers, animals)
    if values.min() < 0 or ((values > 2) & (values != MISSING)).any():
        raise ValueError("its dosages are out of range")
    return Dosages(values, animals)
