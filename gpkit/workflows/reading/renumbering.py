"""Giving genotyped animals the numbers that renumf90 gave them in its pedigree and its records."""

from dataclasses import replace

from gpkit.data.genotypes import Genotypes
from gpkit.data.labels import texts
from gpkit.formats.renumf90 import read_cross_reference
from gpkit.runtime.errors import InputError, some
from gpkit.workflows.options.pedigree import PedigreeOptions
from gpkit.workflows.run import Run


def renumbered(genotypes: Genotypes, options: PedigreeOptions, run: Run) -> Genotypes:
    """The genotypes with the numbers of --xref as IDs.

    An animal that --xref lacks stops the run, since its ID could be another's number.
    """
    if not options.xref:
        return genotypes
    number = read_cross_reference(run.reads(options.xref), options.encoding)
    if lacking := [animal for animal in genotypes.ids if animal not in number]:
        raise InputError(
            f"{options.xref} has no number for {some(lacking)} of {genotypes.source}. Give --xref the "
            "_XrefID file that renumf90 wrote for these genotypes."
        )
    return replace(genotypes, ids=texts([number[animal] for animal in genotypes.ids]))
