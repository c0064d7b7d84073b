"""The rules of a mating list, which keep carriers apart, keep to farms, or cross two lines."""

from dataclasses import dataclass, replace

import numpy as np

from gpkit.data.genotypes import UNKNOWN_ALLELE, Genotypes
from gpkit.data.labels import among, levels_of, positions, texts
from gpkit.data.records import Attributes
from gpkit.data.table import plain_label
from gpkit.numerics.arrays import Flags, Floats, Integers, Texts
from gpkit.numerics.packed import MISSING
from gpkit.runtime.errors import InputError, did_you_mean, some
from gpkit.runtime.progress import log, muted
from gpkit.selection.compatibility import ANYWHERE, Compatibility
from gpkit.selection.ranking import FEMALE, MALE
from gpkit.workflows.options.decisions import SelectOptions
from gpkit.workflows.reading.genotype_inputs import read_genotypes
from gpkit.workflows.reading.imputed import imputation_accuracy
from gpkit.workflows.run import Run
from gpkit.workflows.selecting.candidates import SelectionData
from gpkit.workflows.settings import flag

RULES = ("carriers", "defect_alleles", "mate_within")
LINES = ("sire_line", "dam_line")
EVERYWHERE = "any"
STATUS = (
    dict.fromkeys(("carrier", "affected", "yes", "y", "true", "1", "2"), 1.0)
    | dict.fromkeys(("free", "clear", "normal", "non-carrier", "noncarrier", "no", "n", "false", "0"), 0.0)
    | dict.fromkeys(("", "unknown", "untested"), np.nan)
)


@dataclass(frozen=True)
class MatingRules:
    flags: str  # the rules' flags, for messages
    ids: Texts
    places: dict[str, Texts]  # each column of --mate-within
    status: dict[str, Floats]  # for each defect, 1 for a carrier, 0 for a free candidate, or NaN
    unknown_carry: bool

    @classmethod
    def read(cls, data: SelectionData, options: SelectOptions, run: Run) -> "MatingRules | None":
        if not (flags := [flag(name) for name in RULES if getattr(options, name)]):
            return None
        ids, attributes = data.candidates.ids, data.attributes
        status = {column: _recorded_status(attributes, column, ids) for column in options.carriers}
        if options.defect_alleles:
            if not (options.geno or options.bfile):
                raise InputError("--defect-alleles needs the candidates' genotypes. Give them with --geno.")
            # A defect's marker counts even if the relationships leave it out.
            everything = replace(options, keep=None, remove=None, extract=None, exclude=None, chromosomes=())
            with muted():
                genotypes = read_genotypes(everything, run)
            status |= {named: _genotyped_status(genotypes, named, ids) for named in options.defect_alleles}
            if count := np.isfinite(imputation_accuracy(options, ids)).sum():
                log.warning(
                    "%s candidates are imputed, which can miss a carrier. Check that their chip has the "
                    "markers of --defect-alleles, or give test results with --carriers.",
                    f"{count:,}",
                )
        for defect, carries in status.items():
            unknown = np.isnan(carries)
            log.info(
                "%s: %s of %s candidates are carriers", defect, f"{np.nansum(carries):,.0f}", f"{len(ids):,}"
            )
            reason = f"no status of {defect}, so taken as {options.unknown_status}"
            run.findings.flagged("animal", ids[unknown], reason)
        places = {column: attributes.labels(column, ids) for column in options.mate_within}
        return cls(" and ".join(flags), ids, places, status, options.unknown_status == "carrier")

    def notes(self, ids: Texts) -> Texts:
        """For each candidate, why the rules cannot place it, or ''."""
        notes = texts([""] * len(ids))
        for column, labels in self.select(ids).places.items():
            notes[labels == ""] = f"no {column} for --mate-within"
        return notes

    def select(self, ids: Texts) -> "MatingRules":
        rows = positions(ids, self.ids)
        places = {column: labels[rows] for column, labels in self.places.items()}
        return replace(self, ids=ids, places=places, status={d: s[rows] for d, s in self.status.items()})

    def compatibility(self, sex: Integers) -> Compatibility:
        places = [
            np.where(_anywhere(labels), ANYWHERE, levels_of(labels)[1]) for labels in self.places.values()
        ]
        carries = [np.nan_to_num(status, nan=self.unknown_carry) for status in self.status.values()]
        return Compatibility.of(
            sex,
            np.array(places, int).reshape(-1, len(sex)).T,
            np.array(carries, bool).reshape(-1, len(sex)).T,
        )

    def remedy(self) -> str:
        """The advice to give if the rules leave too few matings."""
        remedy = "Plan fewer, raise a limit, or add candidates"
        if self.places:
            remedy += f". Write {EVERYWHERE} as the {next(iter(self.places))} of a sire that serves all"
        if self.unknown_carry and (unknown := np.isnan(list(self.status.values())).any(axis=0).sum()):
            remedy += (
                f". {unknown:,} without a status count as carriers, unless you give --unknown-status free"
            )
        return remedy

    def columns(self, sire: Integers, dam: Integers) -> dict[str, Texts]:
        """Each pair's farm, and the defects that either parent is known to carry."""
        columns = {
            column: np.where(_anywhere(labels[dam]), labels[sire], labels[dam])
            for column, labels in self.places.items()
        }
        for role, rows in (("sire", sire), ("dam", dam)) if self.status else ():
            carried = ([defect for defect, status in self.status.items() if status[row] == 1] for row in rows)
            columns[f"{role}_carries"] = texts(map(", ".join, carried))
        return columns


