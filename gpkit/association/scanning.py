"""Fitting a model and testing all markers beside it, or each chromosome's beside the rest of the genome."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from gpkit.association.approximation import approximated
from gpkit.association.estimates import Estimates, Peak, Scores, peaks_of
from gpkit.association.information import BLOCK_BYTES, Fit, Panel, block_entries, exact_information
from gpkit.association.marker_design import MarkerDesign
from gpkit.data.genotypes import plain_chromosomes
from gpkit.data.labels import levels_of
from gpkit.evaluation.evaluation import stated
from gpkit.evaluation.evaluator import Evaluator
from gpkit.model.observations import Observations
from gpkit.model.spec import Levels
from gpkit.numerics.arrays import Flags, Floats, Integers
from gpkit.numerics.coded import Coded
from gpkit.relationships.genomic import Genomic
from gpkit.runtime.costs import DENSE_PRODUCTS
from gpkit.runtime.errors import InputError
from gpkit.runtime.progress import log, muted
from gpkit.solvers.choice import Job
from gpkit.solvers.solution import Solution

MOST_CHROMOSOMES = 100
RESULT_BYTES = 160  # for each marker and response


@dataclass
class Scan:
    """The tests of all markers in one fit."""

    solution: Solution  # with all markers in its relationships
    responses: list[str]
    estimates: Estimates
    exact: Flags  # for each marker, whether its se is exact
    peaks: list[Peak] = field(default_factory=list)
    error: float = 0.0  # the error of an approximate se, as a share of it


def for_scanning(evaluator: Evaluator, chromosomes: int) -> Evaluator:
    """The evaluator whose solutions keep P, and whose plans count the tests and the chromosomes left out."""
    genomic, model = evaluator.relations.genotypes("A scan"), evaluator.models[0]
    markers, recorded = genomic.feature_count, len(np.unique(model.individual))
    order = min(len(genomic), recorded, markers)  # of the factor that each marker is multiplied by
    factors = len(model.traits) * (len(model.traits) + 1) / 2
    held = RESULT_BYTES * markers * len(evaluator.traits) + BLOCK_BYTES * block_entries()
    seconds = factors * markers * order**2 / 2 / DENSE_PRODUCTS
    if chromosomes:  # the relationships of all markers stay, beside those without a chromosome
        held += sum(int(effect.relationship.preparation().memory) for effect in evaluator.effects)
        solving = (len(model.traits) * order) ** 3 / 3 / DENSE_PRODUCTS
        seconds += chromosomes * (genomic.cost(order, order // 2).seconds + solving)
    task = replace(
        evaluator.task,
        projection=True,
        reliabilities=False,
        groups=None,
        held_bytes=evaluator.task.held_bytes + held,
        later_seconds=seconds,
    )
    return replace(evaluator, task=task)


def chromosomes_of(evaluator: Evaluator) -> dict[str, Flags]:
    """The markers of each chromosome that can be left out. Those that are not on the map stay in."""
    if not evaluator.spec.on_markers:
        raise InputError("--loco leaves markers out of a relationship, and this model has none. Drop --loco.")
    markers = evaluator.relations.genotypes("A scan").base.markers
    names, codes = levels_of(plain_chromosomes(markers.chromosome))
    mapped = [code for code, name in enumerate(names) if name != "0"]
    if len(mapped) < 2:
        raise InputError(
            f"--loco needs markers on at least two chromosomes, and these are on {len(mapped)}. "
            "Give genotypes with a map of the whole genome, or drop --loco."
        )
    if len(mapped) > MOST_CHROMOSOMES:
        raise InputError(
            f"--loco solves the model once for each chromosome, and there are {len(mapped):,}. Name at most "
            f"{MOST_CHROMOSOMES} with --chromosomes, give the scaffolds the chromosome 0, or drop --loco."
        )
    return {names[code]: codes == code for code in mapped}


def scans(evaluator: Evaluator, chromosomes: dict[str, Flags], threshold: float) -> list[Scan]:
    """A scan for each fit. Each of these `chromosomes` is left out of the model to test its markers."""
    genomic = evaluator.relations.genotypes("A scan").recoded("vanraden", None)
    others = ~np.any([np.zeros(genomic.feature_count, bool), *chromosomes.values()], axis=0)
    found: dict[tuple[str, ...], Scan] = {}
    # The fit is that of a copy, so that its G is freed before the chromosomes' are formed.
    _add_tests(found, replace(evaluator), Panel(genomic, np.flatnonzero(others)), threshold)
    given = stated([scan.solution for scan in found.values()], evaluator.given)
    for name, members in chromosomes.items():
        log.info("Chromosome %s: %s markers", name, f"{members.sum():,}")
        with muted():
            without = replace(_without(evaluator, name, members), given=given)
            _add_tests(found, without, Panel(genomic, np.flatnonzero(members)), threshold)
    order = [trait.trait for trait in evaluator.traits]
    return sorted(found.values(), key=lambda scan: order.index(scan.solution.traits[0]))


def _without(evaluator: Evaluator, chromosome: str, members: Flags) -> Evaluator:
    """The evaluator with a weight of 0 for these markers in every relationship that is built from markers."""
    loaded = dict(evaluator.relations.loaded)

    def reduced(part: Levels) -> Levels:
        if not (part.kind and part.kind.on_markers):
            return part
        arguments = dict(loaded.get(part.settings, part.settings))
        arguments["weights"] = arguments.get("weights", 1.0) * ~members
        if not arguments["weights"].any():
            raise InputError(f"{part} has no markers outside chromosome {chromosome}. Drop --loco.")
        settings = (*part.settings, ("without", chromosome))
        loaded[settings] = arguments
        return part._replace(settings=settings)

    terms = tuple(term._replace(levels=tuple(map(reduced, term.levels))) for term in evaluator.spec.random)
    return replace(
        evaluator,
        spec=replace(evaluator.spec, random=terms),
        relations=replace(evaluator.relations, loaded=loaded),
        task=replace(evaluator.task, solver=evaluator.task.solver.replace("low-rank", "exact")),
    )


def _batches(evaluator: Evaluator) -> Iterator[tuple[list[Observations], Job]]:
    """The batches of traits to fit together, each with its first job.

    Each P is as large as V, so only the traits that share an eigendecomposition form a batch.
    """
    batches: dict[int, list[Job]] = {}
    for job in evaluator.jobs():
        batches.setdefault(id(job.model.shared if job.plan.solver.name == "eigen" else job), []).append(job)
    for jobs in batches.values():
        names = {name for job in jobs for name in job.model.traits}
        traits = [trait for trait in evaluator.traits if trait.trait in names]
        yield evaluator.traits if len(batches) == 1 else traits, jobs[0]


def _add_tests(
    found: dict[tuple[str, ...], Scan], evaluator: Evaluator, panel: Panel, threshold: float
) -> None:
    """Fit the model, and put the tests of the panel's markers into the scan of each fit."""
    for traits, job in _batches(evaluator):
        for evaluation in evaluator.evaluate(traits, evaluator.given, rough=bool(evaluator.given)):
            fits, of_fits = [], []
            for model, solution in zip(evaluation.models, evaluation.solutions, strict=True):
                if not solution.projection:
                    raise InputError(
                        f"A scan needs P, which {solution.solver} does not give. Change --solver."
                    )
                design = MarkerDesign.of(model, evaluator.columns, evaluator.relations)
                fits.append(Fit(design, solution.projection))
                if (key := tuple(model.traits)) not in found:
                    found[key] = _empty_scan(solution, design, panel.genomic)
                of_fits.append(found[key])
            if len(panel.markers):
                _test(of_fits, fits, panel, job, threshold)
            del evaluation, solution, fits  # P goes before the next one is made


