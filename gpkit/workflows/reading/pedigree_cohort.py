"""The animals of a run whose model covers those without genotypes too."""

import numpy as np

from gpkit.data.labels import among, positions, texts
from gpkit.data.pedigree import Pedigree
from gpkit.data.populations import Membership
from gpkit.data.records import Attributes
from gpkit.numerics.arrays import Texts
from gpkit.runtime.errors import InputError, some
from gpkit.workflows.options.genotypes import GenotypeOptions
from gpkit.workflows.reading import genotype_inputs
from gpkit.workflows.reading.cohort import Cohort
from gpkit.workflows.run import Run


def widened(
    genotyped: Cohort | None,
    pedigree: Pedigree | None,
    recorded: Texts,
    attributes: Attributes,
    options: GenotypeOptions,
    run: Run,
) -> Cohort:
    """The cohort of the genotyped animals, followed by all others of the pedigree and the records.

    Animals that --keep or --remove leave out have no records and no row, but still link their relatives.
    """
    first = genotyped.ids if genotyped else texts([])
    ids = texts(dict.fromkeys([*first, *(pedigree.ids if pedigree else ()), *recorded]))
    kept = np.ones(len(ids), bool)
    if options.keep or options.remove:
        kept = genotype_inputs.selection(options, run).further_animals(ids, len(first), run.findings)
    membership = None
    if options.population:
        labels = attributes.labels(options.population, ids)
        if genotyped and genotyped.membership:
            labels[: len(first)] = genotyped.membership.labels
        if not labels.any():
            raise InputError(f"No individual has a {options.population}. Their IDs are {some(ids, 4)}.")
        membership = Membership.of(_with_those_of_relatives(labels, ids, pedigree), texts([]))
        if genotyped and genotyped.membership:
            membership.assigned[: len(first)] = genotyped.membership.assigned
    run.summary["counts"] = run.summary.get("counts", {}) | {
        "genotyped": len(first),
        "animals": int(kept.sum()),
    }
    families = texts(["0"] * len(ids))
    if not genotyped:
        return Cohort(ids[kept], ids, families, membership, None)
    families[: len(first)] = genotyped.families
    listed = np.concatenate([ids[kept], genotyped.listed[~among(genotyped.listed, ids)]])
    return Cohort(listed, ids, families, membership, genotyped.relationship, genotyped.whole_scale)


def _with_those_of_relatives(labels: Texts, ids: Texts, pedigree: Pedigree | None) -> Texts:
    """The populations, with each gap filled from the offspring's if they agree, or else from the parents'."""
    if pedigree is None or labels.all():
        return labels
    names, codes = np.unique(labels.astype(str), return_inverse=True)  # '' comes first
    places = positions(pedigree.ids, ids)
    known = np.append(codes[places], 0)
    for span in reversed(pedigree.generations):
        lowest = np.full(len(known), len(names))
        highest = np.zeros(len(known), int)
        labelled = span.start + np.flatnonzero(known[span])
        np.minimum.at(lowest, pedigree.parents[labelled], known[labelled, None])
        np.maximum.at(highest, pedigree.parents[labelled], known[labelled, None])
        known[:-1] = np.where((known == 0) & (lowest == highest), highest, known)[:-1]
    for span in pedigree.generations:
        sire, dam = known[pedigree.parents[span]].T
        known[span] = np.where((known[span] == 0) & (sire == dam), sire, known[span])
    codes[places] = known[:-1]
    return texts(names.tolist())[codes]
