"""What fit hands on beside its usual tables: the files of --write, and single-step's marker effects."""

from dataclasses import dataclass, field, replace

import numpy as np

from gpkit.data.labels import positions, texts
from gpkit.evaluation.evaluation import Evaluation
from gpkit.evaluation.record_information import ceiling_of
from gpkit.formats.model_file import StoredModel, write_model
from gpkit.model.spec import ModelSpec
from gpkit.numerics.arrays import Floats
from gpkit.prediction.marker_model import MarkerModel
from gpkit.prediction.predictor import Values
from gpkit.prediction.targets import Target
from gpkit.relationships.genomic import Genomic
from gpkit.relationships.metafounders import gene_shares
from gpkit.reports.columns import stacked
from gpkit.reports.routine import Table, pev_table, proof_tables, record_tables
from gpkit.reports.tables import Roster
from gpkit.runtime.errors import InputError, some
from gpkit.runtime.progress import log
from gpkit.validation.scores import correlation
from gpkit.workflows.fitting.study import Study
from gpkit.workflows.options.routine import (
    LAB_MODEL,
    PEV,
    PROOFS,
    RESIDUALS,
    SUFFIXES,
    WIDE,
    RoutineFitOptions,
)
from gpkit.workflows.run import Run

FEWEST_IN_A_MEAN = 10  # the mean genotype of fewer individuals would tell too much of each
NO_MARKER_SUMS = "needs values that are sums of marker effects, as those of gblup and ssgblup from --geno are"
NOT_DEREGRESSED = (
    "This model's deregressed values are NA, since they would be shrunk too much. Take yield_deviation, or "
    "fit --model pblup to one measured trait at a time, without a curve or second effects."
)


def with_requests(spec: ModelSpec, study: Study, options: RoutineFitOptions) -> ModelSpec:
    """The model, set to give what --write needs. What it cannot give is refused before the fit."""
    if "unexplained" in options.given and PROOFS not in options.write:
        raise InputError("--unexplained goes with --write proofs.")
    for name in options.write:
        if obstacle := _obstacle(name, spec, study):
            raise InputError(f"--write {name} {obstacle}. Leave it out.")
    return replace(
        spec,
        with_record_effects=not {RESIDUALS, PROOFS}.isdisjoint(options.write),
        with_pairs=PEV in options.write,
    )


def _obstacle(name: str, spec: ModelSpec, study: Study) -> str:
    if name in (PROOFS, PEV, LAB_MODEL, WIDE) and not any(term.counts_in == "gebv" for term in spec.random):
        return "needs breeding values, and this model has none"
    if name in (PROOFS, PEV, LAB_MODEL) and spec.parents:
        return "does not go with --parents"
    if name == RESIDUALS and all(trait.categories for trait in study.traits):
        return "needs a measured trait, since the liability behind a category is not observed"
    if name == PROOFS and not spec.additive:
        return "needs values that offspring inherit, which a non-linear kernel's are not"
    if name == PROOFS and not spec.on_ids:
        return "needs a model of the recorded individuals' own values"
    if name == PEV and spec.markers(spec.traits):
        return "does not go with marker(), whose errors are not known jointly with the others"
    if name != LAB_MODEL:
        return ""
    kinds = [kind for term in spec.random if term.counts_in == "gebv" for kind in term.kinds]
    genotypes = study.cohort.relationship and study.cohort.relationship.features
    if not (genotypes and kinds and all(kind.on_markers and kind.additive for kind in kinds)):
        return NO_MARKER_SUMS
    sizes = np.bincount(genotypes.populations(), minlength=len(genotypes.base.fill))
    if len(small := np.flatnonzero((sizes > 0) & (sizes < FEWEST_IN_A_MEAN))):
        names = some(np.append(genotypes.base.populations, "this run")[small])
        return (
            f"would give genotypes away: it holds each population's mean genotype, and {names} has under "
            f"{FEWEST_IN_A_MEAN} genotyped individuals"
        )
    return ""


