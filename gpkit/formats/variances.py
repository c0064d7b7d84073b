"""Reading a .variances.tsv, gpkit's own or one that was typed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gpkit.data.labels import texts
from gpkit.data.table import Table
from gpkit.formats.delimited import read_table
from gpkit.numerics.arrays import Floats
from gpkit.runtime.errors import InputError, some
from gpkit.runtime.progress import log


@dataclass(frozen=True)
class StoredVariances:
    table: Table

    @classmethod
    def read(cls, path: Path, encoding: str | None = None) -> "StoredVariances":
        return cls(read_table(path, ("term", "trait1", "trait2", "estimate"), encoding))

    def of(self, trait: str, terms: Sequence[str], relationship: str, scale: Callable[[], float]) -> Floats:
        """The variances of the terms. `scale` gives the relationship's scale among the genotyped animals."""
        table = self._rows_of(trait)
        names = [term.casefold() for term in table.text("term")]
        if sorted(names) != sorted(term.casefold() for term in terms):
            raise InputError(
                f"{table.source} has the terms {some(table.text('term'), 10)} for {trait}, but the model has "
                f"{some(terms, 10)}. Give the same --random as when they were estimated."
            )
        table = table.select(np.array([names.index(term.casefold()) for term in terms]))
        variances = table.numbers("estimate")
        for cell in table.text("estimate")[~(variances >= 0)]:
            raise table.error("estimate", cell, "is not a variance of 0 or more")
        if not variances.any():
            raise InputError(f"{table.source}: all variances of {trait} are 0.")
        if table.has("relationship") and table.labels("relationship")[0] not in ("", relationship):
            column = next((name for name in ("scale_genotyped", "scale") if table.has(name)), None)
            if column and (stored := table.numbers(column)[0]) > 0:
                variances[0] *= stored / scale()
                log.info(
                    "The genetic variance of %s becomes %.6g on the scale of %s.",
                    trait,
                    variances[0],
                    relationship,
                )
        return variances

    def _rows_of(self, trait: str) -> Table:
        columns = [name for name in ("trait", "trait1", "trait2") if self.table.has(name)]
        own = np.ones(len(self.table), bool)
        for column in columns:
            names = texts(name.casefold() for name in self.table.labels(column))
            own &= (names == trait.casefold()) | ((names == "") & (column == "trait2"))
        if not own.any():
            traits = some(dict.fromkeys(self.table.text(columns[0])), 10)
            raise InputError(f"{self.table.source} has no variances of {trait}, only of {traits}.")
        return self.table.select(own)
