"""What impute needs of a program that imputes."""

import re
from typing import Protocol

from gpkit.numerics.arrays import Integers, Texts
from gpkit.numerics.packed import Calls
from gpkit.runtime.errors import printable


class Imputer(Protocol):
    """An imputer with one reference panel. Markers are named by their place in the order of the map."""

    def imputed(self, ids: Texts, calls: Calls, typed: Integers, wanted: Integers) -> Calls:
        """The individuals' genotypes at the `wanted` markers, from their calls at the `typed` among those."""


def gist(said: str) -> str:
    """The first line of a program's output that tells of an error, or else the last line."""
    lines = [line.strip() for line in said.splitlines() if line.strip() and "JAVA_TOOL_OPTIONS" not in line]
    errors = [line for line in lines if re.search(r"(error|exception)\b", line, re.IGNORECASE)]
    return printable((errors or lines[-1:] or [""])[0][:300])
