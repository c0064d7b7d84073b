"""Parents whose IDs differ by a prefix from those in their own rows, as UK1013 from 1013 or the reverse."""

import re
from collections import Counter
from collections.abc import Collection

import numpy as np

from gpkit.data.labels import texts
from gpkit.data.pedigree import depths, numbered
from gpkit.numerics.arrays import Texts

PREFIX = re.compile(r"^[^0-9]+(?=[0-9]{3})")
FEWEST_PARENTS = 3


def prefixed_parents(rows: Texts, rowless: Collection[str]) -> dict[str, str]:
    """The parents without a row that differ from an animal's ID only by a prefix, each with that ID.

    Sires S101, S102 of the animals 101, 102 match by chance. Joining those makes a loop, which rules it out.
    """
    if len(rowless) < FEWEST_PARENTS:
        return {}
    ids = set(rows[:, 0].tolist())
    wanted = (
        rows[:, 0] if any(parent[0].isdigit() for parent in rowless) else ()
    )  # only these can lack a prefix
    without_prefix = {PREFIX.sub("", animal): animal for animal in wanted if not animal[0].isdigit()}
    prefixes = {parent: parent.removesuffix(PREFIX.sub("", parent)) for parent in rowless}
    found = {}
    for parent, prefix in prefixes.items():
        if (animal := parent.removeprefix(prefix) if prefix else without_prefix.get(parent, "")) in ids:
            found[parent] = animal
    named, matched = Counter(prefixes.values()), Counter(map(prefixes.__getitem__, found))
    likely = {prefix for prefix, times in matched.items() if times >= max(named[prefix] / 2, FEWEST_PARENTS)}
    found = {parent: animal for parent, animal in found.items() if prefixes[parent] in likely}
    return found if found and (depths(numbered(respelt(rows, found))[2]) >= 0).all() else {}


def respelt(rows: Texts, spellings: dict[str, str]) -> Texts:
    cells = rows.ravel().tolist()
    return np.reshape(texts(map(spellings.get, cells, cells)), rows.shape)
