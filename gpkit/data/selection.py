"""The user's choice of animals and markers, and what to do with those that occur twice."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gpkit.data.findings import Findings
from gpkit.data.genotypes import NO_NAME, Genotypes, Markers, plain_chromosomes
from gpkit.data.labels import among, levels_of, repeated, texts
from gpkit.numerics.arrays import Flags, Texts
from gpkit.numerics.packed import MISSING
from gpkit.runtime.errors import InputError, some
from gpkit.runtime.progress import log

LIST_HEADERS = ("iid", "id", "marker", "snp")


@dataclass(frozen=True)
class NameList:
    """The lines of a --keep, --remove, --extract or --exclude file, split into cells."""

    source: str
    rows: list[list[str]]

    def marks(self, names: Texts, families: Texts | None = None) -> Flags:
        """Which of the names are listed."""
        column, wanted = self.wanted(names, families)
        listed = among(names, wanted)
        if column == 1 and families is not None:
            exact = among(zip(families, names, strict=True), (tuple(row[:2]) for row in self.rows))
            listed &= exact | ~among(names, names[exact])
        if len(absent := wanted[~among(wanted, names)]):
            log.warning(
                "%d of the %d names in %s are not in the genotypes: %s.",
                len(absent),
                len(wanted),
                self.source,
                some(absent, 3),
            )
        return listed

    def wanted(self, names: Texts, families: Texts | None = None) -> tuple[int, Texts]:
        """A column and its names: under a header, alone on a line, after PLINK's FID, or on one line."""
        if not self.rows:
            return 0, texts([])
        header, rows = [cell.casefold().removeprefix("#") for cell in self.rows[0]], self.rows
        column = next((header.index(own) for own in LIST_HEADERS if own in header), None)
        if column is not None and self.rows[0][column] not in names:
            rows = rows[1:]
        elif (
            len(rows) == 1
            and len(header) > 1
            and rows[0][0] in names
            and not _has_family(rows[0], names, families)
        ):
            rows, column = [[cell] for cell in rows[0]], 0
        else:
            first, second = ({row[place] for row in rows if len(row) > place} for place in (0, 1))
            after_family = any(_has_family(row, names, families) for row in rows[:20])
            column = int(after_family or (not among(first, names).any() and among(second, names).any()))
        return column, texts(dict.fromkeys(row[min(column, len(row) - 1)] for row in rows))


def _has_family(row: list[str], names: Texts, families: Texts | None) -> bool:
    return families is not None and len(row) > 1 and bool(((families == row[0]) & (names == row[1])).any())


@dataclass(frozen=True)
class Selection:
    keep: NameList | None = None
    remove: NameList | None = None
    extract: NameList | None = None
    exclude: NameList | None = None
    chromosomes: Sequence[str] = ()
    keep_best_duplicate: bool = False

    def animals(self, ids: Texts, families: Texts, findings: Findings) -> Flags:
        rules = {}
        if self.keep:
            rules["not in --keep"] = ~self.keep.marks(ids, families)
        if self.remove:
            rules["in --remove"] = self.remove.marks(ids, families)
        return _passing("animal", ids, rules, findings)

    def markers(self, markers: Markers, findings: Findings) -> Flags:
        labels, rules = markers.labels(), {}
        if self.extract:
            rules["not in --extract"] = ~self.extract.marks(labels)
        if self.exclude:
            rules["in --exclude"] = self.exclude.marks(labels)
        if self.chromosomes:
            rules["not on --chromosomes"] = ~_on_chromosomes(markers, self.chromosomes)
        return _passing("marker", labels, rules, findings)

    def apply(self, genotypes: Genotypes, findings: Findings) -> Genotypes:
        if self.extract or self.exclude or self.chromosomes:
            genotypes = genotypes.select_markers(np.flatnonzero(self.markers(genotypes.markers, findings)))
        genotypes = genotypes.select_animals(
            np.flatnonzero(self.animals(genotypes.ids, genotypes.families, findings))
        )
        return _markers_once(_animals_once(genotypes, self.keep_best_duplicate, findings), findings)


def _passing(kind: str, labels: Texts, rules: dict[str, Flags], findings: Findings) -> Flags:
    kept = np.ones(len(labels), bool)
    for reason, fails in rules.items():
        findings.removed(kind, labels[kept & fails], reason)
        kept &= ~fails
        if not kept.any():
            raise InputError(
                f"No {kind} is left after removing those {reason}. The genotypes have {some(labels, 3)}."
            )
    return kept


def _on_chromosomes(markers: Markers, wanted: Sequence[str]) -> Flags:
    own = plain_chromosomes(markers.chromosome)
    present, chosen = set(own), set()
    for item in plain_chromosomes(texts(wanted)):
        first, _, last = item.partition("-")
        found = {item} & present
        if not found and first.isdecimal() and last.isdecimal():
            found = {name for name in present if name.isdecimal() and int(first) <= int(name) <= int(last)}
        if not found:
            raise InputError(
                f"--chromosomes: no marker is on '{item}'. The chromosomes are "
                f"{some(levels_of(markers.chromosome)[0], 40)}."
            )
        chosen |= found
    return among(own, chosen)


def _animals_once(genotypes: Genotypes, keep_best: bool, findings: Findings) -> Genotypes:
    twice = np.flatnonzero(repeated(genotypes.ids))
    if not len(twice):
        return genotypes
    if not keep_best:
        raise InputError(_duplicate_message(genotypes, genotypes.ids[twice]))
    best = _first_of_each(
        list(genotypes.ids), np.argsort(genotypes.calls.missing_per_animal(), kind="stable")
    )
    findings.removed("animal", genotypes.ids[~best], "second sample of an ID")
    return genotypes.select_animals(np.flatnonzero(best))


def _duplicate_message(genotypes: Genotypes, ids: Texts) -> str:
    pair = np.flatnonzero(genotypes.ids == ids[0])[:2]
    first, second = genotypes.calls.select_animals(pair).unpack().T
    called = (first != MISSING) & (second != MISSING)
    agreement = (np.rint(first) == np.rint(second))[called].sum() / max(called.sum(), 1)
    return (
        f"{genotypes.source} has IDs that occur more than once: {some(dict.fromkeys(ids))}. The samples of "
        f"{ids[0]} (families {' and '.join(genotypes.families[pair])}) have a concordance of "
        f"{agreement:.1%}. If they are one animal, --duplicate-ids keep-best keeps the sample with the "
        "most calls; if not, give them different IDs."
    )


def _markers_once(genotypes: Genotypes, findings: Findings) -> Genotypes:
    """One name at one place is one marker. Nameless markers are the same if place and alleles are."""
    markers = genotypes.markers
    if not repeated(markers.name).any():
        return genotypes
    keys: list[object] = []
    for index, (name, place) in enumerate(zip(markers.name, markers.places(), strict=True)):
        alleles = frozenset((markers.allele[index], markers.other_allele[index]))
        keys.append((name, place) if name != NO_NAME else (place, alleles) if place else index)
    best = _first_of_each(keys, np.argsort(genotypes.calls.tally()[:, MISSING], kind="stable"))
    findings.removed("marker", markers.labels()[~best], "second copy of a marker")
    return genotypes.select_markers(np.flatnonzero(best))


def _first_of_each(keys: list[object], order: np.ndarray) -> Flags:
    first = {keys[index]: index for index in order[::-1]}
    return np.isin(np.arange(len(keys)), list(first.values()))
