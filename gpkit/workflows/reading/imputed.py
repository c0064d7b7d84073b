"""Which individuals gpkit impute filled, and how well, from the tables that it left beside its genotypes."""

import numpy as np

from gpkit.data.labels import positions
from gpkit.formats.saved import Saved, run_prefix
from gpkit.numerics.arrays import Floats, Texts
from gpkit.runtime.outputs import SUMMARY, with_suffix
from gpkit.runtime.progress import log
from gpkit.workflows.options.genotypes import GenotypeOptions
from gpkit.workflows.reading.genotype_inputs import genotype_paths

CLOSE_ACCURACY = 0.95  # From this accuracy on, taking imputed calls as true hardly overstates a reliability.


def imputation_accuracy(options: GenotypeOptions, ids: Texts) -> Floats:
    """The masked accuracy of each individual's chip and population, or NaN for one that was not imputed.

    An individual's own score rests on too few calls.
    """
    accuracy = np.full(len(ids), np.nan)
    for path in genotype_paths(options):
        prefix = run_prefix(path)
        if not all(with_suffix(prefix, suffix).is_file() for suffix in (SUMMARY, ".individuals.tsv")):
            continue
        saved = Saved.read(prefix)
        if saved.summary["command"] != "impute" or path not in map(saved.path, saved.summary["outputs"]):
            continue
        table = saved.needed("individuals")
        places = positions(table.text("id"), ids)
        for row in saved.summary["accuracy"]:
            members = (table.numbers("chip") == row["chip"]) & (places >= 0)
            if table.has("population"):
                members &= table.labels("population") == row["population"]
            accuracy[places[members]] = max(row["accuracy"] or 0, 0)
    return accuracy


def warn_of_imputed(options: GenotypeOptions, ids: Texts) -> None:
    accuracy = imputation_accuracy(options, ids)
    if len(rough := accuracy[accuracy < CLOSE_ACCURACY]):
        log.warning(
            "%s individuals are imputed, at accuracies down to %.2f. This run takes their calls as true, so "
            "their reliabilities are too high. gpkit predict allows for imputation.",
            *(f"{len(rough):,}", rough.min()),
        )
