"""The bytes of BCF 2.2, as the VCF specification has them: a header of text, and typed records."""

import re
import struct
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

import numpy as np

from gpkit.formats.lines import LONGEST_LINE
from gpkit.numerics.arrays import Array

MAGIC = b"BCF\2\2"
TYPES = {0: "i1", 1: "i1", 2: "<i2", 3: "<i4", 5: "<f4", 7: "u1"}  # 0 has no values, and 7 is text
DTYPES = {code: np.dtype(name) for code, name in TYPES.items()}
COUNT_FOLLOWS = 15
LENGTHS = struct.Struct("<II")  # the bytes of a record's shared part, and of its part for the samples
SITE = struct.Struct("<ii10xHI")  # the contig, the position from 0, and counts of alleles, keys and samples
DEFINITION = re.compile(rb"^##(contig|FILTER|INFO|FORMAT)=<(.*)> *\r?$", re.MULTILINE)
ATTRIBUTE = re.compile(rb'(\w+)=("(?:[^"\\]|\\.)*"|[^,]*)')
DAMAGE = (struct.error, ValueError, LookupError)


class Record(NamedTuple):
    chromosome: bytes
    position: int
    name: bytes
    alleles: list[bytes]  # REF, and then those of ALT
    fields: dict[str, Array]  # samples x values, for each key of FORMAT


class BcfFile:
    """A reader of decompressed BCF, from after its MAGIC. Damaged bytes raise one of DAMAGE, or EOFError."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        text = self._read(int.from_bytes(self._read(4), "little")).rstrip(b"\0\r\n")
        self.samples = text[text.rindex(b"\n#CHROM\t") :].split(b"\t")[9:]
        contigs, keys = dict[bytes, int](), {b"PASS": 0}
        for kind, definition in DEFINITION.findall(text):
            attributes, numbers = dict(ATTRIBUTE.findall(definition)), contigs if kind == b"contig" else keys
            numbers.setdefault(attributes[b"ID"], int(attributes.get(b"IDX", len(numbers))))
        self._contigs = {number: name for name, number in contigs.items()}
        self._keys = {number: name.decode("latin-1") for name, number in keys.items()}

    def records(self) -> Iterator[Record]:
        while lengths := self._file.read(LENGTHS.size):
            shared, of_samples = LENGTHS.unpack(lengths)
            yield self._record(self._read(shared), self._read(of_samples))

    def _read(self, size: int) -> bytes:
        if size > LONGEST_LINE or len(data := self._file.read(size)) < size:
            raise EOFError("it is damaged or cut short")
        return data

    def _record(self, shared: bytes, of_samples: bytes) -> Record:
        contig, position, alleles, counts = SITE.unpack_from(shared)
        (keys, samples), at, words = divmod(counts, 2**24), SITE.size, []
        if samples != len(self.samples) or not alleles:
            raise ValueError("a record does not agree with the header")
        for _ in range(1 + alleles):
            word, at = _typed(shared, at)
            words.append(word.tobytes().rstrip(b"\0"))
        fields, at = {}, 0
        for _ in range(keys):
            (key,), at = _typed(of_samples, at)
            values, at = _typed(of_samples, at, samples)
            fields[self._keys[key]] = values.reshape(samples, -1)
        return Record(self._contigs[contig], position + 1, words[0] or b".", words[1:], fields)


def _typed(data: bytes, at: int, samples: int = 1) -> tuple[Array, int]:
    """The values of `samples` samples after the byte of count and type at `at`, and where they end."""
    (count, code), at = divmod(data[at], 16), at + 1
    if count == COUNT_FOLLOWS:
        end = at + 1 + DTYPES[data[at] % 16].itemsize
        count, at = int.from_bytes(data[at + 1 : end], "little"), end
    values = np.frombuffer(data, DTYPES[code], count * samples, at)
    return values, at + values.nbytes
