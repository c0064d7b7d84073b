"""From the names of models and their flags to models, with a refusal of what does not go together."""

from collections.abc import Sequence
from dataclasses import replace

from gpkit.model.spec import MODELS, Model, NamedModel
from gpkit.relationships.forms import FORMS
from gpkit.runtime.errors import InputError
from gpkit.runtime.progress import log
from gpkit.workflows.options.models import KernelOptions, RecordOptions
from gpkit.workflows.settings import flag

SETTINGS = ("theta", "degree", "coef0", "pca")


def models_of(names: Sequence[str], options: RecordOptions, folds_by_parents: bool = False) -> list[Model]:
    if options.kind == "dominance":
        raise InputError(
            "Dominance is not inherited, so --kind dominance gives no breeding values. Give --dominance."
        )
    if options.by_population and not options.population:
        raise InputError("--by-population needs --population COLUMN.")
    models = kernel_models(names, options)
    on_pedigree = [own.label for own in models if own.named.on_pedigree]
    if on_pedigree and options.polygenic in ("family", "pedigree"):
        raise InputError(
            f"{on_pedigree[0]} holds the pedigree already. Drop --polygenic {options.polygenic}."
        )
    if options.unknown_parents and not on_pedigree:
        raise InputError("--unknown-parents is for pblup and ssgblup.")
    if options.maternal and not all(own.named.relationship for own in models):
        raise InputError("--maternal acts through the model's relationship, and independent has none.")
    if options.dominance and on_pedigree:
        raise InputError(
            f"--dominance needs every animal's genotypes, so it does not go with {on_pedigree[0]}."
        )
    _check_trial(options, models)
    if (
        options.pedigree
        and not (options.geno or options.bfile or options.grm)
        and "model" not in options.given
    ):
        raise InputError("Give the genotypes with --geno FILE, or --model pblup for the pedigree alone.")
    users = [*on_pedigree, *["--maternal"] * options.maternal]
    users += [f"--polygenic {options.polygenic}"] * (options.polygenic in ("family", "pedigree"))
    if users and not options.pedigree:
        raise InputError(f"{users[0]} needs the parents. Give them with --pedigree.")
    if options.pedigree and not users and not folds_by_parents:
        log.warning("%s does not use the pedigree. --model ssgblup does.", models[0].label)
    polygenic = options.polygenic or ("independent" if options.error_variance else "none")
    return [
        replace(
            model,
            joint=options.joint or model.named.joint,
            by_population=options.by_population
            or (model.named.joint and bool(options.population) and not options.environment),
            polygenic=None if polygenic == "none" else polygenic,
            maternal=options.maternal,
            dominance=options.dominance,
            gxe=options.gxe if options.environment else None,
            unknown_parents=bool(options.unknown_parents) and model.named.on_pedigree,
        )
        for model in models
    ]


def _check_trial(options: RecordOptions, models: list[Model]) -> None:
    if not options.environment:
        if "gxe" in options.given:
            raise InputError("--gxe needs --environment COLUMN.")
        return
    for name in ("by_population", "maternal", "unknown_parents"):
        if getattr(options, name):
            raise InputError(f"--environment does not go with {flag(name)}.")
    if not all(own.named.relationship for own in models):
        raise InputError("--environment needs a model with a relationship, and independent has none.")
    joint = options.joint or any(own.named.joint for own in models)
    if joint and len(options.trait) > 1 and options.gxe != "unstructured":
        raise InputError("Several traits of a trial are fitted together only with --gxe unstructured.")


def kernel_models(names: Sequence[str], options: KernelOptions) -> list[Model]:
    """A setting goes to the models that use it. One that none uses is a mistake."""
    models = {name: MODELS[name] for name in names}
    for setting in options.given.intersection(SETTINGS):
        if not any(setting in _settings(named) for named in models.values()):
            users = ", ".join(name for name, named in MODELS.items() if setting in _settings(named))
            raise InputError(f"--{setting} has no effect here. It is for {users}.")
    for name, named in models.items():
        if (
            options.theta is not None
            and named.form
            and not 0 < options.theta < FORMS[named.form].largest_theta
        ):
            limit = "above 0" if not options.theta else f"below {FORMS[named.form].largest_theta:g}"
            raise InputError(f"For {name}, --theta must be {limit}.")
    if "pedigree_weight" in options.given and not any(
        own.relationship == "single-step" for own in models.values()
    ):
        raise InputError("--pedigree-weight has no effect here. It is for single-step.")
    if not options.pca:
        raise InputError("--pca must be above 0.")
    return [
        Model(name, named, **{setting: getattr(options, setting) for setting in _settings(named)})
        for name, named in models.items()
    ]


def _settings(named: NamedModel) -> tuple[str, ...]:
    return (FORMS[named.form].settings if named.form else ()) + (("pca",) if named.on_components else ())
