"""gpkit blend: the weighted average of several models' values, and what it gains."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations, compress

import numpy as np

from gpkit.data.labels import among, positions, repeated
from gpkit.data.table import Table
from gpkit.data.values import BASE_COLUMNS, refuse_unlike_bases
from gpkit.formats.delimited import read_table
from gpkit.formats.saved import Saved
from gpkit.numerics.arrays import Array, Floats
from gpkit.reports.columns import from_rows, stacked
from gpkit.reports.metrics import Row
from gpkit.reports.overview import NOT_INHERITED, Overview, best_animals
from gpkit.runtime.errors import InputError, some
from gpkit.runtime.outputs import PAGE, SUMMARY, with_suffix
from gpkit.validation.blending import BETAS, HeldOut
from gpkit.validation.scores import NEGLIGIBLE
from gpkit.workflows.options.validation import BlendOptions
from gpkit.workflows.reading.inputs import id_register
from gpkit.workflows.reading.ploidy import stated_inheritance
from gpkit.workflows.reading.value_tables import is_additive
from gpkit.workflows.run import Run

OUTPUTS = (*(f".{name}.tsv" for name in ("gebv", "weights", "curve", "qc")), PAGE)
WEIGHT_COLUMNS = ("trait", "model", "weight", "correlation", "gain", "lower", "upper")


@dataclass(frozen=True)
class Validation:
    predictions: Table
    training: str

    @property
    def has_groups(self) -> bool:
        return self.predictions.has("group")


def work(options: BlendOptions, run: Run) -> None:
    _check(options)
    paths = [
        path if path.is_file() or path.suffix == ".tsv" else with_suffix(path, ".gebv.tsv")
        for path in options.tables
    ]
    sources = _on_common_rows(
        [read_table(run.reads(path), ("gebv", "trait"), missing=("NA",)) for path in paths],
        options,
        run,
    )
    models = [table.text("model")[0] if table.has("model") else table.source for table in sources]
    validation = _validation(options, models, run)
    trait, values = sources[0].text("trait"), np.array([table.numbers("gebv") for table in sources])
    blend, rows, curves, verdicts = np.zeros(len(trait)), list[Row](), list[Row](), {}
    is_used = np.zeros(len(paths), bool)
    for name in dict.fromkeys(trait):
        weights = np.array(options.weights)
        figures = [dict.fromkeys(WEIGHT_COLUMNS[3:], np.nan)] * (len(models) + 1)
        if validation:
            held_out = HeldOut.of(validation.predictions, name, validation.training, models)
            weights, figures = weights if options.weights else held_out.weights(), _figures(held_out, options)
            curves += [
                {"trait": name, "training": validation.training} | row for row in _curves(held_out, models)
            ]
            verdicts[name] = _verdict(name, models, figures, not options.weights, validation.has_groups)
        labelled = zip([*models, options.name], [*weights, np.nan], figures, strict=True)
        rows += [{"trait": name, "model": model, "weight": w, **row} for model, w, row in labelled][
            : None if validation else -1
        ]
        blend[trait == name] = weights[weights > 0] @ values[weights > 0][:, trait == name]
        is_used |= weights > 0

    gebv = _blended_table(sources, blend, options.name)
    run.summary["counts"] = {"animals": len(set(gebv["id"])), "without_value": int(np.isnan(blend).sum())}
    run.summary["blend"] = {"models": models, "learned": not options.weights, "verdicts": verdicts}
    run.summary["additive"] = additive = all(map(is_additive, compress(paths, is_used)))
    for path in paths:
        run.summary |= stated_inheritance(path)
    run.write("weights", from_rows(rows, WEIGHT_COLUMNS))
    run.write_findings()
    run.write("gebv", gebv)
    if validation:
        run.summary["blend"] |= {"training": validation.training, "within_groups": validation.has_groups}
        run.write("curve", from_rows(curves, list(curves[0])))
        run.write_page()
    shown = WEIGHT_COLUMNS[: 4 if validation else 3]
    run.show(Overview("Weights", from_rows(rows, shown), "\n".join(verdicts.values())))
    run.show(best_animals(gebv, "" if additive else NOT_INHERITED))


def _check(options: BlendOptions) -> None:
    if len(options.tables) < 2:
        raise InputError("Give two or more tables of breeding values.")
    if not options.weights and not options.validation:
        raise InputError("Give --weights, such as 0.7,0.3, or --validation PREFIX to learn them.")
    if options.training and not options.validation:
        raise InputError("--training goes with --validation.")
    if options.weights and (
        len(options.weights) != len(options.tables) or abs(sum(options.weights) - 1) > 0.011
    ):
        raise InputError(
            f"--weights needs {len(options.tables)} numbers, one for each table, with a sum of 1."
        )


def _on_common_rows(sources: list[Table], options: BlendOptions, run: Run) -> list[Table]:
    """The rows that all tables have, in the order of the first table."""
    register = id_register(options, run)
    ids = [register.admit(table.source, table.text(table.id_column()), table.lines) for table in sources]
    keys = [
        list(zip(animals, table.text("trait"), strict=True))
        for animals, table in zip(ids, sources, strict=True)
    ]
    for table, pairs in zip(sources, keys, strict=True):
        if (twice := repeated(pairs)).any():
            animal, trait = pairs[twice.argmax()]
            raise InputError(
                f"{table.source} has {animal} more than once for {trait}. Give one model to a table."
            )
    shared = set(keys[0]).intersection(*keys[1:])
    for table, pairs in zip(sources, keys, strict=True):
        others = [f"{animal} ({trait})" for animal, trait in pairs if (animal, trait) not in shared]
        if others and not (options.intersect and shared):
            remedy = "Give --intersect to blend what all have." if shared else "They have nothing in common."
            raise InputError(
                f"{table.source} has {len(others):,} rows that another table lacks: {some(others, 3)}. "
                + remedy
            )
        run.findings.removed("animal", others, f"in {table.source}, but not in all tables")
    order = [key for key in keys[0] if key in shared]
    sources = [table.select(positions(order, pairs)) for table, pairs in zip(sources, keys, strict=True)]
    for table in sources[1:]:
        _refuse_other_populations(sources[0], table)
    return sources


def _refuse_other_populations(first: Table, second: Table) -> None:
    """Refuse tables that put an individual in different populations or pools, from which values deviate."""
    refuse_unlike_bases(first, second)
    for column in filter(first.has, BASE_COLUMNS):
        ours, theirs = first.labels(column), second.labels(column)
        if (differs := (ours != theirs) & (ours != "") & (theirs != "")).any():
            animals = some(dict.fromkeys(first.text(first.id_column())[differs]), 3)
            raise InputError(f"{first.source} and {second.source} have {animals} in different {column}s.")


def _validation(options: BlendOptions, models: list[str], run: Run) -> Validation | None:
    if not options.validation:
        return None
    saved = Saved.read(options.validation)
    run.reads(saved.path(SUMMARY))
    if "validation" not in saved.summary:
        raise InputError(
            f"{options.validation} is a run of gpkit {saved.summary['command']}, not of validate."
        )
    known, sets = saved.summary["validation"]["models"], saved.summary["validation"]["training"]
    if repeated(models).any() or not among(models, known).all():
        raise InputError(
            f"The tables hold the models {some(models, 10)}, and {options.validation} has validated "
            f"{some(known, 10)}. Each table needs a different one of those in its model column."
        )
    chosen = [
        name
        for name in sets
        if not options.training
        or set(name.casefold().split("+")) == set(options.training.casefold().split("+"))
    ]
    if not chosen:
        raise InputError(
            f"{options.validation} has the training sets {some(sets, 12)}, not {options.training}."
        )
    run.reads(saved.path(".predictions.tsv"))
    return Validation(saved.needed("predictions"), chosen[-1])


def _figures(held_out: HeldOut, options: BlendOptions) -> list[Row]:
    """Each model's correlation and the blend's gain over it, and then the blend's correlation."""
    rng, given = np.random.default_rng(options.seed), np.array(options.weights) if options.weights else None
    return [gain._asdict() for gain in held_out.gains(given, options.bootstrap, rng)]


