"""gpkit predict: the values of new animals from their genotypes and a stored model."""

from dataclasses import replace
from functools import partial

import numpy as np

from gpkit.data.labels import among, positions, texts
from gpkit.data.pedigree import Pedigree
from gpkit.data.records import Attributes
from gpkit.formats.model_file import StoredModel, read_model
from gpkit.formats.model_parts import Part
from gpkit.numerics.arrays import Flags, Floats
from gpkit.prediction.approximation import CORE, approximate
from gpkit.prediction.blends import blended
from gpkit.prediction.missing_genes import NOTABLE_SHARE, uncalled_share
from gpkit.prediction.predictor import Values, predict
from gpkit.prediction.reaction_norms import with_new_environments
from gpkit.prediction.targets import NEW_ENVIRONMENT, PAIR
from gpkit.prediction.tested_lines import put_tested
from gpkit.relationships.relations import Relations
from gpkit.reports.categories import probability_columns
from gpkit.reports.overview import ACROSS_GROUPS, NOT_INHERITED, best_animals
from gpkit.reports.routine import pev_table
from gpkit.reports.tables import Roster, coefficient_table, gebv_table, level_table
from gpkit.runtime.costs import CARD_BYTES, DENSE_PRODUCTS, Capacity, Cost, core_seconds
from gpkit.runtime.errors import InputError, some
from gpkit.runtime.outputs import with_suffix
from gpkit.runtime.progress import log
from gpkit.workflows.colleagues import keep_tables, write_for_colleagues
from gpkit.workflows.devices import Offer, chosen_card
from gpkit.workflows.fitting.hybrids import Hybrids, with_tested_parents
from gpkit.workflows.fitting.metafounder_tables import refer_candidates_to_base
from gpkit.workflows.options.models import PredictOptions
from gpkit.workflows.options.routine import PEV, SUFFIXES, WIDE, WORKBOOK, RoutinePredictOptions, requested
from gpkit.workflows.reading import environments, genotype_inputs, inputs, pedigree_inputs
from gpkit.workflows.reading.cohort import Cohort, candidate_cohort
from gpkit.workflows.reading.imputed import imputation_accuracy
from gpkit.workflows.reading.metafounder_inputs import pedigree_of_candidates
from gpkit.workflows.reading.ploidy import with_ploidy
from gpkit.workflows.run import Run
from gpkit.workflows.settings import flag

OUTPUTS = (
    ".gebv.tsv",
    ".levels.tsv",
    ".coefficients.tsv",
    ".hybrids.tsv",
    ".qc.tsv",
    *(SUFFIXES[name] for name in (PEV, WIDE, WORKBOOK)),
)


def outputs(options: RoutinePredictOptions) -> list[str]:
    return requested(OUTPUTS, (*options.write, PEV))


