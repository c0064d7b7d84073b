"""Numbers as they are written in different countries."""

import re

NUMBER = re.compile(r"[-+]?([0-9]+(?:[.,][0-9]*)?|[.,][0-9]+)([eE][-+]?[0-9]+)?")  # without separators
ZERO = re.compile(r"0+([.,]0+)?")
SPACERS = " '\u2019\u00a0\u202f\u2009"  # these stand between thousands under either decimal mark
OTHER_MARK = {".": ",", ",": "."}
SIGN = "[-+\u2212]?"
WRITTEN = {
    mark: re.compile(
        rf"{SIGN}(?:(?:[0-9]+(?:[{mark}][0-9]*)?|[{mark}][0-9]+)(?:[eE]{SIGN}[0-9]+)?"
        rf"|[1-9][0-9]{{0,2}}([{other}{SPACERS}])[0-9]{{3}}(?:\1[0-9]{{3}})*(?:[{mark}][0-9]*)?)"
    )
    for mark, other in OTHER_MARK.items()
}
TO_PLAIN = {mark: str.maketrans(f"{mark}\u2212", ".-", other + SPACERS) for mark, other in OTHER_MARK.items()}


def is_number(cell: str) -> bool:
    return bool(WRITTEN["."].fullmatch(cell) or WRITTEN[","].fullmatch(cell))


def needs_mark(cell: str, mark: str) -> bool:
    """Whether a cell is a number with this decimal mark, but not with the other: 1,5 but not 1,500."""
    return bool(WRITTEN[mark].fullmatch(cell)) and not WRITTEN[OTHER_MARK[mark]].fullmatch(cell)


def value_of(cell: str, mark: str) -> float:
    """A cell's number, or infinity if it is not a number with this decimal mark."""
    if not WRITTEN[mark].fullmatch(cell):
        return float("inf")
    return float(cell.translate(TO_PLAIN[mark]))


class Precise(float):
    """A number that a table holds to 15 digits, since a later run needs more than the usual eight."""
