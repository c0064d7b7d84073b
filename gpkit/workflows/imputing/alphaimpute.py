"""AlphaImpute2 (Whalen and Hickey 2020), which imputes from the pedigree and the population together.

It compiles itself at every start, so one process serves all chromosomes. It sees only numbered individuals.
"""

import importlib.metadata
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gpkit.data.genotypes import Genotypes
from gpkit.data.labels import positions
from gpkit.data.pedigree import Pedigree
from gpkit.numerics.arrays import Bytes, Floats, Integers, Texts
from gpkit.numerics.packed import MISSING, Calls
from gpkit.runtime import budget
from gpkit.runtime.errors import GpkitError, InputError
from gpkit.workflows.imputing.imputer import gist

NO_CALL = 9
GENERATIONS = 3  # Ancestors without genotypes count up to this far back.
SERVER = """
import contextlib, sys
from alphaimpute2.alphaimpute2 import main
for line in sys.stdin:
    sys.argv[1:] = line.split()
    with contextlib.redirect_stdout(None):
        main()
    print("done", flush=True)
"""


def installed() -> str:
    """The name and version of the installed AlphaImpute2. Raises InputError if there is none."""
    try:
        return f"AlphaImpute2 {importlib.metadata.version('alphaimpute2')}"
    except importlib.metadata.PackageNotFoundError:
        raise InputError(
            "impute needs AlphaImpute2 to use a pedigree. In gpkit's folder, run: pip install '.[impute]'. "
            "Or drop --pedigree, to impute with Beagle."
        ) from None


@dataclass(frozen=True)
class AlphaImpute:
    process: subprocess.Popen[bytes]
    folder: Path
    reference: Genotypes
    pedigree: Pedigree
    chromosome: Integers
    morgans: Floats
    seed: int

    @classmethod
    @contextmanager
    def started(
        cls,
        folder: Path,
        reference: Genotypes,
        pedigree: Pedigree,
        chromosome: Integers,
        morgans: Floats,
        seed: int,
    ) -> Iterator["AlphaImpute"]:
        command, pipe = (sys.executable, "-c", SERVER), subprocess.PIPE
        with (
            (folder / "errors").open("w") as errors,
            subprocess.Popen(command, 0, cwd=folder, stdin=pipe, stdout=pipe, stderr=errors) as process,
        ):
            try:
                yield cls(process, folder, reference, pedigree, chromosome, morgans, seed)
            finally:
                process.kill()

    def imputed(self, ids: Texts, calls: Calls, typed: Integers, wanted: Integers) -> Calls:
        numbers, blocks = self._write_pedigree(np.concatenate([self.reference.ids, ids])), []
        for chromosome in np.unique(self.chromosome[wanted]):
            markers = np.flatnonzero(self.chromosome == chromosome)
            on_chip = np.flatnonzero(self.chromosome[typed] == chromosome)
            counts = np.full((len(markers), len(ids)), MISSING, np.uint8)
            counts[typed[on_chip] - markers[0]] = calls.select_markers(on_chip).unpack()
            counts = np.hstack([self.reference.calls.select_markers(markers).unpack(), counts])
            filled = self._filled(numbers, counts, float(np.ptp(self.morgans[markers])))
            blocks.append(Calls.from_counts(filled[np.isin(markers, wanted), -len(ids) :]).packed)
        return Calls(np.concatenate(blocks), len(ids))

    def _write_pedigree(self, ids: Texts) -> Integers:
        """Write the individuals' near ancestry, and return their numbers in it."""
        pedigree = self.pedigree.with_founders(ids)
        kept = positions(ids, pedigree.ids)
        for _ in range(GENERATIONS):
            kept = np.union1d(kept, pedigree.parents[kept])
            kept = kept[kept >= 0]
        pedigree = pedigree.select(kept)
        np.savetxt(
            self.folder / "pedigree", np.column_stack([np.arange(len(kept)), pedigree.parents]) + 1, "%d"
        )
        return positions(ids, pedigree.ids) + 1

    def _filled(self, numbers: Integers, counts: Bytes, morgans: float) -> Bytes:
        """Impute one chromosome, and return its allele counts as markers x individuals."""
        cells = np.array([b" 0", b" 1", b" 2", b" %d" % NO_CALL])
        with (self.folder / "genotypes").open("wb") as file:
            for number, column in zip(numbers, counts.T, strict=True):
                file.write(b"%d%s\n" % (number, cells[column].tobytes()))
        settings = (
            f"-length {max(morgans, 0.01):.4f} -seed {self.seed} -maxthreads {budget.current().threads}"
        )
        assert self.process.stdin and self.process.stdout
        with suppress(BrokenPipeError):
            self.process.stdin.write(
                f"-genotypes genotypes -pedigree pedigree -out filled {settings}\n".encode()
            )
        if not self.process.stdout.readline():
            code, said = self.process.wait(), (self.folder / "errors").read_text(errors="replace")
            raise GpkitError(f"AlphaImpute2 failed with exit code {code}: {gist(said)}")
        with (self.folder / "filled.genotypes").open() as lines:
            rows = {number: np.array(calls, np.uint8) for number, *calls in map(str.split, lines)}
        return np.minimum(np.column_stack([rows[str(number)] for number in numbers]), MISSING)
