"""The user's choice of animals and markers, and what to do with those that occur twice."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gpkit.data.findings import Findings, for_any_species
from gpkit.data.genotypes import NO_NAME, Genotypes, Markers, plain_chromosomes
from gpkit.data.ids import IdRegister
from gpkit.data.labels import among, levels_of, repeated, texts
from gpkit.data.spellings import near_pairs
from gpkit.numerics.arrays import Flags, Texts
from gpkit.numerics.packed import MISSING
from gpkit.runtime.errors import InputError, some
from gpkit.runtime.progress import log

LIST_HEADERS = ("iid", "id", "marker", "snp", "animal")
GENOTYPES = "the genotypes"


@dataclass(frozen=True)
class NameList:
    """The lines of a --keep, --remove, --extract or --exclude file, split into cells."""

    source: str
    rows: list[list[str]]

    def marks(
        self, names: Texts, where: str, families: Texts | None = None, register: IdRegister | None = None
    ) -> Flags:
        """Which of the names are listed. A list of animals is reconciled through the `register`."""
        column, cells = self._column(set(names.tolist()), _members(names, families), register is not None)
        cells = register.look_up(self.source, cells) if register else cells
        listed = among(names, cells)
        if column == 1 and families is not None:  # the FID tells apart two animals with one IID
            pairs = zip((row[0] for row in self.rows[len(self.rows) - len(cells) :]), cells, strict=True)
            exact = among(zip(families, names, strict=True), pairs)
            listed &= exact | ~among(names, names[exact])
        wanted = texts(dict.fromkeys(cells))
        if len(absent := wanted[~among(wanted, names[listed])]):
            log.warning(
                "%d of the %d names in %s are not in %s: %s.",
                *(len(absent), len(wanted), self.source, where, some(absent, 3)),
            )
        return listed

    def animals(self, ids: Texts, register: IdRegister) -> Texts:
        """The listed animals, once each and as the run spells them. `ids` help to find their column."""
        cells = self._column(set(ids.tolist()), set(), of_animals=True)[1]
        return texts(dict.fromkeys(register.look_up(self.source, cells)))

    def _column(self, names: set[str], members: set[tuple[str, str]], of_animals: bool) -> tuple[int, Texts]:
        """The names' column and its cells: under a header, alone, after PLINK's FID, or all on one line."""
        if not self.rows:
            return 0, texts([])

        def holds_names(cells: list[str]) -> bool:
            return not names.isdisjoint(cells) or (of_animals and bool(near_pairs(cells, list(names))))

        rows = self.rows
        if any(len(row) > 1 and " ".join(row) in names for row in rows):  # ear tags such as UK 0123 456
            rows = [[" ".join(row)] for row in rows]
        header = [cell.casefold().removeprefix("#") for cell in rows[0]]
        column = next((header.index(name) for name in LIST_HEADERS if name in header), None)
        if column is not None and rows[0][column] not in names:
            rows = rows[1:]
        elif max(map(len, rows)) == 1:
            column = 0
        elif any(tuple(row[:2]) in members for row in rows):
            column = 1
        elif len(rows) == 1 and ((len(header) > 2 and holds_names(rows[0][2:])) or holds_names(rows[0][:1])):
            rows, column = [[cell] for cell in rows[0]], 0
        elif all(row[0] == row[1] for row in rows if len(row) > 1):
            column = 1
        else:
            holding = sorted({place for row in rows for place, cell in enumerate(row) if cell in names})
            if len(holding) > 1:
                raise InputError(
                    f"{self.source} has known names in its columns {holding[0] + 1} and {holding[1] + 1}. "
                    "List one name on each line, or add a header that calls the right column "
                    f"{'id' if of_animals else 'marker'}."
                )
            second = [row[1] for row in rows if len(row) > 1]
            column = int(holding == [1] if holding else holds_names(second))
        return column, texts([row[min(column, len(row) - 1)] for row in rows])


def _members(names: Texts, families: Texts | None) -> set[tuple[str, str]]:
    return set() if families is None else set(zip(families, names, strict=True))


@dataclass(frozen=True)
class Selection:
    keep: NameList | None = None
    remove: NameList | None = None
    extract: NameList | None = None
    exclude: NameList | None = None
    chromosomes: Sequence[str] = ()
    keep_best_duplicate: bool = False

    def animals(self, ids: Texts, families: Texts, findings: Findings) -> Flags:
        """Which of the genotyped animals are selected."""
        return _passing("animal", ids, self._animal_rules(ids, families, GENOTYPES, findings), findings)

    def further_animals(self, ids: Texts, genotyped: int, findings: Findings) -> Flags:
        """Which of the animals are selected. The first `genotyped` of `ids` have passed already."""
        removed = findings.reasons_for_removal("animal")
        everyone = np.concatenate([ids, texts(removed.keys() - set(ids))])
        kept = np.ones(len(ids), bool)
        for reason, fails in self._animal_rules(everyone, None, "any file", findings).items():
            lost = np.flatnonzero(kept & fails[: len(ids)])
            lost = lost[lost >= genotyped]
            findings.removed(
                "animal", [animal for animal in ids[lost] if removed.get(animal) != reason], reason
            )
            kept[lost] = False
            _refuse_none_left("animal", ids, kept, reason)
        return kept

    def _animal_rules(
        self, ids: Texts, families: Texts | None, where: str, findings: Findings
    ) -> dict[str, Flags]:
        rules = {}
        if self.keep:
            rules["not in --keep"] = ~self.keep.marks(ids, where, families, findings.ids)
        if self.remove:
            rules["in --remove"] = self.remove.marks(ids, where, families, findings.ids)
        return rules

    def markers(self, markers: Markers, findings: Findings) -> Flags:
        labels, rules = markers.labels(), {}
        if self.extract:
            rules["not in --extract"] = ~self.extract.marks(labels, GENOTYPES)
        if self.exclude:
            rules["in --exclude"] = self.exclude.marks(labels, GENOTYPES)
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
        _refuse_none_left(kind, labels, kept, reason)
    return kept


def _refuse_none_left(kind: str, labels: Texts, kept: Flags, reason: str) -> None:
    if not kept.any():
        noun = for_any_species(kind)
        raise InputError(f"No {noun} is left after removing those {reason}. They are {some(labels, 3)}.")


def _on_chromosomes(markers: Markers, wanted: Sequence[str]) -> Flags:
    chromosomes = plain_chromosomes(markers.chromosome)
    present, chosen = set(chromosomes), set()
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
    return among(chromosomes, chosen)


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
    first, second = genotypes.calls.select_animals(pair).hard_calls().unpack().T
    called = (first != MISSING) & (second != MISSING)
    agreement = (first == second)[called].sum() / max(called.sum(), 1)
    return (
        f"{genotypes.source} has IDs that occur more than once: {some(dict.fromkeys(ids))}. The samples of "
        f"{ids[0]} (families {' and '.join(genotypes.families[pair])}) have a concordance of "
        f"{agreement:.1%}. If they are one individual, --duplicate-ids keep-best keeps the sample with the "
        "most calls; if not, give them different IDs."
    )


def _markers_once(genotypes: Genotypes, findings: Findings) -> Genotypes:
    """Keep each marker once. A marker is known by its name and place, or else by its place and alleles."""
    markers = genotypes.markers
    if not repeated(markers.name).any():
        return genotypes
    keys: list[object] = []
    for index, (name, place) in enumerate(zip(markers.name, markers.places(), strict=True)):
        alleles = frozenset((markers.allele[index], markers.other_allele[index]))
        if name != NO_NAME:
            keys.append((name, place))
        else:
            keys.append((place, alleles) if place else index)
    best = _first_of_each(keys, np.argsort(genotypes.calls.tally()[:, MISSING], kind="stable"))
    findings.removed("marker", markers.labels()[~best], "second copy of a marker")
    return genotypes.select_markers(np.flatnonzero(best))


def _first_of_each(keys: list[object], order: np.ndarray) -> Flags:
    first = {keys[index]: index for index in order[::-1]}
    return np.isin(np.arange(len(keys)), list(first.values()))
