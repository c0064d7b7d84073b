"""The entry of a .model that predicts crosses: the tested parents with their genotypes, and the terms."""

import numpy as np

from gpkit.formats.archive import Arrays
from gpkit.formats.model_parts import PartReader, described_predictors, listed
from gpkit.model.spec import Parents
from gpkit.prediction.hybrids import Factor, HybridModel, ParentTerm
from gpkit.prediction.targets import Target
from gpkit.relationships.genomic import Genomic
from gpkit.relationships.interface import Entry

STORABLE = {("genomic", ()), ("independent", ())}  # the kinships that follow from genotypes and IDs alone


def described_hybrids(model: HybridModel, arrays: Arrays) -> Entry:
    def factor(side: Factor | None) -> Entry | None:
        if not side:
            return None
        return {"relationship": side.kinship[0], "parents": arrays.add("hybrids/parents", side.parents)}

    assert model.genotypes
    return {
        "columns": list(model.design.columns),
        "diallel": model.design.diallel,
        "parents": model.parents.tolist(),
        "pools": arrays.add("hybrids/pools", model.pools),
        "genotypes": model.genotypes.described(arrays),
        "terms": {name: list(map(factor, term.factors)) for name, term in model.terms.items()},
        "records": {
            trait: arrays.add("hybrids/records", pairs.ravel()) for trait, pairs in model.records.items()
        },
        "predictors": described_predictors(model.predictors, arrays),
    }


def read_hybrids(entry: Entry, reader: PartReader) -> HybridModel:
    """Read a hybrid model from its entry. A wrong shape or index raises one of archive.DAMAGE."""
    parents = listed(entry["parents"])
    first, second = listed(entry["columns"], 2)
    design = Parents((first, second), bool(entry["diallel"]))
    pools = reader.indices(entry["pools"], len(parents), 1 if design.diallel else 2)

    def factor(side: Entry | None) -> Factor | None:
        if not side:
            return None
        return Factor((side["relationship"], ()), reader.indices(side["parents"], None, len(parents)))

    terms = {
        name: ParentTerm((factor(left), factor(right))) for name, (left, right) in entry["terms"].items()
    }
    if any(len({len(side.parents) for side in term.factors if side}) != 1 for term in terms.values()):
        raise ValueError("a term's parents do not match")
    records = {
        trait: reader.indices(name, None, len(parents)).reshape(2, -1)
        for trait, name in entry["records"].items()
    }
    genotypes = Genomic.read(entry["genotypes"], reader)
    model = HybridModel(design, parents, pools, terms, reader.predictors(entry, terms), records, genotypes)
    needed = {Target(trait, kind=kind) for trait in records for kind in ("gebv", "total")}
    fits = len(genotypes) == len(set(parents)) and len(np.unique(pools)) == 2 - design.diallel
    if not (fits and set(model.kinships) <= STORABLE and needed <= set(model.predictors)):
        raise ValueError("its hybrids do not match their parents")
    return model
