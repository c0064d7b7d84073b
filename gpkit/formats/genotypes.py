"""The genotype formats, by extension."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from gpkit.data.genotypes import Genotypes
from gpkit.formats import plink
from gpkit.runtime.errors import InputError


class GenotypeFormat(NamedTuple):
    read: Callable[[Path, str | None], Genotypes]
    files: Callable[[Path], list[Path]]  # the named one and its companions


FORMATS = {".bed": GenotypeFormat(plink.read_bed, plink.files_of)}


def format_of(path: Path) -> GenotypeFormat:
    for extension, own in FORMATS.items():
        if path.name.lower().endswith(extension):
            return own
    raise InputError(
        f"{path} does not end in {', '.join(FORMATS)}. Name the .bed itself or give its prefix to --bfile; "
        "plink2 --make-bed converts other formats."
    )
