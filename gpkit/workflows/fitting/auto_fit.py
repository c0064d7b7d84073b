"""What fit --model auto does before the fits: it plans the candidates, and chooses for each trait."""

from dataclasses import replace

import numpy as np

from gpkit.evaluation.evaluator import Evaluator
from gpkit.model.named import AUTO_MODEL, PLAIN_MODEL
from gpkit.reports.model_choices import choice_entry
from gpkit.runtime.errors import InputError
from gpkit.runtime.progress import log
from gpkit.validation.schemes import ALL, TrainingSet
from gpkit.workflows.fitting.auto_choice import Candidates
from gpkit.workflows.fitting.folds import FOLDS
from gpkit.workflows.fitting.routine import with_requests
from gpkit.workflows.fitting.study import Study
from gpkit.workflows.options.routine import PEV, PROOFS, RESIDUALS, RoutineFitOptions
from gpkit.workflows.run import Run


def candidates_of(study: Study, options: RoutineFitOptions) -> Candidates:
    """The candidates of auto. Files that a blend cannot give are refused, whichever model would win."""
    if name := next((name for name in options.write if name in (RESIDUALS, PROOFS, PEV)), None):
        raise InputError(f"--write {name} needs one model, and auto may take a blend. Name the model.")
    candidates = Candidates.of(study, FOLDS + 1, reliabilities=True)
    for evaluator in candidates.evaluators.values():
        with_requests(evaluator.spec, study, options)
    if not candidates.has_rivals:
        candidates.evaluators = _fitted_once(candidates)
    return candidates


def chosen_fits(candidates: Candidates, run: Run) -> list[list[tuple[Evaluator, float]]]:
    """Each blend's evaluators and weights, the heaviest first. The log and the summary get the reasons."""
    study, choices, entries = candidates.study, {}, {}
    contest = candidates.contest(TrainingSet(ALL, np.ones(len(study.columns.ids), bool)))
    if candidates.has_rivals:
        log.info("Validating %s in %d random folds", ", ".join(candidates.evaluators), FOLDS)
    for trait in study.traits:
        (choices[trait.trait],) = candidates.choices(trait, [contest])
        entries[trait.trait] = choice_entry(trait.trait, choices[trait.trait], bool(study.groups))
        log.info("%s", entries[trait.trait]["reason"])
    run.summary[AUTO_MODEL] = entries
    evaluators = _fitted_once(candidates)
    if all(list(choice.weights) == [PLAIN_MODEL] for choice in choices.values()):
        return [[(evaluators[PLAIN_MODEL], 1.0)]]
    return [
        [(evaluators[name].of_trait(trait), weight) for name, weight in choices[trait.trait].weights.items()]
        for trait in study.traits
    ]


def _fitted_once(candidates: Candidates) -> dict[str, Evaluator]:
    return {
        name: each.with_task(replace(each.task, rounds=1)) for name, each in candidates.evaluators.items()
    }