def work(options: RoutinePredictOptions, run: Run) -> None:
    keep_tables(options.write, run)
    if not options.model.is_file() and (path := with_suffix(options.model, ".model")).is_file():
        raise InputError(f"{options.model} is a run. Name its model, {path}.")
    if unused := options.given & {"parent_conflicts", "conflict_rate"}:
        raise InputError(
            f"{flag(min(unused))} has no effect on predict, which tests no parents. Use gpkit qc."
        )
    model = read_model(run.reads(options.model))
    options = with_ploidy(options, model.base.ploidy, options.model)
    if options.population and not model.population_column:
        raise InputError(
            f"{options.model} was fitted without populations. Drop --population, or fit with it."
        )
    if options.weather:
        model = _with_weather(model, options, run)
    cohort, attributes = _candidates(model, options, run)
    if metafounders := next(filter(None, (term.metafounders for term in model.relationships)), None):
        pedigree = pedigree_of_candidates(metafounders, options, run, cohort.ids)
    else:
        pedigree = pedigree_inputs.pedigree_of(options, run, cohort.ids)
    relations = Relations(cohort.ids, cohort.group, cohort.relationship, pedigree)
    if pedigree and model.pedigree:
        _flag_other_parents(model.pedigree, pedigree, run)
    chosen_card(partial(_offer, model, relations), run)
    hybrids = None
    if model.hybrids:
        hybrids = Hybrids.of(model.hybrids, with_tested_parents(model.hybrids, relations), attributes, run)
        values, targets = hybrids.combining_abilities(len(cohort.ids)), list(model.hybrids.predictors)
    elif model.markers:
        values, targets = model.markers.values(relations.genotypes("This model")), list(model.markers.effects)
    else:
        values = Values.stacked([_predicted(part, relations) for part in model.parts])
        targets = [target for part in model.parts for target in part.predictors]
        values, targets = blended(
            values, targets, [part.weight for part in model.parts for _ in part.predictors]
        )
    _warn_of_missing_genes(model, relations)
    places = positions(cohort.ids, model.recorded_ids)
    counts = {trait: np.append(count, 0)[places] for trait, count in model.record_counts.items()}
    roster = Roster(cohort.listed, cohort.ids, cohort.membership)
    labels = hybrids.columns(roster) if hybrids else {}
    if any("single-step" in term.name for term in model.relationships):
        run.summary["indirect"] = True
        log.info(
            "These single-step values are indirect: they leave out the individuals' own records and "
            "offspring."
        )
        labels["method"] = texts(["indirect"] * len(roster.listed))
    if model.markers:
        log.info("This model has only marker effects, so it gives no reliabilities and knows no records.")
        counts = {trait: np.full(len(places), np.nan) for trait in counts}
        if model.markers.of_single_step:
            labels["method"] = texts(["markers"] * len(roster.listed))
    factors = (predictor.pev for part in model.parts for predictor in part.predictors.values())
    if any(CORE in part.terms for part in model.parts) or any(
        pev and pev.leading is not None for pev in factors
    ):
        labels["reliability_method"] = texts(["approximate"] * len(roster.listed))
    if not model.markers and (imputed := _allow_for_imputation(values, cohort, options)).any():
        method = labels.get("reliability_method", "exact")
        labels["reliability_method"] = texts(
            np.where(among(roster.listed, cohort.ids[imputed]), "approximate", method)
        )
    if model.has_groups:
        log.warning(ACROSS_GROUPS)
        labels["reliability_scope"] = texts(["across groups"] * len(roster.listed))
    with_total = not hybrids and any(target.kind == "total" for target in targets)
    gebv = gebv_table(roster, model.label, targets, values, counts, labels, with_total)
    of_one_line = model.markers and model.markers.of_single_step and len(model.base.populations) > 1
    if not of_one_line and any(target.level and target.is_breeding_value for target in targets):
        run.write("levels", level_table(roster, targets, values))
    if coefficients := coefficient_table(roster, targets, values):
        run.write("coefficients", coefficients)
    if any(target.kind == PAIR for target in targets):
        run.write(PEV, pev_table(roster, targets, values))
    run.write_findings()
    run.write("gebv", gebv | probability_columns(gebv, model.thresholds))
    run.summary["additive"] = model.additive
    run.show(best_animals(gebv, "" if model.additive else NOT_INHERITED))
    if hybrids:
        hybrids.write_crosses(run, new=np.arange(len(hybrids.pools)) < len(cohort.ids))
    write_for_colleagues(options.write, run)


def _with_weather(model: StoredModel, options: PredictOptions, run: Run) -> StoredModel:
    """The model with predictors for the environments of --weather."""
    remedy = "Give that table to gpkit fit. With the run's --variances, that needs no REML."
    targets = [target for part in model.parts for target in part.predictors]
    if model.hybrids and model.reaction_norms:
        raise InputError(f"predict takes no --weather for hybrids. {remedy}")
    if not (model.reaction_norms and any(target.kind == NEW_ENVIRONMENT for target in targets)):
        raise InputError(f"{options.model} has no reaction norm. Drop --weather, or give it to gpkit fit.")
    new = environments.new_weather(model.reaction_norms, options, run)
    parts = [
        replace(part, predictors=with_new_environments(part.predictors, model.reaction_norms, new))
        for part in model.parts
    ]
    added = (found for part in parts for target, found in part.predictors.items() if target not in targets)
    if not all(predictor.pev for predictor in added):
        log.warning("This model gives values in new environments, but not their reliabilities. %s", remedy)
    return replace(model, parts=parts)


def _candidates(model: StoredModel, options: PredictOptions, run: Run) -> tuple[Cohort, Attributes]:
    """The genotyped candidates and their attributes, with IDs reconciled with those of the model."""
    register = inputs.id_register(options, run)
    known = np.concatenate([model.recorded_ids, model.pedigree.ids]) if model.pedigree else model.recorded_ids
    register.admit(str(options.model), known)
    column = options.population or model.population_column
    attributes = inputs.read_attributes(options, run, column)
    genotypes = genotype_inputs.read_genotypes(options, run)
    attributes = attributes.admitted(register)
    return candidate_cohort(genotypes, options, run, attributes, model.base, column), attributes


