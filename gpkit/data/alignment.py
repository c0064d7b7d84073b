"""Bringing genotypes onto another set of markers, with the same allele counted."""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from itertools import count, repeat

import numpy as np

from gpkit.data.findings import Findings
from gpkit.data.genotypes import NO_LETTERS, NO_NAME, UNKNOWN_ALLELE, Genotypes, Markers, Panels
from gpkit.numerics.arrays import Flags, Floats, Integers, Texts
from gpkit.numerics.packed import Calls, frequencies_of
from gpkit.runtime.errors import InputError, some
from gpkit.runtime.progress import log

COMPLEMENT = {"A": "T", "T": "A", "C": "G", "G": "C"}
MIXED_STRANDS = 0.01  # the share of clear markers on the rarer strand that makes A/T and C/G doubtful
TELLING_SPREAD = 0.1  # frequencies with a smaller standard deviation, as in a cross, cannot show the coding
# The slope of new frequencies on earlier ones is 1 within a population, 0 if shuffled, and -1 if swapped.
LEAST_SLOPE = 0.25
CONFIRMING_SLOPE = 0.75  # a slope below this could come from a file of which a part is in another order


@dataclass(frozen=True)
class Alignment:
    """How the given markers supply each wanted marker."""

    source: Integers  # each wanted marker's place among the given markers, or -1
    swapped: Flags
    complemented: Flags
    reason: dict[str, Flags]  # why markers are absent
    ambiguous: Flags  # A/T and C/G markers, whose letters cannot show their strand
    partner: Integers  # as `source`, but also for the markers whose alleles disagree

    def counts(self) -> dict[str, int]:
        found = self.source >= 0
        marks = {
            "matched": found,
            "swapped": self.swapped,
            "complemented": self.complemented,
            "absent": ~found,
        }
        return {name: int(flags.sum()) for name, flags in marks.items()}

    def summary(self) -> str:
        return ", ".join(f"{number:,} {name}" for name, number in self.counts().items())

    def clash(self, given: Markers, wanted: Markers, other: str) -> str:
        """A sentence that shows both codings at the first marker whose alleles disagree."""
        marker = self.reason["other alleles"].argmax()
        partner = self.partner[marker]
        return (
            f"At {wanted.labels()[marker]} it has {given.allele[partner]}/{given.other_allele[partner]}, "
            f"against {wanted.allele[marker]}/{wanted.other_allele[marker]} in {other}"
        )

    def flag_ambiguous(self, labels: Texts, findings: Findings) -> None:
        if self.complemented.any():
            findings.flagged(
                "marker", labels[self.ambiguous], "A/T or C/G, taken to be on the others' strand"
            )


def align(given: Markers, wanted: Markers) -> Alignment:
    source = _match(given, wanted)
    named = source >= 0
    letters = zip(
        wanted.allele, wanted.other_allele, given.allele[source], given.other_allele[source], strict=True
    )
    first: dict[tuple[str, ...], int] = {}  # the first marker with these letters
    like = np.fromiter(map(first.setdefault, letters, count()), np.intp)
    verdicts = np.zeros((4, len(like)), bool)
    for key, marker in first.items():
        verdicts[:, marker] = _orientation(*(allele.upper() for allele in key))
    agrees, swapped, complemented, ambiguous = verdicts[:, like] & named
    clear = agrees & ~ambiguous
    other_strand = complemented[clear].mean() if clear.any() else 0.0
    doubtful = ambiguous & (MIXED_STRANDS <= other_strand <= 1 - MIXED_STRANDS)
    if other_strand > 1 - MIXED_STRANDS:
        swapped, complemented = swapped ^ ambiguous, complemented | ambiguous
    found = agrees & ~doubtful
    reason = {"absent": ~named, "other alleles": named & ~agrees, "A/T or C/G among mixed strands": doubtful}
    return Alignment(
        np.where(found, source, -1), swapped & found, complemented & found, reason, ambiguous & found, source
    )


