"""validate --model auto: each training set makes its own choice, without the records that it will predict."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any

import numpy as np

from gpkit.evaluation.evaluator import Evaluator
from gpkit.model.named import AUTO_MODEL, PLAIN_MODEL
from gpkit.model.observations import Observations
from gpkit.model.spec import ModelSpec
from gpkit.reports.model_choices import nested_verdict, weights_text
from gpkit.runtime.progress import log
from gpkit.validation.held_out import Key, Predicted
from gpkit.validation.model_choice import ModelChoice
from gpkit.validation.schemes import Fold, TrainingSet
from gpkit.workflows.fitting.auto_choice import Candidates, Contest
from gpkit.workflows.fitting.folds import FOLDS
from gpkit.workflows.fitting.study import Study
from gpkit.workflows.options.validation import ValidateOptions

PAIRED_FOLDS = range(FOLDS, 2 * FOLDS + 2)  # with this many folds, pairs of folds need fewer fits


@dataclass
class Nested:
    candidates: Candidates
    contests: list[Contest]
    choices: dict[Key, ModelChoice] = field(default_factory=dict)

    @classmethod
    def of(
        cls, study: Study, options: ValidateOptions, folds: list[Fold], sets: list[TrainingSet]
    ) -> "Nested":
        rounds = len(sets) * sum(1 + (len(_pairs(fold, folds)) / 2 or FOLDS) for fold in folds)
        candidates = Candidates.of(study, round(rounds), reliabilities=False)
        contests = [
            Contest(training, fold, pairs)
            if (pairs := _pairs(fold, folds))
            else candidates.contest(training, fold, options.group)
            for training, fold in product(sets, folds)
        ]
        return cls(candidates, contests)

    def to_plan(self) -> list[Evaluator]:
        """The evaluators that the choices need, each under a label that no model of the run has."""
        evaluators = self.candidates.evaluators if self.candidates.has_rivals else {}
        return [
            replace(each, spec=replace(each.spec, label=f"{name} for {AUTO_MODEL}"))
            for name, each in evaluators.items()
        ]

    def follow(self, planned: list[Evaluator]) -> None:
        self.candidates.evaluators.update(zip(self.candidates.evaluators, planned, strict=False))

    def predictions(self, made: Mapping[str, dict[Key, Predicted]]) -> dict[Key, Predicted]:
        """The chosen blends' predictions. The run has `made` those of GBLUP, and perhaps of its rivals."""
        candidates, plain = self.candidates, made[PLAIN_MODEL]
        known = {name: dict(made.get(name, {})) for name in candidates.evaluators}
        blends = dict(plain)
        for trait in candidates.study.traits:
            for (training, outer, _), choice in zip(
                self.contests, candidates.choices(trait, self.contests), strict=True
            ):
                assert outer
                self.choices[trait.trait, training.name, outer.name] = choice
                chosen = weights_text(choice.weights)
                log.info("%s, trained on %s for fold %s: %s", trait.trait, training.name, outer.name, chosen)
                for name in choice.weights:
                    candidates.predict(name, trait, [outer], training, known[name])
                for key in ((response, training.name, outer.name) for response in _responses(trait)):
                    if key in plain:
                        parts = [known[name][key] for name in choice.weights]
                        blends[key] = _blended(parts, list(choice.weights.values()))
        return blends

    def as_chosen(self, spec: ModelSpec) -> ModelSpec:
        """The spec to report. That of auto is non-additive if any training set chose such a model."""
        evaluators = self.candidates.evaluators
        specs = (evaluators[name].spec for choice in self.choices.values() for name in choice.weights)
        if spec.label != AUTO_MODEL:
            return spec
        return replace(next((each for each in specs if not each.additive), spec), label=AUTO_MODEL)

    def verdict(self, trait: str, training: str) -> str:
        return nested_verdict(
            [choice for key, choice in self.choices.items() if key[:2] == (trait, training)]
        )

    def entries(self) -> list[dict[str, object]]:
        """Each training set's choice of model, as entries for the summary."""
        names = "trait", "training", "fold"
        return [dict(zip(names, key, strict=True)) | choice._asdict() for key, choice in self.choices.items()]


def _pairs(outer: Fold, folds: Sequence[Fold]) -> list[Fold]:
    """The inner folds for `outer`: each other fold, held out together with it, if the scheme allows.

    The fit without two folds then serves the choices of both.
    """
    alike = [fold for fold in folds if fold.repeat == outer.repeat and fold.scored is None]
    if len(alike) not in PAIRED_FOLDS:
        return []
    return [
        Fold(" and ".join(sorted([outer.name, fold.name])), outer.held | fold.held)
        for fold in alike
        if fold is not outer
    ]


def _responses(trait: Observations) -> list[str]:
    parts = trait.split(trait.environment.levels, trait.environment.codes) if trait.environment else ()
    return [trait.trait, *(part.name for part in parts)]


def _blended(parts: list[Predicted], weights: list[float]) -> Predicted:
    if len(parts) == 1:
        return parts[0]
    means: dict[str, Any] = {}
    for name in ("values", "whole", "of_relatives", "whole_of_relatives"):
        rows = [getattr(part, name) for part in parts]
        means[name] = None if any(row is None for row in rows) else np.dot(weights, rows)
    variances = {
        population: float(np.dot(weights, [part.genetic_variances.get(population, np.nan) for part in parts]))
        for population in parts[0].genetic_variances
    }
    return replace(parts[0], genetic_variances=variances, **means)