def _offer(model: StoredModel, relations: Relations, card: Capacity | None) -> Offer:
    """The cost of the products that a graphics card can take over: relationships and reliabilities."""
    count = len(relations.ids)
    bases = {each.pev.basis for part in model.parts for each in part.predictors.values() if each.pev}
    entries = sum(band.size for basis in bases for band in basis.bands)
    cost = Cost(4 * entries, count * entries / (2 * DENSE_PRODUCTS))
    for term in filter(None, (term.features for term in model.relationships)):
        cost += Cost((count + len(term)) * term.feature_count / 4, term.cost(count, len(term)).seconds)
    return Offer(card.running(cost, Cost(0, core_seconds(cost.memory / CARD_BYTES))) if card else cost)


def _predicted(part: Part, relations: Relations) -> Values:
    candidates, training = {}, {}
    for name, stored in part.terms.items():
        candidates[name], training[name] = stored.extended(relations)
    predictors = list(part.predictors.values())
    values = predict(
        predictors, lambda name, band: candidates[name].select(band), training, len(relations.ids)
    )
    put_tested(values.reliability, predictors, candidates, training)
    if rows := [row for row, predictor in enumerate(predictors) if predictor.approximation]:
        values.reliability[rows] = approximate([predictors[row] for row in rows], candidates, training)
    refer_candidates_to_base(values, predictors, candidates, training)
    for row, (target, predictor) in enumerate(part.predictors.items()):
        if predictor.effect_squares is not None and (markers := candidates[predictor.in_features].features):
            lacking = uncalled_share(markers, predictor.effect_squares)
            values.reliability[row] = np.maximum(values.reliability[row] - lacking, 0)
            _warn_of_missing_variance(lacking, target.trait)
        if genes := predictor.major_genes:
            genotypes = relations.genotypes("marker()")
            counts, unknown = genotypes.centred_counts(genes.markers), ~genotypes.called(genes.markers)
            values.gebv[row] += counts @ genes.effects
            values.reliability[row], values.variance[row] = genes.added_to(
                values.reliability[row], values.variance[row], counts, 1.0 * unknown, genotypes.populations()
            )
    return values


def _allow_for_imputation(values: Values, cohort: Cohort, options: PredictOptions) -> Flags:
    """Multiply imputed individuals' reliabilities by the root of their accuracy, and tell which they are.

    The root is empirical (benchmarks/programmes/imputation.py). Masked calls understate the accuracy, and
    the errors of single calls partly cancel in a value.
    """
    shares = np.sqrt(imputation_accuracy(options, cohort.ids))
    if (imputed := ~np.isnan(shares)).any():
        values.reliability[:, np.flatnonzero(imputed)] *= shares[imputed]
        log.info(
            "%s individuals are imputed, so their reliabilities are multiplied by %s.",
            *(f"{imputed.sum():,}", some(f"{share:.2f}" for share in np.unique(shares[imputed].round(2)))),
        )
    return imputed


def _warn_of_missing_variance(lacking: Floats, trait: str) -> None:
    if count := int((lacking > NOTABLE_SHARE).sum()):
        log.warning(
            "%s individuals have no calls of markers with large effects on %s, so their values are less "
            "reliable. Those markers hold up to %s of the variance. Type or impute them.",
            *(f"{count:,}", trait, f"{lacking.max():.0%}"),
        )


def _warn_of_missing_genes(model: StoredModel, relations: Relations) -> None:
    genes = (predictor.major_genes for part in model.parts for predictor in part.predictors.values())
    for marker in sorted({marker for effects in filter(None, genes) for marker in effects.markers}):
        if lacking := int((~relations.genotypes("marker()").called([marker])).sum()):
            name = model.base.markers.labels()[marker]
            log.warning(
                "%d individuals have no call of the major gene %s, so their values are less reliable.",
                lacking,
                name,
            )


def _flag_other_parents(stored: Pedigree, later: Pedigree, run: Run) -> None:
    shared = later.ids[among(later.ids, stored.ids)]
    before, now = stored.parents_of(shared), later.parents_of(shared)
    changed = ((before != now) & (now != "")).any(axis=1)
    run.findings.flagged("animal", shared[changed], "other parents than in the model, whose own were used")
