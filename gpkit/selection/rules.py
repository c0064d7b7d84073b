"""Rules that name a group of animals, such as generation=5 or born<2020-01-01."""

import operator
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gpkit.data.labels import levels_of, texts
from gpkit.data.records import Attributes
from gpkit.data.table import plain_label
from gpkit.numerics.arrays import Flags, Texts
from gpkit.runtime.errors import InputError, some
from gpkit.validation.schemes import times_of

RULE = re.compile(r"\s*([^<>=]+?)\s*([<>]=?|==?)\s*([^<>=]+?)\s*")
ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


@dataclass(frozen=True)
class Rules:
    """The rules of one flag, all of which an animal must meet."""

    flag: str
    parts: tuple[tuple[str, ...], ...]  # column, comparison, value

    @classmethod
    def of(cls, flag: str, rules: Sequence[str]) -> "Rules":
        parts = []
        for rule in rules:
            if not (match := RULE.fullmatch(rule)):
                raise InputError(f"{flag} needs COLUMN=VALUE or 'COLUMN>=VALUE', in quotes, not '{rule}'.")
            parts.append(match.groups())
        return cls(flag, tuple(parts))

    @classmethod
    def of_candidates(cls, rules: Sequence[str]) -> "Rules":
        return cls.of("--candidates", [rule for rule in rules if rule.casefold() != "all"])

    @property
    def columns(self) -> list[str]:
        return [part[0] for part in self.parts]

    def apply(self, attributes: Attributes, ids: Texts) -> tuple[Flags, Flags]:
        """The animals that meet the rules, and those that might if a cell were not missing."""
        meets, might = np.ones(len(ids), bool), np.ones(len(ids), bool)
        for column, comparison, value in self.parts:
            labels, where = attributes.labels(column, ids), f"{self.flag} {column}{comparison}{value}"
            known = f"The individuals' {column} has {some(levels_of(labels)[0], 12) or 'no value'}."
            times = times_of(labels, plain_label(value), where)
            if times is not None:
                holds = ORDERS.get(comparison, operator.eq)(times[:-1], times[-1])
            elif comparison in ORDERS:
                raise InputError(f"{where}: {comparison} needs numbers or dates such as 2024-03-31. {known}")
            else:
                holds = texts(label.casefold() for label in labels) == plain_label(value).casefold()
            meets &= holds
            might &= holds | (labels == "")
            if not meets.any():
                raise InputError(f"{where} leaves no individual. {known}")
        return meets, might & ~meets
