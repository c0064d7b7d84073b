"""gpkit simulate"""

from dataclasses import fields

import numpy as np

from gpkit.analysis.layers import TRAITS, LayerDesign, simulate_layers
from gpkit.data.labels import positions
from gpkit.formats import plink
from gpkit.reports.overview import Overview
from gpkit.runtime.errors import InputError
from gpkit.runtime.outputs import with_suffix
from gpkit.workflows.options.simulate import SimulateOptions
from gpkit.workflows.run import Run

OUTPUTS = (
    *(part + suffix for part in ("", ".candidates") for suffix in plink.SUFFIXES),
    *(".pheno.tsv", ".pedigree.tsv", ".animals.tsv"),
)


def work(options: SimulateOptions, run: Run) -> None:
    for suffix in OUTPUTS:
        if (path := with_suffix(options.out, suffix)).exists() and suffix not in run.earlier:
            raise InputError(f"{path} exists, and may be real data. Choose another --out, or delete it.")
    design = LayerDesign(**{own.name: getattr(options, own.name) for own in fields(LayerDesign)})
    simulation = simulate_layers(design, np.random.default_rng(options.seed))
    animals, truths = simulation.animals, [f"true_{trait}" for trait in TRAITS]

    for part, genotypes in simulation.panels.items():
        rows = positions(genotypes.ids, animals["id"])
        fam = {"sire": animals["sire"][rows], "dam": animals["dam"][rows], "sex": np.full(len(rows), 2)}
        paths = {suffix: run.outputs.path(part + suffix) for suffix in plink.SUFFIXES}
        plink.write_bed(paths, genotypes, fam, simulation.morgans)
    hens = positions(simulation.panels[""].ids, animals["id"])
    run.write(
        "pheno",
        {name: animals[name][hens] for name in ("id", "line", "generation", "hatch", *TRAITS, *truths)},
    )
    run.write("pedigree", {name: animals[name] for name in ("id", "sire", "dam")})
    run.write("animals", {name: animals[name] for name in ("id", "line", "sex", "generation", *truths)})

    counts = {"genotyped": len(hens), "candidates": options.candidates, "pedigree": len(animals["id"])}
    run.summary["counts"] = counts = counts | {"markers": options.markers}
    run.show(Overview("Simulated", {name: [count] for name, count in counts.items()}))