def _curves(held_out: HeldOut, models: list[str]) -> Iterator[Row]:
    for first, second in combinations(range(len(models)), 2):
        for population, curve in held_out.curves(first, second).items():
            where = {"population": population, "model1": models[first], "model2": models[second]}
            yield from (
                where | {"beta": beta, "correlation": r} for beta, r in zip(BETAS, curve, strict=True)
            )


def _verdict(trait: str, models: list[str], figures: list[Row], learned: bool, has_groups: bool) -> str:
    """A sentence that compares a blend with the best single model.

    The best single model is picked with hindsight and learned weights are not, so their loss is no evidence.
    """
    rated = [
        (figure["correlation"], model, figure)
        for model, figure in zip(models, figures, strict=False)
        if not np.isnan(figure["gain"])
    ]
    if not rated:
        return (
            f"For {trait}, the validation has too few individuals or constant records, and cannot judge a "
            "blend."
        )
    r, model, figure = max(rated, key=lambda row: row[0])
    judgement = "a gain beyond noise" if figure["lower"] > NEGLIGIBLE else "no gain beyond noise"
    if figure["upper"] < -NEGLIGIBLE and not learned:
        judgement = "a loss beyond noise"
    where = f"{trait} within groups" if has_groups else trait
    return (
        f"For {where}, the blend has a predictive correlation of {figures[-1]['correlation']:.3f}, against "
        f"{r:.3f} for the best single model, {model}: {judgement} (95% interval {figure['lower']:+z.3f} to "
        f"{figure['upper']:+z.3f})."
    )


def _blended_table(sources: list[Table], blend: Floats, label: str) -> dict[str, Array]:
    """The blend's .gebv.tsv. It has no reliabilities, since the average of its parts' would be wrong."""
    first = sources[0]
    table = {"id": first.text(first.id_column()), "trait": first.text("trait"), "model": label, "gebv": blend}
    counts = [np.nan_to_num(source.numbers("records")) for source in sources if source.has("records")]
    table |= {"reliability": np.nan, "records": np.max(counts, axis=0).astype(int) if counts else np.nan}
    table |= {column: first.labels(column) for column in filter(first.has, BASE_COLUMNS)}
    return stacked([table])
