"""Selecting for one environment of a trial, or for a weighted set of them."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from gpkit.data.records import AnimalTable
from gpkit.data.values import BreedingValues
from gpkit.runtime.errors import InputError, did_you_mean, some
from gpkit.runtime.progress import log
from gpkit.workflows.options.decisions import SelectOptions
from gpkit.workflows.reading.value_tables import LEVELS, beside, read_values_table
from gpkit.workflows.run import Run
from gpkit.workflows.selecting.second_effects import with_second_values
from gpkit.workflows.settings import rejoin_names


def with_environments(
    values: BreedingValues, options: SelectOptions, run: Run
) -> tuple[BreedingValues, dict[str, float]]:
    """The values with the environments and second effects that are asked for, and the index's weights."""
    tables = list(values.attributes.tables)
    by_level = any(animals.table.has("level") for animals in tables)
    traits = list(dict.fromkeys(trait for animals in tables for trait in _traits(animals)))
    names_levels = any("@" in term and term.partition("=")[0] not in traits for term in options.index)
    if not (options.environment or names_levels or by_level):
        values = with_second_values(values, options.index)
        return values, values.weights(options.index)
    paths = (
        beside(Path(animals.table.source), LEVELS) for animals in tables if not animals.table.has("level")
    )
    tables += [read_values_table(path, run) for path in paths if path.exists()]
    values = with_second_values(BreedingValues.of(tables), options.index)
    levels = {level for each in tables if each.table.has("level") for level in each.table.text("level")}
    rejoin_names(options, (part for level in levels for part in level.split(":")))
    if names_levels:
        if options.environment:
            raise InputError("Name the environments in --index or in --environment, not in both.")
        return values, values.weights(options.index)
    weights = {}
    for trait, weight in replace(values, traits=traits).weights(options.index).items():
        for name, share in _shares(trait, values.traits, options.environment).items():
            weights[name] = weight * share
    return values, weights


def _traits(animals: AnimalTable) -> list[str]:
    """A table's traits, without their environments."""
    table = animals.table
    if not table.has("level"):
        return list(dict.fromkeys(table.text("trait")))
    pairs = dict.fromkeys(zip(table.text("trait"), table.text("level"), strict=True))
    return [name.removesuffix(f"@{level}") for name, level in pairs]


def _shares(trait: str, names: Sequence[str], terms: Sequence[str]) -> dict[str, float]:
    """The share of each TRAIT@LEVEL, from the terms LEVEL or LEVEL=WEIGHT. Without terms, all are equal."""
    levels = [name.removeprefix(f"{trait}@") for name in names if name.startswith(f"{trait}@")]
    if not levels:
        raise InputError(
            f"No table has {trait} in each environment. Give a run that was fitted with --environment, "
            f"with its {LEVELS} in place. A second stage of hundreds of trials writes that only with --gxe."
        )
    if not terms:
        log.info("%s is averaged over %s. --environment chooses among them.", trait, some(levels))
    weights = dict[str, float]()
    for term in terms or levels:
        name, text = term.rsplit("=", 1) if "=" in term and term not in levels else (term, "1")
        if not (named := _named(name, levels)):
            raise InputError(
                f"--environment: {trait} has no values in '{name}'. It has {some(levels, 40)}."
                + did_you_mean(name, levels)
            )
        try:
            weight = float(text)
        except ValueError:
            weight = math.nan
        if not 0 <= weight < 1e100 or not weights.keys().isdisjoint(named):
            raise InputError(f"--environment needs one weight of 0 or more for {some(named)}, not '{term}'.")
        if len(named) > 1:
            log.info("For %s, %s is the mean of %s.", trait, name, some(named, 12))
        weights |= dict.fromkeys(named, weight / len(named))
    if not (total := sum(weights.values())):
        raise InputError("--environment needs a weight that is not 0.")
    return {f"{trait}@{level}": weight / total for level, weight in weights.items() if weight}


def _named(name: str, levels: Sequence[str]) -> list[str]:
    """The environment of this name, or else those of a location or a year, as in north:2023."""
    plain = name.strip().casefold()
    return (
        [level for level in levels if level == name]
        or [level for level in levels if level.casefold() == plain][-1:]
        or [level for level in levels if f":{plain}:" in f":{level.casefold()}:"]
    )
