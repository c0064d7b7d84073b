"""Matching records and genotypes to the animals of a run, and saying why any is left out."""

from collections import Counter
from itertools import chain

import numpy as np

from gpkit.data.findings import Findings
from gpkit.data.labels import among, positions, texts
from gpkit.data.pedigree import Pedigree
from gpkit.data.records import Records
from gpkit.numerics.arrays import Integers, Texts
from gpkit.runtime.errors import InputError, some
from gpkit.runtime.progress import log

NOT_GENOTYPED = "no genotypes"
MOST_CHECKS = 50


def record_animals(
    records: Records, traits: list[str], ids: Texts, listed: Texts, findings: Findings
) -> Integers:
    """The place of each row's animal among the `ids`, or -1 if the run does not use that animal.

    Only the `listed` animals are used. Each row that loses a record of the traits becomes a finding.
    """
    if records.table.commented:
        cells, lines = zip(*records.table.commented, strict=True)
        findings.removed("record", cells, "commented out", lines)
    animal = positions(records.ids, ids)
    if not np.array_equal(listed, ids):
        animal[~among(records.ids, listed)] = -1
    if (animal >= 0).all():
        return animal
    lost = records.table.select(animal < 0)
    rows = np.flatnonzero(animal < 0)[lost.recorded(*traits)]
    reasons = _reasons_for_loss(records.ids[rows], findings)
    if (animal < 0).all():
        raise _nobody_error(records, ids, reasons)
    for reason in dict.fromkeys(reasons):
        lost_rows = rows[reasons == reason]
        text = "its individual " + (f"has {reason}" if reason == NOT_GENOTYPED else f"was removed ({reason})")
        findings.removed("record", records.ids[lost_rows], text, records.table.lines[lost_rows].tolist())
    return animal


def replicated_checks(recorded: Texts, genotyped: Texts) -> Texts:
    """The checks of a single trial: a few IDs without genotypes, with more rows than the typical line.

    Their plots tell of the blocks. Many such IDs are the ungenotyped part of a population instead.
    """
    is_genotyped = among(recorded, genotyped)
    if is_genotyped.all() or not is_genotyped.any():
        return recorded[:0]
    typical = np.median(list(Counter(recorded[is_genotyped]).values()))
    checks = texts(entry for entry, rows in Counter(recorded[~is_genotyped]).items() if rows > typical)
    return checks if len(checks) <= min(MOST_CHECKS, len(genotyped) / 2) else checks[:0]


def flag_checks(records: Records, ids: Texts, animal: Integers, genotyped: int, findings: Findings) -> None:
    """Report a trial's entries that have no usable genotype, and so are fitted as fixed effects."""
    checks = ids[np.unique(animal[animal >= genotyped])]
    reasons = _reasons_for_loss(checks, findings)
    if not ((animal >= 0) & (animal < genotyped)).any():
        raise _nobody_error(records, ids[:genotyped], reasons)
    for reason in dict.fromkeys(reasons):
        entries = checks[reasons == reason]
        if reason == NOT_GENOTYPED:
            log.warning(
                "%d entries have no genotypes. If they are not checks, compare their IDs.", len(entries)
            )
        else:
            log.warning(
                "The genotypes of %s were removed (%s). Their plots count as those of checks, and they get "
                "no breeding value.",
                *(some(entries, 3), reason),
            )
        cause = reason if reason == NOT_GENOTYPED else f"genotypes removed ({reason})"
        findings.flagged("animal", entries, f"{cause}, so a fixed effect without a breeding value")


def refuse_unlinked_genotypes(genotyped: Texts, pedigree: Pedigree, recorded: Texts) -> None:
    """Refuse genotypes if none is in the pedigree or the records: single-step would be pedigree BLUP."""
    if set(genotyped).isdisjoint(chain(pedigree.ids, recorded)):
        raise InputError(
            "No genotyped individual is in the pedigree or has a record, so single-step would not use the "
            f"genotypes. They are of {some(genotyped, 4)}; the pedigree has {some(pedigree.ids[::-1], 4)}. "
            "Use the same IDs in all files, or name renumf90's cross-reference with --xref."
        )


def _reasons_for_loss(ids: Texts, findings: Findings) -> Texts:
    removed = findings.reasons_for_removal("animal")
    return texts([removed.get(animal, NOT_GENOTYPED) for animal in ids])


def _nobody_error(records: Records, genotyped: Texts, reasons: Texts) -> InputError:
    source = records.table.source
    if removals := [reason for reason in dict.fromkeys(reasons) if reason != NOT_GENOTYPED]:
        return InputError(
            f"Every individual with a record in {source} was removed or has no genotypes: {some(removals)}."
        )
    return InputError(
        f"{source} and the genotypes have no ID in common. The records have {some(records.ids, 4)}; "
        f"the genotypes have {some(genotyped, 4)}. --id names the records' column of IDs, and --geno-id "
        "that of a genotype table. If the genotypes' IDs carry a family or a well, export them without it."
    )
