"""The part of gpkit qc that checks genotypes, alone and against the pedigree and the populations."""

from dataclasses import replace

import numpy as np

from gpkit.checks.duplicates import find_duplicates
from gpkit.checks.exclusion import excluded_parents, mostly_unrelated
from gpkit.checks.outliers import FEWEST_MEMBERS, misfits, odd_heterozygosity
from gpkit.checks.panel import FEWEST_MARKERS, Panel
from gpkit.checks.parentage import Parentage, check_parents, true_parents
from gpkit.data.genotypes import Genotypes
from gpkit.data.labels import among, levels_of, positions, texts
from gpkit.data.pedigree import ROLES
from gpkit.data.quality import (
    animal_call_rates,
    hardy_weinberg,
    marker_call_rates,
    refuse_losing_most,
    well_called,
    without_poor_markers,
)
from gpkit.data.records import Attributes
from gpkit.formats.pedigrees import PedigreeRows
from gpkit.numerics.arrays import Array, Floats, Integers, Texts
from gpkit.numerics.leading import principal_components
from gpkit.numerics.packed import MISSING, frequencies_of
from gpkit.reports.qc_page import binned
from gpkit.reports.tables import Roster
from gpkit.runtime.progress import step
from gpkit.workflows.checking.audit import Audit
from gpkit.workflows.reading.genotype_inputs import limit, marker_limits

COMPONENTS = 4
SISTER_LINES = 0.995  # inbred lines that differ more than this may both be right


def check_genotypes(
    audit: Audit, genotypes: Genotypes, pedigree: PedigreeRows | None, attributes: Attributes
) -> None:
    options, run, listed = audit.options, audit.run, genotypes.ids
    call_rate = animal_call_rates(genotypes)
    columns: dict[str, Array] = {"id": listed, "call_rate": call_rate}
    labels = texts([""] * len(listed))
    if options.population:
        with audit.reporting("the populations"):
            labels = columns["population"] = attributes.labels(options.population, listed)
            audit.flag_tiny_groups(labels, options.population, "genotyped individuals")
            run.findings.flagged("animal", listed[labels == ""], f"no {options.population}")

    kept = well_called(genotypes, least := limit(options, "sample_call_rate"), run.findings)
    audit.list_for_removal(listed[~kept], "low call rate")
    with audit.reporting():
        refuse_losing_most(kept, "individuals", "--sample-call-rate", least, genotypes.source)
    panel = None
    if kept.any():
        genotypes = genotypes.select_animals(np.flatnonzero(kept))
        panel = _panel(audit, genotypes)
    if panel and panel.calls.markers >= FEWEST_MARKERS:
        run.summary["counts"]["markers_compared"] = panel.calls.markers
        measures = _compare(audit, panel, genotypes.ids, labels[kept], call_rate[kept], pedigree)
        roster = Roster(listed, genotypes.ids, None)
        columns |= {name: roster.spread(values, np.nan) for name, values in measures.items()}
    else:
        needed = f"{FEWEST_MARKERS} common autosomal markers that are on all their panels"
        audit.skip(f"Individuals were not compared: that needs {needed}.")
    reasons = dict(audit.doubtful_animals())
    run.write("animals", columns | {"finding": [reasons.get(animal) for animal in listed]})


def _panel(audit: Audit, genotypes: Genotypes) -> Panel | None:
    """The panel of markers on which animals are compared. This also writes the table of markers."""
    findings, limits, panel = audit.run.findings, marker_limits(audit.options), None
    before = len(findings.rows)
    with audit.reporting():
        panel = Panel.of(without_poor_markers(genotypes, limits, findings))
    if panel is None and not limits.marker_call_rate.chosen:  # the default refused to remove most markers
        with audit.reporting():
            chosen = replace(limits, marker_call_rate=replace(limits.marker_call_rate, chosen=True))
            panel = Panel.of(without_poor_markers(genotypes, chosen, findings))
    reasons = {finding.id: finding.reason for finding in findings.rows[before:]}
    markers, tally = genotypes.markers, genotypes.calls.hard_calls().tally()
    called, frequency = tally[:, :MISSING].sum(axis=1), frequencies_of(genotypes.calls.tally())
    labels, call_rate = markers.labels(), marker_call_rates(genotypes)
    of_calls = frequencies_of(tally)  # This tally is of rounded dosages.
    probability = hardy_weinberg(tally, np.nan_to_num(of_calls), genotypes.calls.ploidy)
    columns = {
        "marker": labels,
        "chromosome": markers.chromosome,
        "position": markers.position,
        "allele": markers.allele,
        "other_allele": markers.other_allele,
        "call_rate": call_rate,
        "frequency": frequency,
        "heterozygosity": tally[:, 1] / np.where(called, called, np.nan),
        "hwe_p": np.where(of_calls % 1 > 0, probability, np.nan),
        "finding": list(map(reasons.get, labels)),
    }
    audit.run.write("markers", columns)
    spread = {"call rate": call_rate, "minor allele frequency": np.minimum(frequency, 1 - frequency)}
    audit.run.summary["marker_spread"] = {name: binned(values) for name, values in spread.items()}
    return panel


