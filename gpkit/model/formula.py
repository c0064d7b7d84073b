"""The parser of --formula and --residual, whose grammar is lme4's (Bates et al. 2015).

Python's parser finds the structure. Each name becomes a placeholder first, so that keywords such as yield
can be columns, and nothing that the user wrote is ever evaluated.
"""

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import combinations, pairwise
from typing import Any, NamedTuple

from gpkit.model.spec import (
    COMMON,
    COVARIANCES,
    CURVES,
    MARKER,
    SIMILARITY,
    UNKNOWN_PARENTS,
    FixedTerm,
    Levels,
    Term,
    Variable,
)
from gpkit.relationships.catalogue import LARGEST_DEGREE, RELATIONSHIPS, SPLINE_PARTS
from gpkit.runtime.errors import InputError, did_you_mean, some

TOKEN = re.compile(
    r"""\s*(?:(?P<number>-?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?(?![\w.]))|(?P<name>[\w.]+|`[^`]+`)"""
    r"""|(?P<text>"[^"]*"|'[^']*')|(?P<sign>[~+:*/|(),=])|(?P<other>\S))"""
)
SIGNS = {"~": "<", ":": "**"}  # Python's operators that bind as these do in R
LONGEST = 2000  # the most tokens of a formula
MOST_CROSSED = 6  # the factors of a * b * ..., which make 63 terms
MOST_FACTORS = 10  # the most factors of fa()
BASES = (*CURVES, *(name for name in COVARIANCES if name not in (COMMON, SIMILARITY)))
FIXED_FUNCTIONS = (*CURVES, MARKER, UNKNOWN_PARENTS)
ODD_NAME = "Put an odd name in `backquotes`."
HABITS = {  # what users of lme4 and ASReml type, and what serves here
    **dict.fromkeys(("log", "sqrt", "exp", "scale"), "Add the transformed values to the table as a column."),
    **dict.fromkeys(("i", "poly", "pol", "^"), "A polynomial is legendre(x, 2), and an interaction is a:b."),
    **dict.fromkeys(("factor", "as.factor"), "A bare column is a factor."),
    "cbind": "Join the traits with +, as in y + z ~ 1.",
    "vm": "A related term is written (1 | genomic(id)) or (1 | pedigree(id)).",
    "|": "A slope always has a covariance with its intercept, so there is no ||.",
    "~": "Leave it out: write diagonal(COLUMN).",
}
LARGEST_NUMBER = 1e300
NUMBERS = {  # the settings that are numbers, with their limits
    "theta": (0, LARGEST_NUMBER),
    "degree": (1, LARGEST_DEGREE),
    "coef0": (0, LARGEST_NUMBER),
    "pca": (0, 1),
    "rho": (-0.9999, 0.9999),
    "segments": (1, 40),
}


class Token(NamedTuple):
    kind: str
    text: str
    start: int


class Formula(NamedTuple):
    traits: tuple[str, ...]
    fixed: tuple[FixedTerm, ...]
    random: tuple[Term, ...]
    places: dict[str, int]  # where each column is first named

    def mistake(self, text: str, column: str, complaint: str) -> InputError:
        """An error that points at a column in the formula's `text`."""
        return pointed("--formula", text, self.places[column], complaint)


def pointed(flag: str, text: str, place: int, complaint: str) -> InputError:
    """An error that shows its place in the formula."""
    first = max(place - 30, 0)
    shown = re.sub(r"\s", " ", text[first : place + 40])
    return InputError(f"{flag}, at character {place + 1}: {complaint}\n  {shown}\n  {' ' * (place - first)}^")


def parse_formula(text: str) -> Formula:
    parser = _Parser.of("--formula", text)
    tree = parser.tree()
    if not isinstance(tree, ast.Compare) or len(tree.ops) > 1:
        raise parser.error(
            tree, "it needs one ~, with the traits on its left, as in 'y ~ sex + (1 | genomic(id))'."
        )
    traits = tuple(dict.fromkeys(map(parser.column, _operands(tree.left, ast.Add))))
    terms = [term for node in _operands(tree.comparators[0], ast.Add) for term in parser.terms(node)]
    fixed = tuple(dict.fromkeys(term for term in terms if isinstance(term, FixedTerm)))
    return Formula(traits, fixed, tuple(term for term in terms if isinstance(term, Term)), parser.places)


