"""The options of simulate."""

from dataclasses import dataclass

from gpkit.workflows.options.shared import Common
from gpkit.workflows.settings import (
    SWITCH,
    choice,
    number,
    option,
)


@dataclass(kw_only=True, repr=False, eq=False)
class SimulateOptions(Common):
    """Design"""

    design: str = option(choice(("layers",)), "Three selected lines of laying hens.", "layers")
    animals: int = option(number(60, 2_000_000, whole=True), "Genotyped animals, over all lines.", 3750)
    markers: int = option(number(10, 10_000_000, whole=True), "Markers on the panel.", 46_000)
    chromosomes: int = option(number(1, 200, whole=True), "Each is one Morgan long.", 30)
    qtl: int = option(number(1, 100_000, whole=True), "Causal loci, which are not on the panel.", 1000)
    generations: int = option(number(2, 100, whole=True), "Genotyped generations.", 5)
    candidates: int = option(number(0, 2_000_000, whole=True), "Further chicks, in files of their own.", 0)
    h2: float = option(number(0.01, 0.99), "The heritability of eggs in the founders.", 0.4)
    correlations: tuple[float, ...] = option(
        number(-1, 1, many=True), "Genetic, for B1 with B2, B1 with W1, B2 with W1.", (0.63, -0.26, -0.55)
    )
    missing_rate: float = option(number(0, 0.9), "The share of calls that fail.", 0.0)
    no_selection: bool = option(SWITCH, "Choose parents at random, not by their records of eggs.")
