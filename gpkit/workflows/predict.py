"""gpkit predict"""

import numpy as np

from gpkit.data.labels import positions
from gpkit.formats.model_file import read_model
from gpkit.model.predictor import predict
from gpkit.reports.overview import best_animals
from gpkit.reports.tables import Roster, gebv_table
from gpkit.runtime.errors import InputError
from gpkit.workflows.cohort import candidate_cohort
from gpkit.workflows.options.models import PredictOptions
from gpkit.workflows.run import Run

OUTPUTS = (".gebv.tsv", ".qc.tsv")


def work(options: PredictOptions, run: Run) -> None:
    model = read_model(run.reads(options.model))
    if options.population and not model.population_column:
        raise InputError(
            f"{options.model} was fitted without populations. Drop --population, or fit with it."
        )
    cohort = candidate_cohort(options, run, model.base, options.population or model.population_column)
    values = predict(list(model.predictors.values()), cohort.relationship, model.training)
    counts = np.pad(model.record_counts, ((0, 0), (0, 1)))[:, positions(cohort.ids, model.recorded_ids)]
    roster = Roster(cohort.listed, cohort.ids, cohort.membership)
    gebv = gebv_table(roster, list(model.predictors), model.label, values, counts)
    run.write_findings()
    run.write("gebv", gebv)
    run.show(best_animals(gebv))
