"""The candidates of --model auto, and the validation by which a training set chooses among them."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from gpkit.evaluation.evaluator import Evaluator
from gpkit.model.named import AUTO_MODEL, PLAIN_MODEL, RIVALS
from gpkit.model.observations import Observations
from gpkit.model.spec import ModelSpec
from gpkit.numerics.arrays import Flags
from gpkit.runtime.errors import GpkitError, InputError
from gpkit.runtime.progress import log, muted, step
from gpkit.validation import schemes
from gpkit.validation.held_out import Key, ModelRun, Predicted
from gpkit.validation.model_choice import ModelChoice, chosen_blend
from gpkit.validation.schemes import Fold, TrainingSet
from gpkit.workflows.fitting.fold_cells import additive_model, adjusted_records, fits_of, held_cells, testable
from gpkit.workflows.fitting.folds import FOLDS
from gpkit.workflows.fitting.model_settings import auto_may_choose
from gpkit.workflows.fitting.study import Study
from gpkit.workflows.options.models import INDIVIDUALS

NOT_FOR_OFFSPRING = (
    "offspring do not inherit all of its values. For clones, hybrids or lines to release, give "
    f"--values-for {INDIVIDUALS}"
)
NOT_FOR_CATEGORIES = "threshold models are not blended"


class Contest(NamedTuple):
    """The training records and the inner folds on which one choice of model is made."""

    training: TrainingSet
    outer: Fold | None  # the fold of a validation, whose records the choice must not see
    folds: list[Fold]

    def records(self, trait: Observations) -> Observations:
        kept = self.training.members[trait.animal]
        return trait.select(kept & self.outer.training(trait) if self.outer else kept)


@dataclass
class Candidates:
    study: Study
    evaluators: dict[str, Evaluator]  # by name, with GBLUP first
    left_out: dict[str, str] = field(default_factory=dict)  # why each other model is no candidate

    @classmethod
    def of(cls, study: Study, rounds: int, reliabilities: bool) -> "Candidates":
        """The candidate models that can take these data. Each will be fitted `rounds` times."""
        (auto,) = (spec for spec in study.specs if spec.label == AUTO_MODEL)

        def evaluator(spec: ModelSpec, name: str, traits: list[Observations]) -> Evaluator:
            made = study.evaluator(replace(spec, label=name), None, rounds)
            return replace(made, traits=traits, task=replace(made.task, reliabilities=reliabilities))

        found = cls(study, {PLAIN_MODEL: evaluator(auto, PLAIN_MODEL, study.traits)})
        if not (measured := [trait for trait in study.traits if not trait.categories]):
            return replace(found, left_out=dict.fromkeys(RIVALS, NOT_FOR_CATEGORIES))
        for name in RIVALS:
            try:
                with muted():
                    rival = evaluator(_rival(study, auto, name), name, measured)
                    rival.jobs()
                    rival.search_cost()
            except InputError as error:
                found.left_out[name] = str(error).partition(". It takes")[0]
            else:
                found.evaluators[name] = rival
        return found

    @property
    def has_rivals(self) -> bool:
        return len(self.evaluators) > 1

    @property
    def covered(self) -> Flags:
        return self.evaluators[PLAIN_MODEL].covered

    def contest(self, training: TrainingSet, outer: Fold | None = None, groups: str | None = None) -> Contest:
        """A contest in random folds of the training records, or without folds if the records are too few."""
        study, folds = self.study, []
        recorded = np.zeros(len(self.covered), bool)
        rows = np.zeros(len(study.columns.individual), bool)
        for records in map(Contest(training, outer, []).records, study.traits):
            recorded[records.animal] = rows[records.rows] = True
        recorded &= testable(study, self.covered)
        labels = study.labels(groups) if groups else None
        rng = np.random.default_rng(study.options.seed)
        with suppress(InputError):
            columns = study.columns
            folds = schemes.random_folds(columns.ids, columns.population, recorded, FOLDS, 1, labels, rng)
        if outer:
            folds = [replace(fold, name=f"{fold.name} within {outer.name}", early=rows) for fold in folds]
        return Contest(training, outer, folds)

    def choices(self, trait: Observations, contests: Sequence[Contest]) -> list[ModelChoice]:
        """The trait's choice of model in each contest. Folds of one name and training set are fitted once."""
        left_out = dict.fromkeys(RIVALS, NOT_FOR_CATEGORIES) if trait.categories else self.left_out
        if trait.categories or not self.has_rivals:
            return [ModelChoice({PLAIN_MODEL: 1.0}, left_out)] * len(contests)
        predictions: dict[str, dict[Key, Predicted]] = {name: {} for name in self.evaluators}
        with step(f"Choosing the model of {trait.trait}", len(contests)) as advance:
            found = []
            for contest in contests:
                found.append(self._choice(trait, contest, predictions))
                advance()
        return found

    def predict(
        self,
        name: str,
        trait: Observations,
        folds: list[Fold],
        training: TrainingSet,
        known: dict[Key, Predicted],
    ) -> None:
        """Add to `known` the model's predictions of those folds that it lacks."""
        if lacking := [fold for fold in folds if (trait.trait, training.name, fold.name) not in known]:
            evaluator = self.evaluators[name].of_trait(trait)
            evaluator = evaluator.with_task(replace(evaluator.task, reliabilities=False)).for_folds()
            ModelRun(evaluator, None, lambda: None, self.covered, known).run(
                lacking, [training], lambda: None
            )

    def _choice(
        self, trait: Observations, contest: Contest, predictions: dict[str, dict[Key, Predicted]]
    ) -> ModelChoice:
        study, left_out = self.study, dict(self.left_out)
        try:
            if not contest.folds:
                raise InputError(f"there are too few individuals or groups for {FOLDS} folds")
            models = list(self._validated(trait, contest, predictions, left_out))
            additive = study.evaluator(additive_model(study), None, 1)
            adjusted = adjusted_records(study, fits_of(additive, [contest.records(trait)]))[trait.trait]
            by_model = [predictions[name] for name in models]
            held = held_cells(study, adjusted, contest.folds, by_model, self.covered, contest.training.name)
            if not (cells := [each.cell for each in held]):
                raise InputError("no held-out individual has a record")
        except InputError as error:
            reason = f"it could not be compared with {PLAIN_MODEL}: {error}"
            return ModelChoice({PLAIN_MODEL: 1.0}, dict.fromkeys(RIVALS, reason) | left_out)
        if len(models) == 1:
            return ModelChoice({PLAIN_MODEL: 1.0}, left_out)
        return chosen_blend(cells, models, left_out, np.random.default_rng([study.options.seed, 2]))

    def _validated(
        self,
        trait: Observations,
        contest: Contest,
        predictions: dict[str, dict[Key, Predicted]],
        left_out: dict[str, str],
    ) -> Iterator[str]:
        """The models that predict all of the contest's folds. A rival that fails goes into `left_out`."""
        for name, known in predictions.items():
            try:
                self.predict(name, trait, contest.folds, contest.training, known)
            except GpkitError as error:
                if name == PLAIN_MODEL:
                    raise
                log.warning("%s leaves out %s", AUTO_MODEL, error)
                left_out[name] = str(error)
            else:
                yield name


def _rival(study: Study, auto: ModelSpec, name: str) -> ModelSpec:
    """The named model with the other terms of `auto`. An InputError says why it is no candidate."""
    if obstacle := _obstacle(auto):
        raise InputError(f"models with {obstacle} are not blended")
    spec = study.builder.checked(study.builder.spec(name))
    if not auto_may_choose(spec, study.options):
        raise InputError(NOT_FOR_OFFSPRING)
    return replace(spec, fixed=auto.fixed, gene_tests=auto.gene_tests)


def _obstacle(spec: ModelSpec) -> str:
    obstacles = {
        "terms on the parents": bool(spec.parents) or not spec.on_ids,
        "joint traits": spec.by_population or (spec.joint and len(spec.traits) > 1),
        "curves": bool(spec.inherited_curves),
        "maternal or social effects": any(part.second_effects for part in spec.related),
        "reaction norms": any(term.similarities for term in spec.random),
    }
    return next((name for name, applies in obstacles.items() if applies), "")
