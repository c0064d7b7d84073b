"""A fit to the means of trials: a light model for hundreds, and checks of the trials and the errors."""

import re
from dataclasses import replace

from gpkit.data.labels import repeated
from gpkit.data.records import Records
from gpkit.model.observations import Observations
from gpkit.model.spec import ModelSpec
from gpkit.runtime.errors import InputError
from gpkit.runtime.progress import log
from gpkit.workflows.options.models import RecordOptions

MANY_TRIALS = 100  # the sampling covariance of S takes memory in the fourth power of their number
BY_ENVIRONMENT = ("formula", "fixed", "covariate", "random", "parents", "similarity", "weather", "joint")
STANDARD_ERROR = re.compile(r"(^|[\W_])(s\.?e|st(andar)?d?[\W_]?err(or)?)($|[\W_])", re.IGNORECASE)
ERROR_VARIANCE = re.compile(r"error[\W_]?variance", re.IGNORECASE)
TRANSFORMED = re.compile(r"2|²|sq|var|inv|1/|weight", re.IGNORECASE)


def for_many_trials(options: RecordOptions, records: Records) -> RecordOptions:
    """The options, with over MANY_TRIALS environments of means as a fixed factor and a random interaction."""
    column = options.environment
    if not (column and options.error_variance and records.id_column) or "gxe" in options.given:
        return options
    count = len(set(records.labels(column)) - {""})
    if count <= MANY_TRIALS or any(getattr(options, name) for name in BY_ENVIRONMENT):
        return options
    if (scheme := getattr(options, "cv", None)) in ("cv0", "cv2"):
        raise InputError(
            f"--cv {scheme} needs a value in each of the {count:,} environments. Use --cv cv1 or --holdout, "
            "or add --gxe compound if the memory allows it."
        )
    log.warning(
        "With %s environments, each line gets one value for all, and its interactions with them are "
        "independent. --gxe compound gives a value in each, and takes far more memory.",
        f"{count:,}",
    )
    return replace(options, environment=None, fixed=(column,), random=(f"{column}:{records.id_column}",))


def warn_of_unnamed_trials(trait: Observations, spec: ModelSpec) -> None:
    """Warn if a line has several means and no effect tells trials apart, whose differences pass for merit."""
    has_effects = any(effect.name != spec.population for effect in trait.fixed)
    has_factors = any(not term.kinds and not term.counts_in for term in spec.random)
    is_unnamed = spec.error_variance and not (trait.environment or has_effects or has_factors)
    if is_unnamed and repeated(trait.animal.tolist()).any():
        log.warning(
            "Some individuals have several means of %s, and no effect tells their trials apart. "
            "Give --environment COLUMN, or the differences between the trials count as merit.",
            trait.trait,
        )


def warn_of_misread_errors(trait: Observations, spec: ModelSpec) -> None:
    """Warn if a column's name says that it holds standard errors, or holds variances where weights belong."""
    column = spec.error_variance or dict(spec.weights).get(trait.trait) or ""
    is_standard_error = STANDARD_ERROR.search(column) and not TRANSFORMED.search(column)
    if spec.error_variance and is_standard_error:
        log.warning(
            "--error-variance takes variances. If %s holds standard errors, give a column of their squares.",
            column,
        )
    elif not spec.error_variance and (is_standard_error or ERROR_VARIANCE.match(column)):
        log.warning(
            "A record with a higher weight counts for more. If %s holds the records' errors, give their "
            "variances in --error-variance instead.",
            column,
        )
