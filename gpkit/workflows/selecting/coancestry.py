"""The relationships among the candidates of select: genomic (G), by pedigree (A) or single-step (H)."""

from dataclasses import dataclass, replace

import numpy as np

from gpkit.data.labels import among, positions, texts
from gpkit.numerics import dense
from gpkit.numerics.arrays import Floats, Texts
from gpkit.relationships.relations import Relations
from gpkit.runtime.budget import require_memory
from gpkit.runtime.errors import InputError, some
from gpkit.workflows.options.decisions import SelectOptions
from gpkit.workflows.reading.cohort import genomic_cohort
from gpkit.workflows.reading.genotype_inputs import read_genotypes
from gpkit.workflows.reading.matching import refuse_unlinked_genotypes
from gpkit.workflows.reading.pedigree_inputs import confirmed
from gpkit.workflows.reading.ploidy import inheritance_of
from gpkit.workflows.run import Run
from gpkit.workflows.selecting.candidates import SelectionData

LACKING = {
    "genomic": "no usable genotype",
    "pedigree": "not in the pedigree",
    "single-step": "neither genotyped nor in the pedigree",
}


@dataclass(frozen=True)
class Coancestry:
    name: str
    relations: Relations

    @classmethod
    def read(cls, data: SelectionData, options: SelectOptions, run: Run) -> "Coancestry":
        has_genotypes = bool(options.geno or options.bfile)
        usual = "genomic"
        if data.pedigree:
            usual = "single-step" if has_genotypes else "pedigree"
        name = options.relationship or usual
        if not has_genotypes and not data.pedigree:
            raise InputError("Contributions and matings need relationships. Give --geno, --pedigree or both.")
        if name != "genomic" and not data.pedigree:
            raise InputError(f"--relationship {name} needs the parents. Give them with --pedigree.")
        ids, genomic = texts([]), None
        if name != "pedigree":
            # The lists choose candidates, and must not move the base.
            everybody = replace(options, keep=None, remove=None, population=data.population_column)
            cohort = genomic_cohort(read_genotypes(everybody, run), everybody, run, data.attributes)
            ids, genomic = cohort.ids, cohort.relationship
            if genomic and genomic.name != "vanraden":
                raise InputError(f"{options.base} is of the kind {genomic.name}. select needs vanraden.")
        wanted, pedigree = data.candidates.ids, data.pedigree
        if pedigree and name == "single-step":
            refuse_unlinked_genotypes(ids, pedigree, wanted)
            pedigree = confirmed(pedigree, ids, genomic, options, run)
        if data.pedigree and name != "genomic":
            ids = np.concatenate([ids, wanted[among(wanted, data.pedigree.ids) & ~among(wanted, ids)]])
            _flag_unknown_parents(data, ids[: len(genomic or ())], run)
        if not among(wanted, ids).any():
            raise InputError(f"No candidate is genotyped. They are {some(wanted, 3)}, not {some(ids, 3)}.")
        group = np.zeros(len(ids), np.intp)
        inheritance, weight = inheritance_of(options, genomic, run), options.pedigree_weight
        return cls(
            name, Relations(ids, group, genomic, pedigree, inheritance=inheritance, pedigree_weight=weight)
        )

    def notes(self, ids: Texts) -> Texts:
        """For each animal, why it has no relationships, or ''. As unrelated, it would be the best mate."""
        return np.where(among(ids, self.relations.ids), "", LACKING[self.name]).astype(object)

    def among(self, ids: Texts) -> Floats:
        """The relationship matrix K among candidates of one population."""
        require_memory(20 * len(ids) ** 2, f"Relating {len(ids):,} candidates")
        relations, places = self.relations, positions(ids, self.relations.ids)
        if self.name == "pedigree":
            return relations.by_descent.select(places).matrix()
        if self.name == "single-step":
            return self._single_step(places)
        genomic = relations.genotypes("select").select(places)
        # A line can lose only its own heterozygosity, which is less than that of all lines together.
        ploidy = genomic.base.ploidy
        frequency = genomic.base.centre[genomic.coded.group[0]] / ploidy
        matrix = genomic.matrix()
        matrix *= genomic.base.divisor / (np.sum(ploidy * frequency * (1 - frequency)) or 1)
        return matrix

    def _single_step(self, places: np.ndarray) -> Floats:
        """H among these animals. Between genotyped ones it is Gw, so only the other columns are computed."""
        h, others = self.relations.single_step, np.flatnonzero(places >= self.relations.genotyped)
        assert h.genotyped
        inside = np.minimum(places, self.relations.genotyped - 1)
        matrix = dense.submatrix(h.genotyped.matrices.blend, inside, inside)
        matrix[:, others] = columns = h.select(places).cross(h.select(places[others]))
        matrix[others] = columns.T
        return matrix


def _flag_unknown_parents(data: SelectionData, genotyped: Texts, run: Run) -> None:
    assert data.pedigree
    ids = data.candidates.ids
    lacking = (data.pedigree.parents_of(ids) == "").any(axis=1) & among(ids, data.pedigree.ids)
    reason = "a parent is unknown, so it looks less related than it may be"
    run.findings.flagged("animal", ids[lacking & ~among(ids, genotyped)], reason)
