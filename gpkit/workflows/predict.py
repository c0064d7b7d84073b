"""gpkit predict"""

import numpy as np

from gpkit.analysis.relations import Relations
from gpkit.data.labels import positions
from gpkit.formats.model_file import read_model
from gpkit.formats.model_parts import Part
from gpkit.model.predictor import Values, predict
from gpkit.model.spec import GENETIC
from gpkit.relationships.genomic import Genomic
from gpkit.relationships.geometry import on_one_centre
from gpkit.relationships.interface import Blocks
from gpkit.relationships.kernel import Kernelled
from gpkit.relationships.labelled import Labelled
from gpkit.reports.overview import NOT_INHERITED, best_animals
from gpkit.reports.tables import Roster, gebv_table, level_table
from gpkit.runtime.errors import InputError
from gpkit.workflows import inputs
from gpkit.workflows.cohort import candidate_cohort
from gpkit.workflows.options.models import PredictOptions
from gpkit.workflows.run import Run

OUTPUTS = (".gebv.tsv", ".levels.tsv", ".qc.tsv")


def work(options: PredictOptions, run: Run) -> None:
    model = read_model(run.reads(options.model))
    if options.population and not model.population_column:
        raise InputError(
            f"{options.model} was fitted without populations. Drop --population, or fit with it."
        )
    cohort = candidate_cohort(options, run, model.base, options.population or model.population_column)
    assert isinstance(cohort.relationship, Genomic)
    relations = Relations(
        cohort.ids, cohort.group, cohort.relationship, inputs.pedigree_of(options, run, cohort.ids)
    )
    values = Values.stacked([_predicted(part, relations, cohort.relationship) for part in model.parts])
    targets = [target for part in model.parts for target in part.predictors]
    places = positions(cohort.ids, model.recorded_ids)
    counts = {trait: np.append(own, 0)[places] for trait, own in model.record_counts.items()}
    roster = Roster(cohort.listed, cohort.ids, cohort.membership)
    gebv = gebv_table(roster, model.label, targets, values, counts)
    if any(target.level for target in targets):
        run.write("levels", level_table(roster, targets, values))
    run.write_findings()
    run.write("gebv", gebv)
    run.summary["additive"] = model.additive
    run.show(best_animals(gebv, "" if model.additive else NOT_INHERITED))


def _predicted(part: Part, relations: Relations, genomic: Genomic) -> Values:
    candidates: dict[str, Blocks] = {GENETIC: genomic}
    for name, stored in part.terms.items():
        if isinstance(stored, Kernelled):
            candidates[name] = Kernelled(stored.kernel, on_one_centre(genomic))
        elif isinstance(stored, Labelled):
            candidates[name] = relations.labelled(name)
    return predict(list(part.predictors.values()), candidates, part.terms, len(genomic))