def aligned(
    genotypes: Genotypes, wanted: Markers, min_overlap: float, findings: Findings
) -> tuple[Genotypes, Alignment]:
    """The genotypes at the wanted markers, with missing calls for those that they lack."""
    given, sought = genotypes.markers, wanted
    if given.lettered != wanted.lettered and {*given.allele, *wanted.allele} == {NO_LETTERS[0], "B"}:
        if not genotypes.order_trusted:
            raise InputError(
                f"Of {genotypes.source} and the model, one counts the allele B, as Axiom's calls do, and the "
                "other names no alleles. Give --trust-coding if both count B at every marker."
            )
        given, sought = _without_letters(given), _without_letters(wanted)
    check_naming(replace(genotypes, markers=given), sought, "the model")
    alignment = align(given, sought)
    counts = alignment.counts()
    log.info("Markers: %s", alignment.summary())
    labels = wanted.labels()
    if counts["matched"] < max(min_overlap * len(wanted), 1):
        causes = (
            f"{flags.sum():,} {why} ({some(labels[flags], 3)})"
            for why, flags in alignment.reason.items()
            if flags.any()
        )
        remedy = (
            "Fill the genotypes with gpkit impute, whose --reference is the model's genotypes, or fit the "
            "model on the shared markers with --extract"
        )
        if alignment.reason["other alleles"].sum() > (1 - min_overlap) * len(wanted):
            remedy = (
                f"{alignment.clash(given, wanted, 'the model')}. Export the genotypes in the model's "
                "coding, or fit the model on genotypes in theirs"
            )
        if wanted.anonymous() > (1 - min_overlap) * len(wanted):
            remedy = "The model's markers have neither names nor positions. Name them, and fit it again"
        raise InputError(
            f"{genotypes.source} has {counts['matched']:,} of the model's {len(wanted):,} markers "
            f"({counts['matched'] / len(wanted):.1%}), under --min-overlap {min_overlap:g}: "
            f"{'; '.join(causes)}. {remedy}."
        )
    for why, flags in alignment.reason.items():
        findings.removed("marker", labels[flags], why)
    alignment.flag_ambiguous(labels, findings)
    calls = genotypes.calls.realigned(alignment.source, alignment.swapped)
    panels = genotypes.panels
    panels = panels and Panels(panels.of_animal, panels.typed[:, alignment.source] & (alignment.source >= 0))
    genotypes = replace(genotypes, markers=wanted, calls=calls, panels=panels)
    check_panels(genotypes, min_overlap)
    return genotypes, alignment


def check_panels(genotypes: Genotypes, min_overlap: float) -> None:
    """Refuse panels that lack too many markers, since means in their place would shrink the values."""
    typed, markers = genotypes.markers_typed(), len(genotypes.markers)
    if (few := typed < min_overlap * markers).any():
        raise InputError(
            f"{some(genotypes.ids[few], 3)} were typed on as few as {typed.min():,} of the {markers:,} "
            f"markers, under --min-overlap {min_overlap:g}. Fill them with gpkit impute, fit on the shared "
            "markers with --extract, or lower --min-overlap."
        )


def check_naming(genotypes: Genotypes, wanted: Markers, other: str) -> None:
    """Refuse to align markers that only one side gives alleles, or that only their order could match."""
    given = genotypes.markers
    if given.lettered != wanted.lettered:
        lacking, having = (other, genotypes.source) if given.lettered else (genotypes.source, other)
        raise InputError(
            f"{lacking} names no alleles and {having} does, so nothing shows whether they count the same "
            "ones. Use formats with allele letters for both, or the same format without them."
        )
    if not genotypes.order_trusted and _listed_alike(given, wanted) and (anonymous := wanted.anonymous()):
        raise _order_error(
            genotypes.source, f"{anonymous:,} markers with neither a name nor a position", other
        )
    if not given.lettered and set(given.name).isdisjoint(wanted.name):
        raise InputError(
            f"{genotypes.source} has the markers {some(given.name, 2)}, and {other} {some(wanted.name, 2)}. "
            "Files without alleles need the same marker names or, without names, the same number of markers."
        )


def check_coding(
    source: str, calls: Calls, earlier: Floats, other: str, trusted: bool, by_order: bool = False
) -> None:
    """Where no letters vouch for the alignment, require frequencies that resemble the earlier ones.

    Where no names do either, so that markers are matched `by_order`, the frequencies must confirm the order.
    """
    if trusted:
        return
    slope, error = _slope(frequencies_of(calls.tally()), earlier)
    if slope + 2 * error < LEAST_SLOPE:
        raise InputError(
            f"{source} has no allele letters, and its frequencies do not follow those of {other} (slope "
            f"{slope:.2f}): it seems to count other alleles, or to order the markers differently. Export "
            "both in one way. If they are, and the populations differ this much, give --trust-coding."
        )
    if by_order and (slope - 2 * error < LEAST_SLOPE or slope + 3 * error < CONFIRMING_SLOPE):
        raise _order_error(source, "no marker names, and no frequencies that confirm the order", other)
    log.warning(
        "%s has no allele letters. It is taken to count the same alleles of the same markers as %s; "
        "--trust-coding says that it does.",
        source,
        other,
    )


