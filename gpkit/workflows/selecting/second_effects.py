"""Maternal, social and total values in an index, where they are named TRAIT:KIND."""

from collections.abc import Sequence
from dataclasses import replace

from gpkit.data.records import AnimalTable
from gpkit.data.values import BreedingValues
from gpkit.model.spec import SECOND_VALUES, TBV
from gpkit.runtime.errors import InputError
from gpkit.runtime.progress import log

KINDS = (*SECOND_VALUES, "total")


def with_second_values(values: BreedingValues, index: Sequence[str]) -> BreedingValues:
    """The values, with the maternal, social or total values that the `index` names added as traits."""
    names = [term.rpartition("=")[0].strip() or term for term in index]
    named = {
        name.rpartition(":")[2].casefold() for name in names if ":" in name and name not in values.traits
    }
    tables = list(values.attributes.tables)
    if not named.intersection(KINDS):
        if any(animals.table.has(TBV) for animals in tables):
            log.warning(
                "The index has only direct values, which can favour individuals that harm their mates. "
                "--index %s:%s ranks by the total breeding value.",
                *(values.traits[0], TBV),
            )
        return values
    further = []
    for kind in filter(named.__contains__, KINDS):
        if not (having := [animals for animals in tables if animals.table.has(kind)]):
            flags = "--maternal or --social" if kind in SECOND_VALUES else "--dominance or --polygenic"
            raise InputError(f"--index: no table has {kind} values. Fit with {flags}.")
        further += [_as_traits(animals, kind) for animals in having]
    return replace(BreedingValues.of([*tables, *further]), attributes=values.attributes)


def _as_traits(animals: AnimalTable, kind: str) -> AnimalTable:
    table = replace(animals.table, cells=animals.table.cells.copy())
    table.text("trait")[:] = table.text("trait") + f":{kind}"
    table.text("gebv")[:] = table.text(kind)
    if table.has("reliability"):
        column = f"{kind}_reliability"
        table.text("reliability")[:] = table.text(column) if table.has(column) else "NA"
    return replace(animals, table=table)
