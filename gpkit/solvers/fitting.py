"""The way into the exact solvers. `free/` has the matrix-free one."""

from collections.abc import Callable, Sequence

from gpkit.model.observations import Observations
from gpkit.model.predictor import Training
from gpkit.model.result import Fit
from gpkit.model.spec import GENETIC, PEDIGREE_KINDS
from gpkit.runtime import cluster
from gpkit.solvers.single.fitting import fit_traits
from gpkit.solvers.system import Method

Job = Sequence[Observations]  # the responses that are fitted together


def is_single(job: Job) -> bool:
    return len(job) == 1 and not (job[0].known_errors or job[0].environment)


def fit_all(jobs: Sequence[Job], training: Training, method: Method) -> list[Fit]:
    if GENETIC in training.terms and training.terms[GENETIC].name in PEDIGREE_KINDS:
        from gpkit.solvers.sparse.fitting import fit_on_pedigree

        return _each(fit_on_pedigree, jobs, training, method)
    if list(training.terms) == [GENETIC] and training.dam is None and all(map(is_single, jobs)):
        return fit_traits([job[0] for job in jobs], training, method)
    from gpkit.solvers.general.fitting import fit_jointly

    return _each(fit_jointly, jobs, training, method)


def _each(
    fit: Callable[[Job, Training, Method], Fit], jobs: Sequence[Job], training: Training, method: Method
) -> list[Fit]:
    return list(
        cluster.each(lambda shared, job: fit(job, *shared), (training, method), jobs, method.needed_bytes)
    )
