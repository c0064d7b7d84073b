"""The columns that a command carries over from a table of repeated records to its table of results."""

from collections.abc import Iterable

import numpy as np

from gpkit.data.labels import texts
from gpkit.data.numerals import NUMBER
from gpkit.data.table import Table
from gpkit.numerics.arrays import Integers, Texts


def constant_columns(table: Table, used: Iterable[str], owner: Integers, owners: int) -> dict[str, Texts]:
    """The unused columns that are constant within each owner of rows, such as an individual, by owner."""
    taken = {name.casefold() for name in used}
    columns = {}
    for name in table.names:
        if not name or name.casefold() in taken or table.names.count(name) > 1:
            continue
        distinct, place = table.coded(name)
        given, of_owner = place >= 0, np.full(owners, -1)
        of_owner[owner[given]] = place[given]
        if (of_owner[owner[given]] == place[given]).all():
            # The output is separated by tabs, which would not show that its commas are decimal marks.
            if table.decimal_comma and all(map(NUMBER.fullmatch, distinct)):
                distinct = [cell.replace(",", ".") for cell in distinct]
            columns[name] = texts([*distinct, ""])[of_owner]
    return columns
