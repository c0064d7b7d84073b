"""Placing markers on the genetic map that the options name, or on that of the genotypes."""

from pathlib import Path

import numpy as np

from gpkit.data.genotypes import Markers, plain_chromosomes
from gpkit.data.labels import among, levels_of, positions
from gpkit.formats.genetic_map import GeneticMap, read_genetic_map
from gpkit.numerics.arrays import Floats, Integers, Texts
from gpkit.runtime.errors import InputError, some
from gpkit.runtime.progress import log
from gpkit.workflows.options.decisions import SelectOptions
from gpkit.workflows.options.impute import ImputeOptions
from gpkit.workflows.reading import genotype_inputs
from gpkit.workflows.run import Run

UNPLACED = {"0", "NA", "UN", "UNK", "UNKNOWN"}  # what maps call the chromosome of unplaced markers

MapOptions = SelectOptions | ImputeOptions


def genetic_map(
    markers: Markers,
    options: MapOptions,
    run: Run,
    usual_rate: float | None = None,
    fate: str = "taken as unlinked",
) -> tuple[Integers, Floats]:
    """Each marker's chromosome code and position in Morgans. An unplaced marker has -1 and NaN.

    `usual_rate` is the cM per Mb where the options give only base pairs. `fate` is that of unplaced markers.
    """
    chromosome, morgans = plain_chromosomes(markers.chromosome), np.full(len(markers), np.nan)
    base_pairs = np.where((chromosome != "0") & (markers.position > 0), markers.position, np.nan)
    rate = options.cm_per_mb
    for path in _map_paths(options, not np.isnan(base_pairs).all(), usual_rate):
        given = read_genetic_map(run.reads(path), options.encoding, options.missing, options.map_unit)
        _check_positions(given, options, usual_rate)
        found = np.flatnonzero((place := positions(markers.name, given.marker)) >= 0)
        rows = place[found]
        kept = np.where(given.chromosome[rows] == chromosome[found], base_pairs[found], np.nan)
        base_pairs[found] = np.where(given.base_pairs[rows] > 0, given.base_pairs[rows], kept)
        chromosome[found], morgans[found] = given.chromosome[rows], given.morgans[rows]
    if usual_rate and not rate and np.isnan(morgans).all():
        log.info("Without a genetic map, a megabase is taken as %g cM. --cm-per-mb changes that.", usual_rate)
        rate = usual_rate
    if rate:
        morgans = base_pairs * rate / 1e8
    placed = set(chromosome[morgans > 0]) - UNPLACED  # all at 0 means unknown, not one locus
    morgans[~among(chromosome, placed)] = np.nan
    _interpolate(morgans, base_pairs, np.where(np.isnan(base_pairs), "", chromosome))
    if 2 * (unplaced := np.isnan(morgans)).sum() > len(markers):
        raise InputError(
            f"{unplaced.sum():,} of the {len(markers):,} markers, such as {some(markers.name[unplaced], 3)}, "
            "have no place on the genetic map. Give a --map that has them."
        )
    run.findings.flagged("marker", markers.name[unplaced], f"not on the genetic map, so {fate}")
    names, codes = levels_of(np.where(unplaced, "", chromosome))
    length = sum(np.ptp(morgans[codes == code]) for code in range(len(names)))
    run.summary["map"] = {"chromosomes": len(names), "cm": 100 * length}
    log.info("Genetic map: %s cM on %d chromosomes", f"{100 * length:,.0f}", len(names))
    return codes, morgans


def _map_paths(options: MapOptions, has_positions: bool, usual_rate: float | None) -> list[Path]:
    """The maps to read. `has_positions` says whether the markers' base pairs are known without one."""
    if options.map:
        return [options.map]
    if options.cm_per_mb and has_positions:
        return []
    beside = {".bed": ".bim", ".ped": ".map", ".pgen": ".pvar"}
    paths = genotype_inputs.genotype_paths(options)
    maps = [path.with_suffix(beside.get(path.suffix, ".map")) for path in paths]
    if all(path.suffix in beside for path in paths) and all(path.exists() for path in maps):
        return maps
    if has_positions and usual_rate:
        return []
    if has_positions:
        raise InputError("--crosses needs a genetic map. Give --map, or --cm-per-mb to use the base pairs.")
    job = "impute" if isinstance(options, ImputeOptions) else "--crosses"
    raise InputError(
        f"{job} needs a genetic map, and the genotypes have no positions. Give --map with a table of "
        "marker, chromosome and cm, or with one of base pairs and --cm-per-mb."
    )


def _check_positions(given: GeneticMap, options: MapOptions, usual_rate: float | None) -> None:
    has_morgans, has_base_pairs = (not np.isnan(column).all() for column in (given.morgans, given.base_pairs))
    if options.cm_per_mb and not has_base_pairs:
        raise InputError(
            f"--cm-per-mb needs base pairs, and {given.source} has none. Drop it if the map is in "
            "centimorgans, or give --map-unit mb if it is in megabases."
        )
    if not (options.cm_per_mb or has_morgans or (usual_rate and has_base_pairs)):
        instead = "base pairs, and " if has_base_pairs else ""
        rate = ", or add --cm-per-mb with your species' rate, such as 1" if has_base_pairs else ""
        raise InputError(
            f"{given.source} has {instead}no genetic positions. Give --map with centimorgans{rate}."
        )


def _interpolate(morgans: Floats, base_pairs: Floats, chromosome: Texts) -> None:
    """Fill the gaps in `morgans` from the base pairs. A 0 after a positive position is PLINK's unknown."""
    for name in levels_of(chromosome)[0]:
        markers = np.flatnonzero(chromosome == name)
        markers = markers[np.argsort(base_pairs[markers], kind="stable")]
        morgans[markers[(morgans[markers] == 0) & (np.cumsum(morgans[markers] > 0) > 0)]] = np.nan
        known, gaps = markers[~np.isnan(morgans[markers])], markers[np.isnan(morgans[markers])]
        if len(known):
            morgans[gaps] = np.interp(base_pairs[gaps], base_pairs[known], morgans[known])