def _compare(
    audit: Audit, panel: Panel, ids: Texts, labels: Texts, call_rate: Floats, pedigree: PedigreeRows | None
) -> dict[str, Floats]:
    """Make the checks that compare animals, and return further columns for their table."""
    options, run = audit.options, audit.run
    populations, group = levels_of(labels)
    high, low = odd_heterozygosity(panel, group if len(populations) else np.zeros_like(group))
    audit.doubt(ids[high], "high heterozygosity", panel.heterozygosity[high])
    run.findings.flagged("animal", ids[low], "low heterozygosity", panel.heterozygosity[low])
    if len(populations):
        _check_populations(audit, panel, ids, populations, group)
    parentage = _parentage(audit, panel, ids, pedigree) if pedigree else None

    # Of two samples with one genotype, the one that no other check doubts is more likely the right one.
    order = np.lexsort((ids, -call_rate, among(ids, audit.reasons)))
    copy, first, concordance, markers = find_duplicates(panel, order, options.concordance)
    sisters = panel.inbred[copy] & (concordance < SISTER_LINES)
    audit.doubt(ids[copy[~sisters]], "same genotype as another", ids[first[~sisters]])
    run.findings.flagged("animal", ids[copy[sisters]], "inbred, and much like another", ids[first[sisters]])
    columns = {"id": ids[copy], "same_as": ids[first], "concordance": concordance, "markers": markers}
    run.write("duplicates", columns)
    if pedigree and parentage:
        original = np.arange(len(ids))
        for later, earlier in zip(copy, first, strict=True):
            original[later] = original[earlier]
        _write_parentage(audit, panel, ids, pedigree, parentage, original)

    with step("Principal components"):
        scores, run.summary["component_shares"] = principal_components(panel.sketch, COMPONENTS, options.seed)
    components = {f"pc{number}": column for number, column in enumerate(scores.T, 1)}
    return {"heterozygosity": panel.heterozygosity} | components


def _check_populations(audit: Audit, panel: Panel, ids: Texts, populations: Texts, group: Integers) -> None:
    if (np.bincount(group[group >= 0]) >= FEWEST_MEMBERS).sum() < 2:
        audit.skip(
            f"Populations were not checked: that needs two with {FEWEST_MEMBERS} genotyped individuals."
        )
    animal, other, place = misfits(panel, group)
    audit.doubt(ids[animal], "genotype does not fit its population", populations[other])
    columns = {"id": ids[animal], "population": populations[group[animal]], "towards": populations[other]}
    audit.run.write("misfits", columns | {"place": place})


def _parentage(audit: Audit, panel: Panel, ids: Texts, pedigree: PedigreeRows) -> Parentage:
    row = positions(ids, pedigree.rows[:, 0])
    parents = positions(pedigree.rows[row, 1:].flat, ids).reshape(-1, 2)
    parents[(row[:, None] < 0) | (parents == np.arange(len(ids))[:, None])] = -1
    with step("Parentage"):
        parentage = check_parents(panel, parents, audit.options.conflict_rate)
    made = parentage.tests.made
    audit.run.summary["counts"]["parents_tested"] = int(made.sum())
    if not len(made):
        audit.skip("Parentage was not checked: no genotyped individual has a genotyped parent.")
    elif not made.all():
        audit.skip(
            f"{(~made).sum():,} parents were not tested: an inbred line needs both its parents genotyped, "
            f"and any pair {FEWEST_MARKERS} markers in common."
        )
    if parentage.mostly_failed:
        failed = parentage.tests.failed
        audit.problem(
            f"{failed.sum():,} of the {made.sum():,} tested parents in {pedigree.source} conflict with their "
            f"offspring, typically at {np.median(parentage.tests.rate[failed]):.1%} of the markers. Check "
            "that the genotypes have the right IDs; if their errors are that common, raise --conflict-rate."
        )
        return parentage
    suspect_parents, offspring = parentage.suspects()
    audit.doubt(ids[suspect_parents], "conflicts with most of its offspring")
    audit.doubt(ids[offspring], "conflicts with a parent")
    return parentage


def _write_parentage(
    audit: Audit, panel: Panel, ids: Texts, pedigree: PedigreeRows, parentage: Parentage, original: Integers
) -> None:
    serves = np.column_stack([among(ids, column) for column in pedigree.rows[:, 1:].T])
    tests = parentage.tests
    likely, fitting = np.full((2, len(parentage.child)), "", object)
    found = true_parents(panel, parentage, serves, original, audit.options.conflict_rate)
    for row, (best, candidates) in found.items():
        likely[row], fitting[row] = ids[best] if best >= 0 else "", ",".join(ids[candidates])
    columns = {
        "id": ids[parentage.child],
        "role": texts(ROLES)[parentage.role],
        "parent": ids[parentage.parent],
        "status": np.select([tests.failed, tests.made], ["conflict", "fits"], "untested").tolist(),
        "test": np.where(parentage.as_cross, "cross", "pair").tolist(),
        "conflicts": tests.conflicts,
        "markers": tests.markers,
        "rate": tests.rate,
        "likely_parent": likely,
        "candidates": fitting,
    }
    audit.run.write("parentage", columns)
    if not mostly_unrelated(panel, parentage):
        _note_verdicts(audit, panel, ids, parentage, likely, original)


def _note_verdicts(
    audit: Audit, panel: Panel, ids: Texts, parentage: Parentage, likely: Texts, original: Integers
) -> None:
    """Note the excluded and the confirmed parents. Where a sample is in doubt, no true parent is named."""
    child, parent, excluded = parentage.child, parentage.parent, excluded_parents(panel, parentage)
    doubtful = np.bincount(child[excluded], minlength=len(ids)) > 1
    doubtful |= original != np.arange(len(ids))
    doubtful[parentage.suspects()[0]] = True
    named = np.where(doubtful[child] | doubtful[parent], "", likely)
    links = list(zip(ids[child], ids[parent], strict=True))
    audit.excluded = {links[row]: named[row] for row in np.flatnonzero(excluded)}
    audit.fitting = {links[row] for row in np.flatnonzero(parentage.tests.convincing)}
