"""The parts of a matrix that build-grm --part writes, and their merging."""

import hashlib
import shutil
from contextlib import ExitStack
from typing import BinaryIO

import numpy as np

from gpkit.formats.matrix_parts import JOINED, Part, checksum, parts_under
from gpkit.numerics.arrays import Array
from gpkit.relationships.interface import Relationship
from gpkit.runtime.errors import InputError
from gpkit.runtime.outputs import SUMMARY, with_suffix
from gpkit.runtime.progress import log, step
from gpkit.runtime.version import __version__
from gpkit.workflows.options.models import GrmOptions
from gpkit.workflows.reading.cohort import Cohort
from gpkit.workflows.run import Run

COPIED = (".qc.tsv", ".inbreeding.tsv")  # these files are the same in every part


def fingerprint(options: GrmOptions, cohort: Cohort, relationship: Relationship) -> str:
    """A digest of the matrix's data and settings, which is the same on any node and under any path."""
    arrays: list[Array] = []
    if genotypes := relationship.features:
        coded = genotypes.coded
        arrays += [coded.calls.packed, coded.group, coded.fill.round(9), coded.centre.round(9)]
    elif pedigree := relationship.descent:
        arrays += [pedigree.numerator.pedigree.parents, pedigree.places]
        arrays += [pedigree.metafounders.gamma.round(9)] if pedigree.metafounders else []
    settings = __version__, options.kind, options.add_diagonal, options.no_inbreeding
    digest = hashlib.sha256(repr((settings, cohort.ids.tolist(), cohort.families.tolist())).encode())
    for array in arrays:
        for band in np.array_split(array, 64):
            digest.update(np.ascontiguousarray(band).data)
    return digest.hexdigest()


def is_done(options: GrmOptions, matrix: str, run: Run) -> bool:
    """Whether an earlier run has finished this part, in which case this run publishes nothing."""
    part = Part.read(options.out)
    if part and part.matrix == matrix and part.is_intact():
        log.info("%s is complete and of these same inputs, so it stays as it is.", options.out)
        with_suffix(options.out, SUMMARY).touch()  # the merge goes by the latest part
        run.summary |= part.summary
        run.publishes = False
    return not run.publishes


def describe(options: GrmOptions, matrix: str, rows: slice, run: Run) -> None:
    """Put into the summary what a merge needs to check this part."""
    assert options.part
    written = [suffix for suffix in JOINED if suffix in run.outputs.suffixes]
    run.summary["part"] = {
        "index": options.part[0],
        "count": options.part[1],
        "rows": [rows.start + 1, rows.stop],
        "matrix": matrix,
        "checksums": {suffix: checksum(run.outputs.path(suffix)) for suffix in written},
    }


def merge(options: GrmOptions, matrix: str | None, run: Run) -> dict[str, object]:
    """Join the parts and return the matrix's figures. The fingerprint defaults to the latest part's."""
    found = list(parts_under(options.out))
    if not found:
        raise InputError(f"There is no finished part of {options.out}. Build them with --part 1/N and so on.")
    last = max(found, key=lambda part: part.finished)
    parts = sorted((part for part in found if part.count == last.count), key=lambda part: part.index)
    faults = {
        "Missing": sorted(set(range(1, last.count + 1)) - {part.index for part in parts}),
        f"Of other data or options than {'these' if matrix else f'part {last.index}'}": [
            part.index for part in parts if part.matrix != (matrix or last.matrix)
        ],
    }
    with ExitStack() as files, step("Merging", len(parts)) as advance:
        copies: dict[str, BinaryIO] = {}
        if not any(faults.values()) and not options.dry_run:
            copies = {
                suffix: files.enter_context(run.outputs.path(suffix).open("wb")) for suffix in last.checksums
            }
        damaged = faults["Damaged"] = []
        for part in parts:
            if not part.is_intact(copies):
                damaged.append(part.index)
            advance()
    if any(faults.values()):
        listed = " ".join(f"{fault}: {_ranges(indices)}." for fault, indices in faults.items() if indices)
        redo = _ranges(sorted({index for indices in faults.values() for index in indices}))
        raise InputError(
            f"The {last.count} parts of {options.out} cannot be merged. {listed} Run --part I/{last.count} "
            f"again for I in {redo}, or for all: parts that are right are not redone."
        )
    for suffix in COPIED:
        if (path := with_suffix(last.prefix, suffix)).is_file():
            shutil.copyfile(path, run.outputs.path(suffix))
    run.publishes = not options.dry_run
    run.summary |= {key: last.summary[key] for key in ("counts", "quality_control") if key in last.summary}
    run.summary["merged"] = {"parts": last.count, "matrix": last.matrix, "inputs": last.summary["inputs"]}
    log.info("All %d parts are there and agree. Once merged, they can be deleted.", last.count)
    return dict(last.summary["matrix"])


def _ranges(numbers: list[int]) -> str:
    """The numbers as ranges, as sbatch --array takes them."""
    runs = np.split(numbers, np.flatnonzero(np.diff(numbers) > 1) + 1)
    return ",".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)