@dataclass
class Routine:
    """The results that the files of --write need, collected from each evaluation."""

    options: RoutineFitOptions
    study: Study
    residuals: list[Table] = field(default_factory=list)
    proofs: list[Table] = field(default_factory=list)
    constants: dict[Target, Floats] = field(default_factory=dict)  # added to single-step's marker sums
    agreement: dict[Target, float] = field(default_factory=dict)
    is_plain: bool = True  # whether each proof rests on one trait's records and the pedigree alone

    def add_records(self, evaluation: Evaluation) -> None:
        if RESIDUALS in self.options.write:
            self.residuals += [table for _, table in record_tables(evaluation)]

    def add_values(self, evaluation: Evaluation, values: Values) -> None:
        if PROOFS in self.options.write:
            pedigree, of_groups = self.study.relations.pedigree, self._group_values(evaluation, values)
            self.proofs += proof_tables(evaluation, values, pedigree, of_groups, self.options.unexplained)
            self.is_plain &= all(ceiling_of(solution, evaluation) for solution in evaluation.solutions)

    def _group_values(self, evaluation: Evaluation, values: Values) -> dict[Target, Floats]:
        """Q g: the value of each individual's genes from the unknown-parent groups or metafounders."""
        relations, ids = self.study.relations, evaluation.columns.ids
        if relations.metafounders:
            metafounders, pedigree = relations.metafounders
            shares = gene_shares(pedigree, metafounders.places_in(pedigree))[positions(ids, pedigree.ids)]
            of_groups = values.gebv[:, positions(metafounders.ids, ids)]
            return dict(zip(evaluation.targets, of_groups @ shares.T, strict=True))
        if not evaluation.group_effects:
            return {}
        shares = np.array(list(relations.by_descent.group_shares().values()))
        return {target: effects @ shares for target, effects in evaluation.group_effects.items()}

    def single_step_effects(self, evaluation: Evaluation, values: Values) -> dict[Target, Floats]:
        if not (evaluation.spec.on_pedigree and evaluation.spec.on_markers):
            return {}
        from gpkit.evaluation.single_step_markers import single_step_markers  # this loads numba

        if not (
            found := single_step_markers(evaluation, values, self.study.relations.genotypes("Single-step"))
        ):
            return {}
        model, compared = found
        self.constants |= model.constants
        self.agreement |= {target: correlation(*pair) for target, pair in compared.items()}
        return dict(model.effects)

    def write_tables(self, targets: list[Target], values: Values, run: Run) -> None:
        cohort = self.study.cohort
        count = len(cohort.ids)
        roster = Roster(cohort.listed, cohort.ids, cohort.membership)
        if self.residuals:
            run.write(RESIDUALS, stacked(self.residuals))
        if self.proofs:
            if not self.is_plain:
                log.warning(NOT_DEREGRESSED)
            run.write(PROOFS, stacked([_listed(table, roster) for table in self.proofs]))
        if PEV in self.options.write:
            of_cohort = Values(
                *(table[:, :count] for table in (values.gebv, values.reliability, values.variance))
            )
            run.write(PEV, pev_table(roster, targets, of_cohort))
        if self.agreement:
            figures = {target.name_in_index: r for target, r in self.agreement.items()}
            run.summary["marker_correlation"] = figures
            log.info(
                "Among the youngest genotyped individuals, the markers' sums and the values correlate by %s.",
                some(f"{r:.3f}" for r in figures.values()),
            )
        if LAB_MODEL in self.options.write and SUFFIXES[LAB_MODEL] not in run.outputs.suffixes:
            raise InputError(f"--write {LAB_MODEL} {NO_MARKER_SUMS}. Leave it out.")

    def score_constants(self, effects: dict[Target, Floats], genotypes: Genomic) -> dict[Target, Floats]:
        """The constant that each population adds to the plain sum of allele counts times marker effects."""
        return {
            target: genotypes.score_constants(column) + self.constants.get(target, 0)
            for target, column in effects.items()
        }

    def write_lab_model(self, stored: StoredModel, effects: dict[Target, Floats], run: Run) -> None:
        if LAB_MODEL not in self.options.write or {target.trait for target in effects} != set(
            stored.record_counts
        ):
            return
        constants = {
            target: self.constants.get(target, np.zeros(len(stored.base.fill))) for target in effects
        }
        small = replace(
            stored,
            parts=[],
            recorded_ids=texts([]),
            record_counts={trait: counts[:0] for trait, counts in stored.record_counts.items()},
            has_groups=False,
            markers=MarkerModel(effects, constants, bool(self.constants)),
        )
        write_model(run.outputs.path(SUFFIXES[LAB_MODEL]), small)


def _listed(table: Table, roster: Roster) -> Table:
    """The table spread over the individuals that .gebv.tsv lists."""
    columns: Table = {"id": roster.listed, "trait": table["trait"]}
    for name, cells in table.items():
        if name != "trait":
            columns[name] = roster.spread(cells, 0 if name == "records" else np.nan)
    return columns
