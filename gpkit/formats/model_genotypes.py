"""The training animals' genotypes in a .model."""

from collections.abc import Callable
from typing import Any

from gpkit.formats.archive import Archive, Arrays
from gpkit.numerics.arrays import Array
from gpkit.numerics.packed import Calls
from gpkit.relationships.base import Base
from gpkit.relationships.genomic import Genomic


def described_genotypes(genomic: Genomic, arrays: Arrays) -> dict[str, Any]:
    coded = genomic.coded
    own: dict[str, Array] = {"calls": coded.calls.packed, "group": coded.group}
    own |= {"centre_products": coded.centre_products, "squares": coded.filled_squares}
    return {"type": "genomic", **arrays.add_all("training", own)}


def read_genotypes(
    archive: Archive, entry: dict[str, Any], base: Base, centred: Callable[[Genomic], Genomic]
) -> Genomic:
    group = archive.indices(entry["group"], None, len(base.fill))
    animals = len(group)
    calls = Calls(archive.array(entry["calls"], "u1", len(base.markers), -(-animals // 4)), animals)
    coded = centred(Genomic(base, base.coded(calls.checked(), group))).coded
    products = archive.array(entry["centre_products"], "<f8", animals, len(base.fill))
    return Genomic(base, coded.with_moments(products, archive.array(entry["squares"], "<f8", animals)))
