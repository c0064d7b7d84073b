"""Whether a trial has enough replicates to tell an entry's own effect from the residual."""

from collections import Counter

from gpkit.numerics.arrays import Array

FEWEST_REPEATS = 5  # This many lines or crosses must have several plots.


def has_replicates(*columns: Array) -> bool:
    """Whether several entries, or half of them, have more than one row. The columns name each row's entry."""
    plots = Counter(zip(*columns, strict=True))
    return sum(count > 1 for count in plots.values()) >= min(FEWEST_REPEATS, len(plots) / 2)
