"""The bytes that each way of `system.py` needs beside the relationships. The planner reads them too."""


def record_space_bytes(records: int) -> int:
    return 18 * records**2


def rotation_bytes(animals: int, cells: int = 0, gaps: int = 0) -> int:
    """Of the table of traits by animals, whose gaps are cells without a record."""
    return 32 * animals**2 + 48 * cells * gaps


def separated_bytes(records: int, width: int, reliabilities: bool) -> int:
    """`width` counts the lines, and the records of the largest environment."""
    return 14 * records**2 * reliabilities + 80 * records * width
