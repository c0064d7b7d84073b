"""The relationships of a .model that rest on a pedigree. Importing this loads numba."""

from typing import Any

import numpy as np

from gpkit.data.labels import texts
from gpkit.data.pedigree import Pedigree
from gpkit.formats.archive import Archive, Arrays
from gpkit.formats.model_genotypes import described_genotypes, read_genotypes
from gpkit.relationships.ancestry import Ancestry
from gpkit.relationships.base import Base
from gpkit.relationships.interface import Blocks
from gpkit.relationships.pedigreed import Pedigreed
from gpkit.relationships.single_step import Blended, Tuning


def described_descent(term: Blocks, arrays: Arrays) -> dict[str, Any]:
    assert isinstance(term, Pedigreed | Blended)
    ancestry, pedigree = term.ancestry, term.ancestry.pedigree
    entry = {"type": "pedigree", "ids": pedigree.ids.tolist(), "inbreeding": ancestry.inbreeding}
    named = {"parents": pedigree.parents, "depth": pedigree.depth, "places": term.places}
    entry |= arrays.add_all(
        "pedigree", {**named, "mendelian": ancestry.mendelian, "diagonal": ancestry.diagonal}
    )
    if isinstance(term, Blended):
        entry |= {"type": "single-step", "genotypes": described_genotypes(term.genomic, arrays)}
        entry |= {"weight": term.tuning.weight} | arrays.add_all(
            "tuning", {"a": term.tuning.a, "b": term.tuning.b}
        )
    return entry


def read_descent(archive: Archive, entry: dict[str, Any], base: Base) -> Blocks:
    ids = texts(map(str, entry["ids"]))
    count = len(ids)
    parents, depth = (
        archive.array(entry["parents"], "<i8", count, 2),
        archive.indices(entry["depth"], count, count),
    )
    ordered = (
        parents.min() >= -1 and (parents < np.arange(count)[:, None]).all() and (np.diff(depth) >= 0).all()
    )
    if not ordered or len(set(ids)) < count or entry["type"] not in ("pedigree", "single-step"):
        raise ValueError("its pedigree is not valid")
    mendelian, diagonal = (archive.array(entry[name], "<f8", count) for name in ("mendelian", "diagonal"))
    ancestry = Ancestry(Pedigree(ids, parents, depth), mendelian, diagonal, bool(entry["inbreeding"]))
    if entry["type"] == "pedigree":
        places = archive.indices(entry["places"], None, count)
        return Pedigreed(ancestry, places, np.zeros(len(places), int))
    genomic = read_genotypes(archive, entry["genotypes"], base, lambda own: own)
    a, b = (archive.array(entry[name], "<f8", len(base.fill)) for name in "ab")
    tuning = Tuning(a, np.abs(b), float(entry["weight"]))
    return Blended(genomic, ancestry, archive.indices(entry["places"], len(genomic), count), tuning)