class Residual(NamedTuple):
    classes: str | None = None  # the column whose classes each have a variance
    levels: tuple[Levels, ...] = ()  # the factors of a correlation between the records
    breaks: tuple[float, ...] = ()  # the numbers at which that column is cut into its classes

    @property
    def columns(self) -> list[str]:
        return [self.classes] if self.classes else [column for part in self.levels for column in part.columns]


def parse_residual(text: str) -> Residual:
    parser = _Parser.of("--residual", text)
    tree = parser.tree()
    if parser.function(tree) == "diagonal":
        if isinstance(tree, ast.Call) and len(tree.args) > 1 and not tree.keywords:
            breaks = {parser.number(node, -LARGEST_NUMBER, LARGEST_NUMBER) for node in tree.args[1:]}
            return Residual(classes=parser.column(tree.args[0]), breaks=tuple(sorted(breaks)))
        return Residual(classes=parser.variable(tree, ("diagonal",)).column)
    parts = _operands(tree, ast.Pow)
    if "ar1" not in map(parser.function, parts) or {parser.function(part) for part in parts} - {"ar1", None}:
        raise parser.error(
            tree,
            "the residual can be diagonal(COLUMN), with a variance for each class, or ar1(col):ar1(row).",
        )
    return Residual(levels=tuple(map(parser.levels, parts)))


def _with_spline_parts(term: Term) -> Iterator[FixedTerm | Term]:
    """The terms that a term expands to: a fixed plane and five smooth parts for spline(), else itself."""
    spline = term.levels[0]
    if spline.relationship != "spline" or "part" in dict(spline.settings):
        yield term
        return
    fields = (Variable(term.classes),) if term.classes else ()
    x, y = (Variable(column, "linear") for column in spline.columns)
    yield from (
        FixedTerm(fields + slope, term.traits) for slope in ((), (x,), (y,), (x, y)) if fields + slope
    )
    for part in SPLINE_PARTS:
        yield term._replace(levels=(spline._replace(settings=(("part", part), *spline.settings)),))


def _operands(node: ast.expr, operator: type[ast.operator]) -> list[ast.expr]:
    """The operands of a chain such as a + b + c, from left to right."""
    found = []
    waiting = [node]
    while waiting:
        last = waiting.pop()
        if isinstance(last, ast.BinOp) and isinstance(last.op, operator):
            waiting += [last.right, last.left]
        else:
            found.append(last)
    return found


