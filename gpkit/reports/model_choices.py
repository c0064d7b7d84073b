"""The choice of --model auto and its reason, in words and on the page."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from gpkit.model.named import AUTO_MODEL, PLAIN_MODEL
from gpkit.reports.blocks import Entry, Grid, Section, figure
from gpkit.validation.model_choice import BLEND, ModelChoice


def weights_text(weights: Mapping[str, float]) -> str:
    if len(weights) == 1:
        return next(iter(weights))
    return " + ".join(f"{weight:.2f} {name}" for name, weight in weights.items())


def choice_entry(trait: str, choice: ModelChoice, has_groups: bool) -> dict[str, Any]:
    """A trait's entry in the summary of a fit."""
    stays = list(choice.weights) == [PLAIN_MODEL]
    reason = f"For {trait}, {AUTO_MODEL} {'kept' if stays else 'chose'} {weights_text(choice.weights)}."
    if not np.isnan(choice.lower):
        scores = ", ".join(f"{r:.3f} for {name}" for name, r in choice.correlations.items() if name != BLEND)
        reason += f" The predictive correlation{' within groups' * has_groups} is {scores}"
        if np.allclose([choice.lower, choice.upper], 0):
            reason += f", and their best blend is {PLAIN_MODEL} alone."
        else:
            reason += (
                f", and {choice.correlations[BLEND]:.3f} for their best blend: {'no' if stays else 'a'} gain "
                f"beyond noise over {PLAIN_MODEL} "
                f"(95% interval {choice.lower:+z.3f} to {choice.upper:+z.3f})."
            )
    elif choice.correlations:
        reason += " There are too few records to compare the models."
    return choice._asdict() | {"reason": reason + _left_out(choice.left_out)}


def nested_verdict(choices: Sequence[ModelChoice]) -> str:
    """A sentence on the models that auto chose in the training sets of a validation."""
    totals = Counter[str]()
    for choice in choices:
        totals.update(choice.weights)
    kept = sum(list(choice.weights) == [PLAIN_MODEL] for choice in choices)
    text = f" {AUTO_MODEL} kept to {PLAIN_MODEL} in {kept} of {len(choices)} training sets"
    if kept < len(choices):
        means = {name: total / len(choices) for name, total in totals.most_common()}
        text += f", and took {weights_text(means)} on average"
    return f"{text}.{_left_out({name: why for each in choices for name, why in each.left_out.items()})}"


def _left_out(reasons: Mapping[str, str]) -> str:
    return "".join(f" {name} was no candidate: {why.rstrip('.')}." for name, why in reasons.items())


def choice_findings(summary: Mapping[str, Any]) -> list[str]:
    return [entry["reason"] for entry in summary.get(AUTO_MODEL, {}).values()]


def choice_sections(summary: Mapping[str, Any]) -> Iterator[Section]:
    grids = []
    for trait, entry in summary.get(AUTO_MODEL, {}).items():
        weights = {BLEND: ""} | {name: figure(weight, ".2f") for name, weight in entry["weights"].items()}
        rows: list[list[Entry | str]] = [
            [name, Entry(figure(r)), Entry(weights.get(name, "0"))]
            for name, r in entry["correlations"].items()
        ]
        if rows:
            grids.append(Grid(trait, ["model", "predictive correlation", "weight"], rows))
    if grids:
        text = (
            "The models predicted held-out records. The variances and fixed effects on this page are those "
            "of the model with the most weight."
        )
        yield Section("The choice of the model", text, grids, True)
