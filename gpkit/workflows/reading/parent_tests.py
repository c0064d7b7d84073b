"""Testing a pedigree against the genotypes, before a model uses it."""

from dataclasses import replace

import numpy as np

from gpkit.checks import exclusion
from gpkit.checks.panel import FEWEST_MARKERS, Panel
from gpkit.checks.parentage import FEWEST_TESTS, Parentage, check_parents
from gpkit.data.labels import positions
from gpkit.data.pedigree import ROLES, Pedigree
from gpkit.numerics.arrays import Integers, Texts
from gpkit.relationships.genomic import Genomic
from gpkit.runtime.errors import InputError, some
from gpkit.runtime.progress import log
from gpkit.workflows.options.pedigree import PedigreeOptions
from gpkit.workflows.run import Run


def without_excluded_parents(
    pedigree: Pedigree, ids: Texts, genomic: Genomic, options: PedigreeOptions, run: Run
) -> Pedigree:
    """The pedigree without the parents that the genotypes exclude. `ids` are the genotyped animals."""
    calls, places = genomic.coded.calls, positions(ids, pedigree.ids)
    panel = Panel.spread(calls, genomic.base.markers, genomic.base.frequency, exclusion.MARKERS)
    if panel.calls.markers < FEWEST_MARKERS:
        log.info("The parents are not tested: that needs %d common autosomal markers.", FEWEST_MARKERS)
        return pedigree
    parents = np.vstack([pedigree.parents, [-1, -1]])[places]
    sample = np.full(len(pedigree) + 1, -1)  # each animal's place among the genotyped ones
    sample[places[places >= 0]] = np.flatnonzero(places >= 0)
    parentage = check_parents(panel, sample[parents], options.conflict_rate)
    tests = parentage.tests
    if contradiction := _contradiction(panel, parentage, parents, genomic.coded.group):
        message = f"The genotypes contradict {options.pedigree} as a whole: {contradiction}."
        if options.parent_conflicts != "keep":
            raise InputError(
                f"{message} The genotypes may be under the wrong IDs; gpkit qc shows more. To use both as "
                "they are, give --parent-conflicts keep."
            )
        log.warning("%s", message)
    elif parentage.mostly_failed:
        log.warning(
            "Most genotyped parents conflict with their offspring, typically at %.1f%% of the markers, but "
            "are their relatives. The calls may be poor, so only far higher rates exclude a parent.",
            100 * np.nanmedian(tests.rate),
        )
    rows = np.flatnonzero(tests.failed if contradiction else exclusion.excluded_parents(panel, parentage))
    run.summary["parentage"] = {"tested": int(tests.made.sum()), "excluded": len(rows)}
    if not len(rows):
        return pedigree
    _report(parentage, rows, ids, options, run)
    if options.parent_conflicts == "keep":
        return pedigree
    remaining = pedigree.parents.copy()
    remaining[places[parentage.child[rows]], parentage.role[rows]] = -1
    return replace(pedigree, parents=remaining)


def _contradiction(panel: Panel, parentage: Parentage, parents: Integers, group: Integers) -> str:
    """The evidence that the genotypes do not belong to the pedigree, or '' without any."""
    made, failed = parentage.tests.made.sum(), parentage.tests.failed.sum()
    if exclusion.mostly_unrelated(panel, parentage):
        return f"{failed:,} of the {made:,} genotyped parents conflict with their offspring"
    likeness = exclusion.likeness_of_sibs(panel, parents, group) if made < FEWEST_TESTS else None
    if likeness and likeness.lacking:
        return f"{likeness.pairs:,} pairs of its sibs are hardly more alike than other individuals"
    return ""


def _report(parentage: Parentage, rows: Integers, ids: Texts, options: PedigreeOptions, run: Run) -> None:
    child, role, parent = ids[parentage.child[rows]], parentage.role[rows], ids[parentage.parent[rows]]
    links = (f"{parent[row]} as the {ROLES[role[row]]} of {child[row]}" for row in range(len(rows)))
    found = (
        f"The genotypes exclude {len(rows):,} of the {parentage.tests.made.sum():,} tested parents in "
        f"{options.pedigree}: {some(links, 3)}."
    )
    if options.parent_conflicts == "stop":
        raise InputError(
            f"{found} gpkit qc writes a corrected pedigree. Or give --parent-conflicts unknown to do "
            "without these parents, or keep to use them."
        )
    outcome = "kept" if options.parent_conflicts == "keep" else "taken as unknown"
    for column, name in enumerate(ROLES):
        reason = f"{name} excluded by the genotypes, and {outcome}"
        run.findings.flagged("animal", child[role == column], reason, parent[role == column])
    log.warning(
        "%s They are %s (--parent-conflicts), and listed in .qc.tsv. gpkit qc looks for the true parents "
        "and for swapped samples.",
        found,
        outcome,
    )
