"""The probabilities of categorical traits, in a ranking."""

from collections.abc import Mapping

import numpy as np

from gpkit.data.labels import positions
from gpkit.data.values import BreedingValues
from gpkit.numerics.arrays import Floats, Texts
from gpkit.reports.categories import PROBABILITY
from gpkit.runtime.progress import log


def ranked_probabilities(
    values: BreedingValues, weights: Mapping[str, float], ids: Texts
) -> dict[str, Floats]:
    """Each category's probability for these individuals. The log says which category the index favours."""
    columns: dict[str, Floats] = {}
    for trait, weight in weights.items():
        found = _probabilities(values, trait, ids)
        columns |= {f"{PROBABILITY}{trait}_{name}": column for name, column in found.items()}
        merit = weight * values.at(ids, [trait])[:, 0]
        known = np.flatnonzero(~np.isnan(merit + sum(found.values())))
        if found and len(known) and np.ptp(merit[known]):
            best, worst = known[merit[known].argmax()], known[merit[known].argmin()]
            gains = {name: column[best] / (column[worst] + 1e-300) for name, column in found.items()}
            say = log.warning if weights == {trait: 1} else log.info  # that is the index by default
            say(
                "The index favours '%s' in %s. To favour '%s' instead, give --index the weight %s=%g.",
                *(
                    max(gains, key=gains.__getitem__),
                    trait,
                    min(gains, key=gains.__getitem__),
                    trait,
                    -weight,
                ),
            )
    return columns


def _probabilities(values: BreedingValues, trait: str, ids: Texts) -> dict[str, Floats]:
    """Each category's probabilities for these IDs, from the rows whose breeding values are used."""
    found: dict[str, Floats] = {}
    for individuals in values.attributes.tables:
        table = individuals.table
        names = [name for name in table.names if name.startswith(PROBABILITY)]
        if not names:
            continue
        places = positions(individuals.ids, ids)
        stands = table.numbers("gebv") == values.at(individuals.ids, [trait])[:, 0]
        rows = (table.text("trait") == trait) & (places >= 0) & stands
        for name in names:
            if not np.isnan(column := table.numbers(name)[rows]).all():
                found.setdefault(name.removeprefix(PROBABILITY), np.full(len(ids), np.nan))[places[rows]] = (
                    column
                )
    return found