def _anywhere(labels: Texts) -> Flags:
    return among(map(str.casefold, labels), [EVERYWHERE])


def _recorded_status(attributes: Attributes, column: str, ids: Texts) -> Floats:
    for table in (animals.table for animals in attributes.holding(column)):
        numbers = set()
        for cell, label in dict(zip(table.text(column), table.labels(column), strict=True)).items():
            if label.casefold() not in STATUS:
                raise table.error(column, cell, "is not a carrier status. Write carrier or free")
            numbers.add(label)
        if numbers - {""} == {"1", "2"}:
            raise InputError(
                f"{table.source}, column {column}: 1 and 2 do not show which is a carrier. "
                "Write carrier or free."
            )
    return np.array([STATUS[label.casefold()] for label in attributes.labels(column, ids)])


def _genotyped_status(genotypes: Genotypes, named: str, ids: Texts) -> Floats:
    """Each individual's carrier status from its genotype. `named` is MARKER=ALLELE."""
    name, _, allele = (part.strip() for part in named.rpartition("="))
    if not (name and allele):
        raise InputError(
            f"--defect-alleles needs a marker and its harmful allele, as in snp12=A, not '{named}'."
        )
    labels = genotypes.markers.labels()
    if len(found := np.flatnonzero(labels == name)) != 1:
        raise InputError(
            f"--defect-alleles: {genotypes.source} has {len(found) or 'no'} markers named {name}."
            f"{'' if len(found) else did_you_mean(name, labels.tolist())}"
        )
    alleles = [genotypes.markers.allele[found[0]], genotypes.markers.other_allele[found[0]]]
    letters = [letter.casefold() for letter in alleles]
    harmful = allele.casefold() if allele.casefold() in letters else UNKNOWN_ALLELE  # one that nobody has
    if harmful not in letters:
        raise InputError(f"--defect-alleles: {name} has the alleles {' and '.join(alleles)}, not {allele}.")
    counts = genotypes.calls.select_markers(found).hard_calls().unpack()[0]
    carries = counts > 0 if harmful == letters[0] else counts < 2
    return np.append(np.where(counts == MISSING, np.nan, carries), np.nan)[positions(ids, genotypes.ids)]


def crossed(data: SelectionData, options: SelectOptions) -> SelectionData:
    """The males of --sire-line and the females of --dam-line, as the candidates of one population."""
    candidates, names = data.candidates, []
    if not data.population_column:
        raise InputError("--sire-line and --dam-line need the lines. Name their column with --population.")
    lines = {line.casefold(): line for line in levels_of(candidates.population)[0]}
    chosen = np.zeros(len(candidates.ids), bool)
    for name, other_sex in zip(LINES, (FEMALE, MALE), strict=True):
        if not (line := lines.get(plain_label(given := getattr(options, name)).casefold())):
            raise InputError(
                f"{flag(name)}: no candidate is of {given}. Their lines are {some(lines.values())}."
            )
        chosen |= (candidates.population == line) & (candidates.sex != other_sex)
        names.append(line)
    if names[0] == names[1]:
        raise InputError(f"--sire-line and --dam-line are both {names[0]}. Drop them to mate within lines.")
    candidates = replace(candidates.select(chosen), population=texts([" x ".join(names)] * chosen.sum()))
    order = np.lexsort((candidates.sex != MALE, candidates.note != ""))
    return replace(data, candidates=candidates.select(order))