def _slope(frequency: Floats, earlier: Floats) -> tuple[float, float]:
    """The slope of frequencies on earlier ones, and its standard error: infinite if they show nothing."""
    called = ~np.isnan(frequency + earlier)
    frequency, earlier = frequency[called], earlier[called]
    if len(frequency) <= 2 or earlier.std() <= TELLING_SPREAD:
        return 0.0, np.inf
    slope, _ = np.polyfit(earlier, frequency, 1)
    return slope, (frequency - slope * earlier).std() / earlier.std() / np.sqrt(len(frequency) - 2)


def _without_letters(markers: Markers) -> Markers:
    counted, other = (np.full(len(markers), word, object) for word in NO_LETTERS)
    return replace(markers, allele=counted, other_allele=other)


def _order_error(source: str, lack: str, other: str) -> InputError:
    return InputError(
        f"{source} has {lack}, so only their order could match its markers to those of {other}. "
        "Name the markers, or give --trust-coding if the order is the same."
    )


def _listed_alike(given: Markers, wanted: Markers) -> bool:
    keys = ("name", "chromosome", "position")
    return all(np.array_equal(getattr(given, key), getattr(wanted, key)) for key in keys)


def _match(given: Markers, wanted: Markers) -> Integers:
    """Find each wanted marker by name, then by position. A key counts only if it is unique on both sides."""
    if _listed_alike(given, wanted):
        return np.arange(len(wanted))
    source, free = np.full(len(wanted), -1), np.ones(len(given), bool)
    for keys in (_names, _names_with_places, Markers.places, _places_with_alleles):
        open_given, open_wanted = np.flatnonzero(free), np.flatnonzero(source < 0)
        if not len(open_given) or not len(open_wanted):
            break
        place = _unique(keys(given.select(open_given)))
        seeking = _unique(keys(wanted.select(open_wanted)))
        found, index = (
            np.fromiter(map(place.get, seeking, repeat(-1)), np.intp),
            np.fromiter(seeking.values(), np.intp),
        )
        source[open_wanted[index[found >= 0]]] = open_given[found[found >= 0]]
        free[source[source >= 0]] = False
    return source


def _names(markers: Markers) -> Sequence[Hashable]:
    return np.where(markers.name == NO_NAME, np.array(None), markers.name).tolist()


def _names_with_places(markers: Markers) -> Sequence[Hashable]:
    return [place and (name, place) for name, place in zip(markers.name, markers.places(), strict=True)]


def _places_with_alleles(markers: Markers) -> Sequence[Hashable]:
    rows = zip(markers.places(), markers.allele, markers.other_allele, strict=True)
    return [place and (place, frozenset(alleles)) for place, *alleles in rows]


def _unique(keys: Sequence[Hashable]) -> dict[Hashable, int]:
    place = dict(zip(keys, count()))
    twice = [key for key, times in Counter(keys).items() if times > 1] if len(place) < len(keys) else []
    for key in (None, *twice):
        place.pop(key, None)
    return place


def _orientation(counted: str, other: str, first: str, second: str) -> tuple[bool, bool, bool, bool]:
    """Four flags on the given alleles against the wanted: they agree, swapped, complemented, ambiguous."""
    ambiguous = COMPLEMENT.get(counted) == other
    for complemented in (False, True):
        given = [COMPLEMENT.get(a, a) if complemented else a for a in (first, second)]
        for swapped, wanted in enumerate([(counted, other), (other, counted)]):
            known = [a == b for a, b in zip(given, wanted, strict=True) if UNKNOWN_ALLELE not in (a, b)]
            if known and all(known):
                return True, bool(swapped), complemented, ambiguous
        if not {counted, other} <= COMPLEMENT.keys():
            break
    # Each side names one base, as in a .raw. Unless strands explain it, they are the marker's two alleles.
    ours, theirs = {counted, other} - {UNKNOWN_ALLELE}, {first, second} - {UNKNOWN_ALLELE}
    bases = ours | theirs
    if len(ours) == len(theirs) == 1 and bases <= COMPLEMENT.keys() and COMPLEMENT[min(bases)] not in bases:
        return True, (counted == UNKNOWN_ALLELE) == (first == UNKNOWN_ALLELE), False, False
    return False, False, False, False