@dataclass(frozen=True)
class _Parser:
    """A formula's parser, from Python's syntax tree to terms. An error points at the faulty token."""

    flag: str
    text: str
    tokens: list[Token]
    places: dict[str, int] = field(default_factory=dict)  # where each column is first named
    parent_groups: list[Variable] = field(default_factory=list)  # the unknown_parents() that it has met

    @classmethod
    def of(cls, flag: str, text: str) -> "_Parser":
        matches = ((str(match.lastgroup), match) for match in TOKEN.finditer(text))
        return cls(flag, text, [Token(kind, match[kind], match.start(kind)) for kind, match in matches])

    def tree(self) -> ast.expr:
        """The syntax tree. Each token stands on a line of its own, so that a node's line leads back to it."""
        self._check_tokens()
        lines = [
            SIGNS.get(text, text) if kind == "sign" else f"t{index}"
            for index, (kind, text, _) in enumerate(self.tokens)
        ]
        try:
            return ast.parse("(" + "\n".join(lines) + ")", mode="eval").body
        except (SyntaxError, RecursionError, MemoryError) as error:
            line = getattr(error, "lineno", None) or 1
            raise self._lacking_near(self.tokens[min(line, len(self.tokens)) - 1]) from None

    def _lacking_near(self, token: Token) -> InputError:
        complaint = (
            f"a name or a sign is missing near '{token.text}'. Put a name with blanks in `backquotes`."
        )
        return pointed(self.flag, self.text, token.start, complaint)

    def _check_tokens(self) -> None:
        depth = 0
        before = ""
        for token in self.tokens:
            depth += {"(": 1, ")": -1}.get(token.text, 0)
            subtracts = token.text == "-" or (token.text.startswith("-") and before not in ("=", ","))
            is_foreign = token.text == before == "|" or (token.text == "~" and self.flag == "--residual")
            if subtracts or is_foreign or token.kind == "other" or depth < 0:
                advice = "There is always a mean." if subtracts else HABITS.get(token.text, ODD_NAME)
                raise pointed(
                    self.flag, self.text, token.start, f"'{token.text}' cannot stand here. {advice}"
                )
            before = token.text
        for first, second in pairwise(self.tokens):  # Python would point at the start of the whole formula
            ends_operand = first.kind != "sign" or first.text == ")"
            if (ends_operand and second.kind != "sign") or (first.text, second.text) == (")", "("):
                raise self._lacking_near(second)
        if depth:
            raise pointed(self.flag, self.text, len(self.text), "a bracket is not closed.")
        if not 0 < len(self.tokens) <= LONGEST:
            raise pointed(self.flag, self.text, len(self.text), f"it needs 1 to {LONGEST:,} names and signs.")

    def token(self, node: ast.expr | ast.keyword) -> Token:
        return self.tokens[node.lineno - 1]

    def error(self, node: ast.expr | ast.keyword, complaint: str) -> InputError:
        return pointed(self.flag, self.text, self.token(node).start, complaint)

    def function(self, node: ast.expr) -> str | None:
        """The name of the function that a node calls, if it is a call."""
        is_call = isinstance(node, ast.Call) and isinstance(node.func, ast.Name)
        return self.token(node).text.casefold() if is_call else None

    def column(self, node: ast.expr) -> str:
        if not isinstance(node, ast.Name) or self.token(node).kind != "name":
            raise self.error(
                node, f"a column's name belongs here. {HABITS.get(self.function(node) or '', ODD_NAME)}"
            )
        name = self.token(node).text.strip("`")
        self.places.setdefault(name, self.token(node).start)
        return name

    def joined(self, node: ast.expr) -> str:
        """A column, or the one that location:year makes of several."""
        name = ":".join(map(self.column, _operands(node, ast.Pow)))
        self.places.setdefault(name, self.token(node).start)
        return name

    def number(self, node: ast.expr, low: float, high: float, whole: bool = False) -> float:
        if isinstance(node, ast.Name) and self.token(node).kind == "number":
            value = float(self.token(node).text)
            if low <= value <= high and (value.is_integer() or not whole):
                return value
        wanted = "a whole number" if whole else "a number"
        if high < LARGEST_NUMBER:
            wanted += f" from {low:g} to {high:g}"
        elif low > -LARGEST_NUMBER:
            wanted += f" of {low:g} or more"
        raise self.error(node, f"{wanted} belongs here.")

    def is_one(self, node: ast.expr) -> bool:
        if isinstance(node, ast.Name) and self.token(node).text == "0":
            raise self.error(node, "there is always a mean, and a basis always has an intercept.")
        return isinstance(node, ast.Name) and self.token(node).text == "1"

    def keywords(self, call: ast.Call, known: tuple[str, ...]) -> dict[str, ast.expr]:
        """The settings of a call by their names, which must be `known`."""
        found: dict[str, ast.expr] = {}
        for keyword in call.keywords:
            name = self.token(keyword).text
            if name not in known or name in found:
                takes = "no settings"
                if known:
                    takes = f"{some((f'{setting}=' for setting in known), 10)}, each once"
                advice = "" if name in found else did_you_mean(name, known)
                raise self.error(keyword, f"{self.function(call)}() takes {takes}.{advice}")
            found[name] = keyword.value
        return found

    def terms(self, node: ast.expr) -> Iterator[FixedTerm | Term]:
        """The terms of one summand of the right side, which at(TRAIT): may give to some traits only."""
        traits: tuple[str, ...] = ()
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Pow) and self.function(node.left) == "at":
            traits = self.traits_at(node.left)
            node = node.right
        for summand in _operands(node, ast.Add):
            if isinstance(summand, ast.BinOp) and isinstance(summand.op, ast.BitOr):
                for term in self.random_terms(summand, traits):
                    yield from _with_spline_parts(term)
            elif self.function(summand) == "spline":
                yield from _with_spline_parts(Term((self.levels(summand),), None, traits))
            elif not self.is_one(summand):
                for parts in self.expanded(summand):
                    yield self.fixed_term(parts, traits)

    def traits_at(self, node: ast.expr) -> tuple[str, ...]:
        if not isinstance(node, ast.Call) or not node.args:
            raise self.error(node, "write it as at(TRAIT):TERM.")
        self.keywords(node, ())
        return tuple(map(self.column, node.args))

    def fixed_term(self, parts: list[ast.expr], traits: tuple[str, ...]) -> FixedTerm:
        listed = [self.variable(part, FIXED_FUNCTIONS) for part in parts]
        if any(variable.function and listed.count(variable) > 1 for variable in listed):
            raise self.error(parts[-1], f"a covariate stands once in a term. {HABITS['poly']}")
        variables = tuple(dict.fromkeys(listed))
        if any(variable.function == UNKNOWN_PARENTS for variable in variables):
            if len(variables) > 1 or traits or self.parent_groups:
                complaint = f"{UNKNOWN_PARENTS}() stands once and alone, with no interaction and no at()."
                raise self.error(parts[0], complaint)
            self.parent_groups.append(variables[0])
        if len(variables) > 1 and any(variable.function == MARKER for variable in variables):
            raise self.error(parts[0], f"{MARKER}() takes no interaction.")
        return FixedTerm(variables, traits)

    def expanded(self, node: ast.expr) -> list[list[ast.expr]]:
        """The interactions that a node stands for: a * b is a + b + a:b, and a / b is a + a:b."""
        crossed = _operands(node, ast.Mult)
        nested = _operands(node, ast.Div)
        if len(crossed) > MOST_CROSSED:
            raise self.error(node, f"at most {MOST_CROSSED} factors can be crossed.")
        if len(crossed) > 1:
            groups = [
                list(group) for size in range(len(crossed)) for group in combinations(crossed, size + 1)
            ]
        else:
            groups = [nested[: size + 1] for size in range(len(nested))]
        return [[part for member in group for part in _operands(member, ast.Pow)] for group in groups]

    def variable(self, node: ast.expr, functions: tuple[str, ...]) -> Variable:
        """A column, or a call of one of these functions on a column."""
        if not (name := self.function(node)) or not isinstance(node, ast.Call):
            return Variable(self.column(node))
        if name == "at":
            raise self.error(node, "write it as at(TRAIT):TERM, with brackets round a term that has * or /.")
        if name not in functions:
            advice = did_you_mean(name, functions)
            if name in HABITS:
                advice = f" {HABITS[name]}"
            elif name in RELATIONSHIPS:
                advice = f" A random term is written (1 | {name}(...))."
            raise self.error(node, f"{name}() is none of {some(functions, 10)}.{advice}")
        largest_order = {"legendre": LARGEST_DEGREE, "fa": MOST_FACTORS}.get(name)
        arguments = ["COLUMN", "2"] if largest_order else ["COLUMN"]
        if len(node.args) != len(arguments):
            raise self.error(node, f"write it as {name}({', '.join(arguments)}).")
        given = self.keywords(node, ("from", "to") if name == "legendre" else ())
        limits = {end: self.number(value, -LARGEST_NUMBER, LARGEST_NUMBER) for end, value in given.items()}
        order = int(self.number(node.args[1], 1, largest_order, whole=True)) if largest_order else 0
        column = self.joined(node.args[0]) if name in COVARIANCES else self.column(node.args[0])
        return Variable(column, name, order, (limits.get("from"), limits.get("to")))

    def random_terms(self, node: ast.BinOp, traits: tuple[str, ...]) -> Iterator[Term]:
        """The terms of (basis | levels). They are several if the levels are crossed or nested."""
        if self.token(node).start == 0 or self.tokens[node.lineno - 2].text != "(":
            raise self.error(node, "a random term needs its brackets, as in (1 | pen).")
        bases = [part for part in _operands(node.left, ast.Add) if not self.is_one(part)]
        if len(bases) > 1 or (bases and not self.function(bases[0])):
            raise self.error(
                bases[-1], "the basis is 1 or one function, such as linear(age) or diagonal(site)."
            )
        basis = self.variable(bases[0], BASES) if bases else None
        for parts in self.expanded(node.right):
            levels = tuple(map(self.levels, parts))
            of_pairs = (
                levels == levels[:1] * 2 and levels[0].kind and list(map(len, levels[0].effects)) == [2]
            )
            if len(levels) > 1 and any(len(part.columns) > 1 for part in levels) and not of_pairs:
                raise self.error(
                    node.right,
                    "each part of a product takes one column, except in genomic(a + b):genomic(a + b).",
                )
            if len(levels) > 1 and any(part.mates or part.shares for part in levels):
                raise self.error(node.right, "a product takes no mates(), and no weights of its columns.")
            if any(part.kind and part.kind.on_numbers == 2 for part in levels) and (
                len(levels) > 1 or (basis and basis.function != "diagonal")
            ):
                raise self.error(node.right, "a surface has the basis 1, or diagonal(site) for each site.")
            yield Term(levels, basis, traits)

    def levels(self, node: ast.expr) -> Levels:
        """One factor of the levels: columns, or a relationship on columns."""
        if not (name := self.function(node)) or not isinstance(node, ast.Call):
            return Levels("", (self.summed(node),))
        if name in BASES:
            raise self.error(node, f"{name}() is a basis, and stands before the bar, as in ({name}(x) | id).")
        if name not in RELATIONSHIPS:
            raise self.error(
                node, f"{name}() is none of {some(RELATIONSHIPS, 30)}.{did_you_mean(name, RELATIONSHIPS)}"
            )
        axes = RELATIONSHIPS[name].on_numbers
        numbered = [column for argument in node.args if axes for column in self.summed(argument)]
        if axes == 2 and not len(node.args) == len(numbered) == len(set(numbered)) == 2:
            raise self.error(node, f"write it as {name}(col, row), with two different columns.")
        of_individuals = not axes and name != SIMILARITY
        mates = self.mates(node.args[-1]) if of_individuals and len(node.args) > 1 else ""
        effects = node.args[:-1] if mates else node.args
        if not 1 <= len(effects) <= 2 or "mates" in map(self.function, effects):
            raise self.error(
                node, f"write it as {name}(id), {name}(id, dam) or {name}(id, mates(pen)), in this order."
            )
        if axes == 1 and len(numbered) > 1:
            raise self.error(node, f"{name}() takes one column. A field is {name}(col):{name}(row).")
        given = self.keywords(node, RELATIONSHIPS[name].settings)
        if name == SIMILARITY:
            if len(node.args) > 1 or not given:
                raise self.error(node, f"write it as {name}(site, by=rain + heat).")
            covariates = tuple(dict.fromkeys(self.summed(given["by"])))
            return Levels(name, ((self.joined(node.args[0]),),), (("by", covariates),))
        if "file" in RELATIONSHIPS[name].settings and not given:
            raise self.error(node, f'write it as {name}(id, file="FILE").')
        settings = tuple((setting, self.setting(setting, given[setting])) for setting in sorted(given))
        columns, shares = self.weighted(effects[0])
        if shares and (mates or len(effects) > 1):
            raise self.error(node, "columns with weights take no second effect.")
        return Levels(name, (columns, *map(self.summed, effects[1:])), settings, mates, shares)

    def mates(self, node: ast.expr) -> str:
        """The column of mates(pen), or '' for any other argument."""
        if self.function(node) != "mates" or not isinstance(node, ast.Call):
            return ""
        self.keywords(node, ())
        if len(node.args) != 1:
            raise self.error(node, "write it as mates(pen), or as mates(batch:pen).")
        return self.joined(node.args[0])

    def weighted(self, node: ast.expr) -> tuple[tuple[str, ...], tuple[float, ...]]:
        """The columns of a sum such as sire + 0.5*mgs, and their weights unless all are 1."""
        columns, shares = [], []
        for summand in _operands(node, ast.Add):
            *weights, column = _operands(summand, ast.Mult)
            if len(weights) > 1:
                raise self.error(summand, "a column takes one weight, as in sire + 0.5*mgs.")
            shares.append(self.number(weights[0], 0.001, 1000) if weights else 1.0)
            columns.append(self.column(column))
        return tuple(columns), () if set(shares) == {1} else tuple(shares)

    def summed(self, node: ast.expr) -> tuple[str, ...]:
        """The columns of a sum such as female + male."""
        return tuple(map(self.column, _operands(node, ast.Add)))

    def setting(self, name: str, node: ast.expr) -> Any:
        if name in NUMBERS:
            return self.number(node, *NUMBERS[name], whole=name in ("degree", "segments"))
        if name == "part" and self.token(node).text[1:-1] not in SPLINE_PARTS:
            raise self.error(node, f"one of {some(SPLINE_PARTS)} belongs here, in quotes.")
        if not isinstance(node, ast.Name) or self.token(node).kind != "text":
            raise self.error(node, f'a file belongs here, in quotes, as in {name}="FILE".')
        return self.token(node).text[1:-1]
