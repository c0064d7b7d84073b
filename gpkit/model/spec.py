"""What is to be fitted. This module imports nothing heavy, so that --help can read it."""

from dataclasses import dataclass

GENETIC = "genetic"
POLYGENIC = "polygenic"
MATERNAL = "maternal"
DOMINANCE = "dominance"
RESIDUAL = "residual"
CORE = "core"  # among the relationships of a .model: the animals that approximate reliabilities go through
UNKNOWN_PARENTS = "unknown_parents"
UNGENOTYPED = "ungenotyped_entry"
FAMILY_TERMS = ("family_sire", "family_dam", "family_cross")
OWN_TERMS = (GENETIC, POLYGENIC, MATERNAL, DOMINANCE, RESIDUAL, *FAMILY_TERMS)
LARGEST_DEGREE = 20
PEDIGREE_KINDS = ("pedigree", "single-step")
KINDS = ("vanraden", "standardized", "dominance")  # of genomic relationship
AUTO, EXACT, MATRIX_FREE = SOLVERS = ("auto", "exact", "matrix-free")
GXE = ("compound", "compound-het", "unstructured", "fa1", "fa2")


@dataclass(frozen=True)
class NamedModel:
    relationship: str | None = "genomic"  # or kernel, pedigree, single-step
    form: str | None = None  # of a kernel, among relationships.forms.FORMS
    on_components: bool = False
    additive: bool = True  # offspring inherit all of its value
    joint: bool = False
    reports_penalty: bool = False  # the marker variance, and the ridge penalty that it implies

    @property
    def on_pedigree(self) -> bool:
        """Whether it covers the animals without genotypes too."""
        return self.relationship in PEDIGREE_KINDS

    @property
    def on_markers(self) -> bool:
        return self.relationship not in (None, "pedigree")


def _kernel(form: str, on_components: bool = False, additive: bool = False) -> NamedModel:
    return NamedModel("kernel", form, on_components, additive)


MODELS = {
    "gblup": NamedModel(),
    "ridge": NamedModel(reports_penalty=True),
    "rrpca": _kernel("linear", on_components=True, additive=True),
    "mtgblup": NamedModel(joint=True),
    "rbf": _kernel("gaussian"),
    "rbf-pca": _kernel("gaussian", on_components=True),
    "poly": _kernel("poly"),
    "poly-pca": _kernel("poly", on_components=True),
    "laplacian": _kernel("laplacian"),
    "spatial-linear": _kernel("spatial-linear"),
    "quadratic": _kernel("quadratic", additive=True),
    "power": _kernel("power"),
    "exponential": _kernel("exponential"),
    "gaussian": _kernel("gaussian"),
    "spherical": _kernel("spherical"),
    "independent": NamedModel(None),
    "pblup": NamedModel("pedigree"),
    "ssgblup": NamedModel("single-step"),
}
KERNELS = tuple(name for name, model in MODELS.items() if model.form)


@dataclass(frozen=True)
class Model:
    """A named model with the user's settings."""

    label: str
    named: NamedModel
    joint: bool = False
    by_population: bool = False
    polygenic: str | None = None
    maternal: bool = False
    dominance: bool = False
    unknown_parents: bool = False
    gxe: str | None = None  # in a trial
    theta: float | None = None
    degree: int = 2
    coef0: float = 1.0
    pca: float = 0.97

    @property
    def scored(self) -> str:
        """The kind of value that predicts a new animal's record."""
        return "total" if self.dominance else "gebv"

    @property
    def scored_is_additive(self) -> bool:
        return self.named.additive and not self.dominance


@dataclass(frozen=True)
class Effects:
    """The columns that enter a trait's model. `a:b` is an interaction."""

    fixed: tuple[str, ...] = ()
    covariates: tuple[str, ...] = ()
    random: tuple[str, ...] = ()
    weights: str | None = None
    error_variance: str | None = None
    population: str | None = None
    keep_outliers: bool = False
    environment: str | None = None
