"""Quality control of genotypes: animals by call rate, then markers by call rate and frequency."""

from dataclasses import dataclass, replace
from hashlib import blake2b
from math import comb

import numpy as np

from gpkit.data.findings import Findings
from gpkit.data.genotypes import Genotypes
from gpkit.numerics.arrays import Flags, Floats, Integers
from gpkit.numerics.dosages import needs_calls
from gpkit.numerics.packed import MISSING, Calls, frequencies_of
from gpkit.runtime.errors import InputError

ROUNDING = 1e-12  # a rate that equals its limit passes


@dataclass(frozen=True)
class Limit:
    value: float = 0.0
    chosen: bool = True  # The user set the limit. Only a default limit is refused if it removes most data.


@dataclass(frozen=True)
class Limits:
    """The limits of quality control for markers."""

    marker_call_rate: Limit
    maf: float
    hwe: float


def animal_call_rates(genotypes: Genotypes) -> Floats:
    """Each animal's call rate among the markers of its panel."""
    calls = genotypes.calls.checked()
    called = calls.markers - (0 if calls.complete else calls.missing_per_animal())
    return called / np.maximum(genotypes.markers_typed(), 1)


def marker_call_rates(genotypes: Genotypes) -> Floats:
    """Each marker's call rate among the animals whose panel has it."""
    called = len(genotypes.ids) - genotypes.calls.tally()[:, MISSING]
    return called / np.maximum(genotypes.animals_typed(), 1)


def well_called(
    genotypes: Genotypes, limit: Limit, findings: Findings, as_read: Genotypes | None = None
) -> Flags:
    """The animals that reach the call rate. One without any call never does.

    If the genotypes are a model's part of those `as_read`, an animal may also pass on all of its markers,
    as it would in a fit. It then needs half of the model's.
    """
    rate = animal_call_rates(genotypes)
    if as_read and (rate < limit.value).any():
        rate = np.where(rate < 0.5, rate, np.maximum(rate, animal_call_rates(as_read)))
    low = (rate < limit.value - ROUNDING) | (rate == 0)
    findings.removed("animal", genotypes.ids[low], "low call rate", rate[low])
    return ~low


def without_poor_animals(genotypes: Genotypes, limit: Limit, findings: Findings) -> Genotypes:
    kept = well_called(genotypes, limit, findings)
    refuse_losing_most(kept, "individuals", "--sample-call-rate", limit, genotypes.source)
    return genotypes.select_animals(np.flatnonzero(kept))


def without_poor_markers(genotypes: Genotypes, limits: Limits, findings: Findings) -> Genotypes:
    tally, markers = genotypes.calls.tally(), genotypes.markers
    rate, frequency = marker_call_rates(genotypes), np.nan_to_num(frequencies_of(tally))
    minor = np.minimum(frequency, 1 - frequency)
    called_enough = rate >= limits.marker_call_rate.value - ROUNDING
    refuse_losing_most(
        called_enough, "markers", "--marker-call-rate", limits.marker_call_rate, genotypes.source
    )
    rules = [
        ("low call rate", called_enough & (rate > 0), rate),
        ("one allele", minor > 0, minor),
        ("low minor allele frequency", minor >= limits.maf - ROUNDING, minor),
    ]
    if limits.hwe:
        if genotypes.calls.has_fractions:
            raise needs_calls("--hwe")
        probability = hardy_weinberg(tally, frequency, genotypes.calls.ploidy)
        rules.append(("out of Hardy-Weinberg proportions", probability >= limits.hwe, probability))
    kept = np.ones(len(markers), bool)
    for reason, passes, values in rules:
        failing = np.flatnonzero(kept & ~passes)
        findings.removed("marker", markers.select(failing).labels(), reason, values[failing])
        kept &= passes
    if not kept.any():
        raise InputError(f"No marker of {genotypes.source} has two alleles and passes quality control.")
    genotypes = genotypes.select_markers(np.flatnonzero(kept))
    return replace(genotypes, calls=genotypes.calls.with_tally(tally.compress(kept, axis=0)))


def hardy_weinberg(tally: Integers, frequency: Floats, ploidy: int = 2) -> Floats:
    """The p-value of the chi-square test of Hardy-Weinberg equilibrium, with one degree of freedom.

    It tests the heterozygosity. Each pair of a polyploid's alleles tells as much of that as a diploid does.
    """
    from scipy.special import erfc

    called = np.maximum(tally[:, :MISSING].sum(axis=1), 1)
    expected = np.maximum(2 * frequency * (1 - frequency) * called, ROUNDING)
    return erfc(np.sqrt(comb(ploidy, 2) * called / 2) * np.abs(1 - tally[:, 1] / expected))


def flag_identical(genotypes: Genotypes, findings: Findings) -> None:
    """Flag animals with the same calls as an earlier one: twins, clones, or a sample sent twice."""
    suspects = np.arange(len(genotypes.ids))
    # A few markers clear nearly everybody, so that all markers are compared for only a few.
    for markers in (slice(None, None, max(len(genotypes.markers) // 512, 1)), slice(None)):
        first = _first_with_same_calls(genotypes.calls.select_markers(markers).select_animals(suspects))
        shared = np.bincount(first, minlength=len(first))[first] > 1
        suspects, originals = suspects[shared], suspects[first[shared]]
        if not len(suspects):
            return
    later = suspects != originals
    findings.flagged(
        "animal", genotypes.ids[suspects[later]], "same genotype as another", genotypes.ids[originals[later]]
    )


def _first_with_same_calls(calls: Calls) -> Integers:
    first: dict[bytes, int] = {}
    rows = (
        row
        for start in range(0, calls.animals, 256)
        for row in calls.select_animals(slice(start, start + 256)).unpack().T
    )
    return np.array(
        [first.setdefault(blake2b(row.tobytes()).digest(), index) for index, row in enumerate(rows)]
    )


def refuse_losing_most(kept: Flags, what: str, flag: str, limit: Limit, source: str) -> None:
    if not kept.any() or (kept.mean() < 0.5 and not limit.chosen):
        raise InputError(
            f"{flag} {limit.value:g} would remove {(~kept).sum():,} of the {len(kept):,} {what} in {source}. "
            f"Set {flag} yourself, to a lower value if they should stay."
        )
