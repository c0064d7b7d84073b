"""Beagle (Browning, Zhou and Browning 2018), run as a program.

It works in a scratch folder on numbered individuals and markers, and sees no name or path of the user's.
"""

import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gpkit.data.genotypes import Markers
from gpkit.data.labels import texts
from gpkit.formats.genotypes import Reading
from gpkit.formats.vcf import read_vcf
from gpkit.formats.vcf_writing import write_vcf
from gpkit.numerics.arrays import Floats, Integers, Texts
from gpkit.numerics.packed import Calls
from gpkit.runtime import budget
from gpkit.runtime.errors import GpkitError, InputError
from gpkit.runtime.progress import muted
from gpkit.workflows.imputing.imputer import gist

INSTALL = "Install Beagle 5, as with apt install beagle, or name its .jar with --beagle"
VERSION = re.compile(r"beagle\S*\.jar \(version (([0-9]+)\.[0-9]+)\)", re.IGNORECASE)
BASES_PER_MORGAN = 1e8  # Beagle's rate where it has no map
LONGEST_MORGANS = 20  # Beagle's positions end at 2^31.
HEAP_SHARE = 0.6  # Java's heap may take this share of the run's memory.


@dataclass(frozen=True)
class Program:
    command: tuple[str, ...]
    name: str  # Beagle's name and version

    @classmethod
    def found(cls, path: Path | None) -> "Program":
        if path and not path.is_file():
            raise InputError(f"There is no {path}. {INSTALL}.")
        is_jar = path is not None and path.suffix.lower() == ".jar"
        if not (program := shutil.which("java" if is_jar else path.absolute() if path else "beagle")):
            if is_jar:
                raise InputError(f"{path} needs Java, and there is no java on the PATH. Install Java.")
            cause = (
                f"{path} is not a program"
                if path
                else "Without --pedigree, impute runs Beagle, and there is no beagle on the PATH"
            )
            raise InputError(f"{cause}. {INSTALL}.")
        command = (
            str(Path(program).absolute()),
            *(("-jar", str(path.absolute())) if path and is_jar else ()),
        )
        said = _output_of(command, None)[1]
        if not (match := VERSION.search(said)) or int(match[2]) < 5:
            raise InputError(f"{path or program} does not start as Beagle 5 does: '{gist(said)}'. {INSTALL}.")
        return cls(command, f"Beagle {match[1]}")


@dataclass(frozen=True)
class Beagle:
    program: Program
    folder: Path
    markers: Markers
    settings: tuple[str, ...]
    dosages: bool

    @classmethod
    def on_map(
        cls,
        program: Program,
        folder: Path,
        chromosome: Integers,
        morgans: Floats,
        ne: int,
        seed: int,
        dosages: bool,
    ) -> "Beagle":
        """Set up Beagle for markers that are sorted by chromosome, and on each by their Morgans."""
        first, places = np.searchsorted(chromosome, chromosome), np.arange(len(chromosome))
        if (longest := (morgans := morgans - morgans[first]).max()) > LONGEST_MORGANS:
            raise InputError(
                f"A chromosome of the map is {100 * longest:,.0f} cM long, and impute takes up to "
                f"{100 * LONGEST_MORGANS:,}. Check --map-unit and --cm-per-mb."
            )
        position = np.rint(BASES_PER_MORGAN * morgans).astype(np.int64) + places - first + 1  # all distinct
        alleles = (np.full(len(places), letter, object) for letter in "CA")
        markers = Markers(
            texts(f"m{place}" for place in places), texts(map(str, chromosome + 1)), position, *alleles
        )
        # One window holds a chromosome. A sparse chip has too few markers in Beagle's usual 40 cM.
        window = 100 * position.max() / BASES_PER_MORGAN + 10
        settings = f"window={window:.0f}", f"ne={ne}", f"seed={seed}", f"nthreads={budget.current().threads}"
        return cls(program, folder, markers, settings, dosages)

    def phase(self, reference: Calls) -> None:
        self._write("reference", reference, self.markers)
        self._run("gt=reference.vcf.gz", "out=phased")

    def imputed(self, ids: Texts, calls: Calls, typed: Integers, wanted: Integers) -> Calls:
        self._write("chip", calls, self.markers.select(typed))
        unwanted = np.delete(self.markers.name, wanted)
        (self.folder / "unwanted.txt").write_text("".join(f"{name}\n" for name in unwanted))
        self._run("gt=chip.vcf.gz", "ref=phased.vcf.gz", "excludemarkers=unwanted.txt", "out=filled")
        with muted():
            filled = read_vcf(
                self.folder / "filled.vcf.gz", Reading(vcf_field="ds" if self.dosages else "gt")
            )
        if len(filled.ids) != len(ids) or not np.array_equal(filled.markers.name, self.markers.name[wanted]):
            raise GpkitError("Beagle returned other individuals or markers than it was given.")
        return filled.calls

    def _write(self, name: str, calls: Calls, markers: Markers) -> None:
        ids = texts(f"{name}{number}" for number in range(calls.animals))
        write_vcf(self.folder / f"{name}.vcf.gz", ids, markers, calls)

    def _run(self, *arguments: str) -> None:
        code, said = _output_of((*self.program.command, *arguments, *self.settings), self.folder)
        if "OutOfMemoryError" in said:
            raise InputError(
                "Beagle ran out of memory. Raise --memory, or impute some --chromosomes at a time."
            )
        if code:
            raise GpkitError(f"Beagle failed with exit code {code}: {gist(said)}")


def _output_of(command: tuple[str, ...], folder: Path | None) -> tuple[int, str]:
    """Run Beagle for its exit code and output. The heap limit goes by the environment, to pass a wrapper."""
    heap = f"-Xmx{int(HEAP_SHARE * budget.current().memory) // 2**20}m"
    environment = os.environ | {"JAVA_TOOL_OPTIONS": f"{heap} {os.environ.get('JAVA_TOOL_OPTIONS', '')}"}
    try:
        done = subprocess.run(
            command, cwd=folder, env=environment, stdin=subprocess.DEVNULL, capture_output=True, check=False
        )
    except OSError as error:
        raise InputError(f"Cannot start {command[0]}: {error.strerror}. {INSTALL}.") from error
    return done.returncode, (done.stdout + done.stderr).decode(errors="replace")
