"""Refusals of the models that bayesc and bayesr cannot take, each with what to do instead."""

from gpkit.model.spec import ModelSpec, Term
from gpkit.runtime.errors import InputError
from gpkit.runtime.progress import log
from gpkit.workflows.options.models import RecordOptions
from gpkit.workflows.settings import flag

SAMPLER_SETTINGS = {"chains", "max_sweeps", "window"}
WEIGHTS_SUFFIX = ".marker_weights.tsv"


def refuse_unsampled(spec: ModelSpec, options: RecordOptions) -> None:
    """Refuse a Bayesian model with more than one trait, one marker term and independent factors."""
    marker_term = next((term for term in spec.random if any(kind.mixture for kind in term.kinds)), None)
    if not marker_term:
        return
    name = next(part.relationship for part in marker_term.levels if part.kind and part.kind.mixture)
    if options.grm:
        raise InputError(f"{name} needs the markers themselves. Give --geno in place of --grm.")
    if spec.joint and len(spec.traits) > 1:
        what = "traits that are fitted jointly"
    elif spec.parents:
        what = "--parents"
    elif spec.within:
        what = f"a separate value in each {spec.within}"
    elif spec.residual or spec.correlated_residual:
        what = "a residual with several variances or with correlations"
    else:
        others = (term for term in spec.random if not _is_sampled(term, term is marker_term, spec))
        what = next((f"the term {term}" for term in others), "")
    if what:
        raise InputError(
            f"{name} does not take {what}. It takes one trait at a time, with fixed effects and independent "
            f"random factors. Fit such a model with {name}, and give its {WEIGHTS_SUFFIX} to the "
            f'full model, as in (1 | genomic({spec.id_column or "id"}, weights="FILE")) or in single_step().'
        )


def _is_sampled(term: Term, is_marker_term: bool, spec: ModelSpec) -> bool:
    if term.basis or any(len(part.columns) > 1 or part.mates or part.shares for part in term.levels):
        return False
    if is_marker_term:
        return [part.columns for part in term.levels] == [[spec.id_column]] and not term.traits
    return all(part.relationship in ("", "independent") for part in term.levels)


def refuse_sampler_settings(specs: list[ModelSpec], options: RecordOptions) -> None:
    if (unused := options.given & SAMPLER_SETTINGS) and not any(spec.mixture for spec in specs):
        raise InputError(f"{flag(min(unused))} has no effect here. It is for bayesc and bayesr.")


def warn_of_learned_weights(specs: list[ModelSpec]) -> None:
    """Warn of marker weights from a fit, since a validation cannot tell which records they have seen."""
    files = {str(dict(part.settings).get("weights")) for spec in specs for part in spec.related}
    for file in sorted(name for name in files if name.endswith(WEIGHTS_SUFFIX)):
        log.warning(
            "If %s was fitted to records that are held out here, these figures are too high. Fit the weights "
            "to the training records of a --holdout.",
            file,
        )
