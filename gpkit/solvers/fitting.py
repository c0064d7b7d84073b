"""The one way into the solvers."""

from collections.abc import Sequence

from gpkit.model.observations import Observations
from gpkit.model.predictor import Training
from gpkit.model.result import Fit
from gpkit.model.spec import GENETIC, PEDIGREE_KINDS
from gpkit.solvers.single.fitting import fit_traits
from gpkit.solvers.system import Method

Job = Sequence[Observations]  # the responses that are fitted together


def fit_all(jobs: Sequence[Job], training: Training, method: Method) -> list[Fit]:
    if GENETIC in training.terms and training.terms[GENETIC].name in PEDIGREE_KINDS:
        from gpkit.solvers.sparse.fitting import fit_on_pedigree

        return [fit_on_pedigree(job, training, method) for job in jobs]
    one_term = list(training.terms) == [GENETIC] and training.dam is None
    if one_term and all(len(job) == 1 and not (job[0].known_errors or job[0].environment) for job in jobs):
        return fit_traits([job[0] for job in jobs], training, method)
    from gpkit.solvers.general.fitting import fit_jointly

    return [fit_jointly(job, training, method) for job in jobs]
