"""The flags that set a kernel's parameters, and the refusal of flags and terms that do not go together."""

from collections.abc import Sequence

from gpkit.model.named import AUTO_MODEL, MODELS
from gpkit.model.spec import AUTO_STRUCTURE, Levels, ModelSpec, Term, has
from gpkit.relationships.catalogue import RELATIONSHIPS
from gpkit.relationships.forms import FORMS
from gpkit.runtime.errors import InputError
from gpkit.workflows.options.models import INDIVIDUALS, KernelOptions, RecordOptions
from gpkit.workflows.settings import flag

SETTINGS = ("theta", "degree", "coef0", "pca")


def with_settings(part: Levels, options: KernelOptions) -> Levels:
    """A term's levels, with the kernel settings that the formula leaves out taken from the flags."""
    if not part.kind:
        return part
    flags = {name: getattr(options, name) for name in SETTINGS if name in part.kind.settings}
    settings = {name: value for name, value in flags.items() if value is not None} | dict(part.settings)
    form = FORMS.get(str(part.kind.presets.get("form")))
    if form and "theta" in settings and not 0 < settings["theta"] < form.largest_theta:
        limit = "below 1" if settings["theta"] else "above 0"
        raise InputError(f"For {part.relationship}, --theta must be {limit}.")
    if settings.get("pca") == 0:
        raise InputError("--pca must be above 0.")
    return part._replace(settings=tuple(sorted(settings.items())))


def refuse_unused_settings(specs: Sequence[ModelSpec], options: KernelOptions) -> None:
    """Refuse a setting, such as --theta, that none of the run's models uses."""
    parts = [part for spec in specs for term in spec.random for part in term.levels if part.kind]
    for setting in options.given.intersection(SETTINGS):
        if not any(part.kind and setting in part.kind.settings for part in parts):
            users = (
                name
                for name, named in MODELS.items()
                if named.relationship and setting in RELATIONSHIPS[named.relationship].settings
            )
            message = f"--{setting} has no effect here. It is for {', '.join(users)}."
            if setting == "theta" and any(spec.label == AUTO_MODEL for spec in specs):
                message += f" auto tries rbf only with --values-for {INDIVIDUALS}."
            raise InputError(message)
    if "pedigree_weight" in options.given and not any(part.relationship == "single_step" for part in parts):
        raise InputError("--pedigree-weight has no effect here. It is for single-step.")
    if options.double_reduction and (options.no_inbreeding or not any(spec.on_pedigree for spec in specs)):
        raise InputError("--double-reduction has no effect here. It is for a pedigree with its inbreeding.")


def auto_may_choose(spec: ModelSpec, options: RecordOptions) -> bool:
    """Whether the model suits --values-for. Only an additive model predicts offspring."""
    return spec.additive or getattr(options, "values_for", None) == INDIVIDUALS


def refuse_beside_auto(names: Sequence[str], written: Sequence[Term], options: RecordOptions) -> None:
    """Refuse what contradicts --model auto, or needs it.

    `written` are the random terms of the formula.
    """
    if AUTO_MODEL not in names and "values_for" in options.given:
        raise InputError("--values-for has no effect here. It is for --model auto.")
    if AUTO_MODEL in names and options.variances:
        raise InputError("--variances are those of one model, and auto may take another. Name the model.")
    if AUTO_MODEL in names and not options.parents and (term := next(filter(_is_marker_term, written), None)):
        raise InputError(
            f"auto chooses the term on the markers, and the formula has {term}. Leave that term out, or "
            "drop --model auto."
        )


def _is_marker_term(term: Term) -> bool:
    """Whether the term is GBLUP's own, or that of a Bayesian model."""
    is_plain = [(part.relationship, part.settings, len(part.columns)) for part in term.levels] == [
        ("genomic", (), 1)
    ]
    return (is_plain and not term.basis) or any(kind.mixture for kind in term.kinds)


def refuse_conflicting_flags(options: RecordOptions) -> None:
    """Refuse flags that conflict or lack another, before any file is read."""
    if options.kind == "dominance":
        raise InputError(
            "Dominance is not inherited, so --kind dominance gives no breeding values. Give --dominance."
        )
    if options.by_population and not options.population:
        raise InputError("--by-population needs --population COLUMN.")
    if "gxe" in options.given and not options.environment:
        raise InputError("--gxe needs --environment COLUMN.")
    for name in ("by_population", "maternal", "foster_dam", "social", "unknown_parents"):
        if options.environment and getattr(options, name):
            raise InputError(f"--environment does not go with {flag(name)}.")
    if options.residual and options.error_variance:
        raise InputError("--error-variance gives each record its residual variance. Drop --residual.")
    named = options.formula or "model" in options.given
    if not (options.geno or options.bfile or options.grm or named):
        other = (
            "pblup for the pedigree alone" if options.pedigree else "independent for a trial without markers"
        )
        raise InputError(f"Give the genotypes with --geno FILE, or --model {other}.")


def refuse_impossible(spec: ModelSpec, options: RecordOptions) -> None:
    """Stop if the model lacks an input that it needs, or has terms that cannot be fitted together."""
    _refuse_pedigree_conflicts(spec, options)
    if spec.chosen_field and sum(bool(term.axes) for term in spec.random) > 1:
        raise InputError(
            "--field chooses the model of the field. Drop it, or the ar1() or spline() beside it."
        )
    if spec.chosen_field and spec.error_variance:
        raise InputError("--field is for plots, and --error-variance for their means. Drop one.")
    if options.environment and not any(term.counts_in for term in spec.random):
        raise InputError(f"--environment needs a term on the lines, and {spec.label} has none.")
    if spec.parent_groups and not (spec.on_pedigree and spec.on_ids and not spec.environment):
        raise InputError(
            "unknown_parents() needs pedigree() or single_step() on the IDs, and no environments."
        )
    for term in spec.random:
        if not term.basis or term.basis.function not in ("compound", "compound_het", "fa", AUTO_STRUCTURE):
            continue
        if spec.joint and sum(has(term, trait) for trait in spec.traits) > 1:
            raise InputError(
                "Several traits of a trial are fitted together only with --gxe unstructured, or with "
                "unstructured() or diagonal() in a formula."
            )
        if second := term.levels[0].second_effects:
            raise InputError(f"{term} has a {second[0]} effect, which needs the basis 1 or unstructured().")


def _refuse_pedigree_conflicts(spec: ModelSpec, options: RecordOptions) -> None:
    label = spec.label
    named = MODELS[label].relationship if label in MODELS else None
    polygenic_by_descent = options.polygenic in ("family", "pedigree")
    if named and RELATIONSHIPS[named].covers_pedigree:
        if polygenic_by_descent:
            raise InputError(f"{label} holds the pedigree already. Drop --polygenic {options.polygenic}.")
        if options.dominance:
            raise InputError(
                f"--dominance needs every individual's genotypes, so it does not go with {label}."
            )
    if options.pedigree:
        return
    part = next((part for part in spec.related if part.kind and part.kind.needs_parents), None)
    if options.maternal:
        user = "--maternal"
    elif polygenic_by_descent:
        user = f"--polygenic {options.polygenic}"
    elif part:
        user = label if part.relationship == named else str(part)
    else:
        return
    raise InputError(f"{user} needs the parents. Give them with --pedigree.")
