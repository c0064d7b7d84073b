"""From model names and the kernels' flags to models."""

from collections.abc import Sequence

from gpkit.model.spec import MODELS, Model, NamedModel
from gpkit.relationships.forms import FORMS
from gpkit.runtime.errors import InputError
from gpkit.workflows.options.models import KernelOptions

SETTINGS = ("theta", "degree", "coef0", "pca")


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
