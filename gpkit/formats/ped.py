"""PLINK's .ped, with its .map."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from gpkit.data.collecting import collected, in_blocks
from gpkit.data.genotypes import Genotypes
from gpkit.formats import text_loops
from gpkit.formats.genotypes import Reading, companion
from gpkit.formats.letters import Letters
from gpkit.formats.lines import decoded, line_error, lines_of
from gpkit.formats.marker_rows import genotypes_of
from gpkit.formats.plink import FAM_COLUMNS, read_map
from gpkit.numerics.arrays import Array, Bytes

NO_CALL = b"0N."


def read_ped(path: Path, reading: Reading) -> Genotypes:
    markers = read_map(map_path := companion(path, ".map"), reading.encoding)
    count, leading = len(markers), len(FAM_COLUMNS)
    letters, marker_of = Letters(path, NO_CALL, count), np.arange(count, dtype=np.int32)
    spaced_letters = text_loops.loop_for(path, text_loops.spaced_letters)
    families, ids = list[bytes](), list[bytes]()

    def alleles_in(number: int, text: bytes) -> Array:
        if spaced_letters(text, single := np.empty(2 * count, np.uint8)):
            return single
        cells = text.split()
        if len(cells) == 2 * count:
            return letters.coded(cells)
        if len(cells) == count and set(map(len, cells)) == {2}:
            return np.frombuffer(b"".join(cells), np.uint8)
        raise line_error(
            path,
            number,
            f"{len(cells):,} cells after the first {leading}, but the {count:,} markers of {map_path} need "
            "two alleles each. Is the file cut short, or the map from another set",
        )

    def rows() -> Iterator[Bytes]:
        for number, line in lines_of(path):
            if not line.startswith(b"#"):
                cells = line.split(None, leading)
                alleles = alleles_in(number, cells[leading].rstrip() if len(cells) > leading else b"")
                families.append(cells[0])
                ids.append(cells[1])
                yield letters.counts(alleles, marker_of)

    calls = collected(str(path), in_blocks(rows()), by_animal=True)
    id_texts, family_texts = (decoded(path, own, reading.encoding) for own in (ids, families))
    return letters.named(genotypes_of(path, id_texts, markers, calls, family_texts), reading.encoding)