def _empty_scan(solution: Solution, design: MarkerDesign, genomic: Genomic) -> Scan:
    markers = genomic.feature_count
    effect, se = np.full((2, markers, len(design.responses)), np.nan)
    estimates = Estimates(effect, se, np.full(markers, np.nan))
    return Scan(replace(solution, projection=None), design.responses, estimates, np.ones(markers, bool))


def _test(found: Sequence[Scan], fits: Sequence[Fit], panel: Panel, job: Job, threshold: float) -> None:
    """Test the panel's markers in fits that differ only in y."""
    exact: list[Floats] = []
    if not fits[0].projection.sketched:
        exact = exact_information(fits, panel, job.plan.solver.name == "eigen", job.plan.cost.memory)
    genotypes = panel.of(fits[0].design.individuals)
    estimable = fits[0].design.estimable(genotypes, fits[0].projection.results.model.fixed, job.task.seed)
    for index, (scan, fit) in enumerate(zip(found, fits, strict=True)):
        score = fit.design.marker_sums(genotypes, fit.projection.times(fit.projection.results.model.y))[
            ..., 0
        ]
        if exact:
            information = exact[index]
        else:
            information, scan.exact[panel.markers], error = approximated(
                fit, genotypes, score, estimable, job
            )
            scan.error = max(scan.error, error)
        scores = Scores(score, information, estimable)
        estimates = scores.estimates()
        for whole, part in zip(scan.estimates, estimates, strict=True):
            whole[panel.markers] = part
        significant = np.flatnonzero((estimates.minus_log10_p >= threshold).any(axis=1))
        for peak in _peaks(fit, genotypes, scores, significant, threshold):
            scan.peaks.append(peak._replace(marker=int(panel.markers[significant[peak.marker]])))


def _peaks(fit: Fit, genotypes: Coded, scores: Scores, among: Integers, threshold: float) -> list[Peak]:
    candidates = genotypes.chunk(among)

    def between(marker: int) -> Floats:
        columns = fit.design.columns(candidates.chunk(slice(marker, marker + 1)).dense().T)
        return fit.design.marker_sums(candidates, fit.projection.times(np.hstack(columns)))

    return peaks_of(
        Scores(scores.score[among], scores.information[among], scores.estimable[among]), between, threshold
    )
