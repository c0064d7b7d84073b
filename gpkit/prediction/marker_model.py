"""Breeding values from marker effects alone, as a laboratory's model holds them."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from gpkit.numerics.arrays import Floats
from gpkit.prediction.predictor import Values
from gpkit.prediction.targets import Target
from gpkit.relationships.genomic import Genomic


class MarkerModel(NamedTuple):
    effects: Mapping[Target, Floats]  # of one allele copy
    constants: Mapping[Target, Floats]  # for each row of the base, the value of its mean genotype
    of_single_step: bool = False  # the values then lack what only the pedigree tells

    def values(self, genotypes: Genomic) -> Values:
        """These individuals' breeding values, without reliabilities.

        Reliabilities would need a matrix from which the training genotypes could be recovered.
        """
        values = Values.unknown(len(self.effects), len(genotypes))
        values.gebv[:] = scores(genotypes, np.column_stack(list(self.effects.values()))).T
        values.gebv[:] += np.array([self.constants[target] for target in self.effects])[
            :, genotypes.populations()
        ]
        return values


def scores(genotypes: Genomic, effects: Floats) -> Floats:
    """The sums of the centred counts times these effects, as individuals x columns."""
    return genotypes.coded.times((effects.T / genotypes.base.value_of_a_copy).T)
