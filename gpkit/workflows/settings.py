"""How an option is declared, and how flags, a config file or Python arguments become its value."""

import csv
import math
import os
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import MISSING, Field, dataclass, field, fields
from pathlib import Path
from typing import Any, TypeVar

from gpkit.runtime.errors import InputError, did_you_mean

Options = TypeVar("Options")

TRUTH = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
FORMULA_FILE = re.compile(r"""(=\s*(["']))(.+?)(?=\2)""")
SIZE = re.compile(r"([0-9]+\.?[0-9]*) *([kmgt]?)(?:i?b)?", re.IGNORECASE)


@dataclass(frozen=True)
class Kind:
    """A type of option. `parse` raises ValueError or KeyError for text that is not what `expected` says."""

    metavar: str
    parse: Callable[[str], Any] = str
    expected: str = "a name"
    many: bool = False
    choices: tuple[str, ...] = ()


def _path(text: str) -> Path:
    return Path(os.path.expanduser(text))  # noqa: PTH111 (Path.expanduser raises for an unknown user)


def _tidy(path: Path) -> Path:
    """The path without the detour through a config file's folder, unless a link makes that matter."""
    short = Path(os.path.normpath(path))
    return short if os.path.realpath(short) == os.path.realpath(path) else path


def _prefix(text: str) -> Path:
    if text.endswith(("/", os.sep)) or Path(text).name in ("", ".."):
        raise ValueError
    return _path(text)


def _size(text: str) -> int:
    """A size in bytes. A plain number is megabytes, as in PLINK and SLURM."""
    if not (match := SIZE.fullmatch(text)) or not float(match[1]):
        raise ValueError
    return math.ceil(float(match[1]) * 1024 ** ("kmgt".index(match[2].lower() or "m") + 1))


def _part(text: str) -> tuple[int, int]:
    index, count = map(int, text.split("/"))
    if not 1 <= index <= count:
        raise ValueError
    return index, count


def number(low: float = -math.inf, high: float = math.inf, whole: bool = False, many: bool = False) -> Kind:
    def parse(text: str) -> float:
        value = float(text)
        if not (low <= value <= high and math.isfinite(value)) or (whole and not value.is_integer()):
            raise ValueError
        return int(value) if whole else value

    limits = f" from {low:,} to {high:,}" if high < math.inf else f" of {low:,} or more"
    expected = ("a whole number" if whole else "a number") + (limits if low > -math.inf else "")
    return Kind(("N" if whole else "X") + (",..." if many else ""), parse, expected, many)


def choice(names: Iterable[str], many: bool = False) -> Kind:
    known = {name: name for name in names}
    expected = f"one of {', '.join(known)}"
    return Kind("NAMES" if many else "NAME", lambda text: known[text.lower()], expected, many, tuple(known))


SWITCH = Kind("", lambda text: TRUTH[text.lower()], "true or false")
FILE = Kind("FILE", _path, "a path")
FILES = Kind("FILE", _path, "a path", many=True)
PREFIX = Kind("PREFIX", _prefix, "the start of a file's name, such as results/run")
FORMULA = Kind("FORMULA", expected="a formula")
NAME = Kind("NAME")
NAMES = Kind("NAMES", many=True)
COLUMN = Kind("COLUMN")
COLUMNS = Kind("COLUMNS", many=True)
TERMS = Kind("COLUMNS", many=True)  # a config file may list them by trait
WEIGHTS = Kind("TRAIT=X,...", many=True)  # a config file may give them as a mapping
ENVIRONMENT_WEIGHTS = Kind("NAME=X,...", many=True)  # a config file may give them as a mapping
SUMS = Kind("NAME=SUM,...", many=True)  # a config file may give them as a mapping
JOINED = Kind("COLUMNS")  # a list of columns stands for a:b
MEMORY = Kind("SIZE", _size, "a size such as 8G or 500M")
PART = Kind("I/N", _part, "a part and their number, from 1/N to N/N")
CODES = Kind("CODES", many=True)  # a config file may list them by column
ADDRESS = Kind("ADDRESS")
SECTION = Kind("KEY=VALUE,...", many=True)
RATE = number(0, 1)
COUNT = number(1, whole=True)


def option(kind: Kind, text: str, default: Any = None, *, rivals: str = "", argument: bool = False) -> Any:
    """Declare an option. Of the options that share a name in `rivals`, only one may be given."""
    if kind is SWITCH:
        default = False
    elif kind.many and default is None:
        default = ()
    metadata = {"kind": kind, "help": text, "rivals": rivals, "argument": argument}
    return field(default=default, metadata=metadata)


def declared(options: Any) -> dict[str, Field[Any]]:
    return {item.name: item for item in fields(options) if "kind" in item.metadata}


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def resolve(options: type[Options], arguments: Mapping[str, Any]) -> Options:
    """The options' values: from the arguments, else from the config file they name, else the defaults."""
    known = declared(options)
    values = _parsed(known, arguments, "", Path())
    if config := values.get("config"):
        from gpkit.formats.config import read_config

        stored = _parsed(known, read_config(config), f"{config}: ", config.parent)
        if "config" in stored:
            raise InputError(f"{config} names another config file. Put all keys in one.")
        settled = {known[name].metadata["rivals"] for name in values} - {""}
        values = {
            name: v for name, v in stored.items() if known[name].metadata["rivals"] not in settled
        } | values
    first: dict[str, str] = {}
    for name, declaration in known.items():
        metadata = declaration.metadata
        if declaration.default is MISSING and not values.get(name):
            wanted = name.upper() if metadata["argument"] else f"{flag(name)} {metadata['kind'].metavar}"
            raise InputError(f"Give {wanted}.")
        rivals = metadata["rivals"]
        if rivals and values.get(name) and first.setdefault(rivals, name) != name:
            raise InputError(f"Give {flag(first[rivals])} or {flag(name)}, not both.")
    return options(**values, given=frozenset(values))  # type: ignore[call-arg]


def rejoin_names(options: Any, names: Iterable[str]) -> None:
    """Rejoin, in place, the column names that a flag's list has split at their commas.

    A name stays split if its parts are columns too. Double quotes then keep it whole.
    """
    known = {name.casefold(): name for name in names}
    for name in sorted((name for name in known.values() if "," in name), key=len, reverse=True):
        parts = [part.strip() for part in name.split(",") if part.strip()]
        if all(part.casefold() in known for part in parts):
            continue
        # The items are joined by \0. Those of a mapping each start with its key, as in TRAIT=.
        pattern = "\0(?:[^\0]*=)?".join(map(re.escape, parts))
        whole = re.compile(f"(?<![^\0:=@]){pattern}(?![^\0:=])", re.IGNORECASE)
        for key, declaration in declared(options).items():
            kinds = (COLUMNS, TERMS, WEIGHTS, ENVIRONMENT_WEIGHTS, CODES)
            if declaration.metadata["kind"] in kinds and getattr(options, key):
                mended = whole.sub(name.replace("\\", r"\\"), "\0".join(getattr(options, key)))
                setattr(options, key, tuple(mended.split("\0")))


def _split_list(text: str) -> list[str]:
    """The items between commas. An item in double quotes may hold commas."""
    items = next(csv.reader([" ".join(text.splitlines())], skipinitialspace=True))
    return [item.strip() for item in items if item.strip()]


def _parsed(
    known: Mapping[str, Field[Any]], given: Mapping[str, Any], source: str, folder: Path
) -> dict[str, Any]:
    values = {}
    for key, value in given.items():
        name = key.lower().removeprefix("--").replace("-", "_")
        if name not in known:
            suggestion = did_you_mean(key, (flag(other)[2:] for other in known))
            raise InputError(f"{source}'{key}' is not an option of this command.{suggestion}")
        if name in values:
            raise InputError(f"{source}{flag(name)} is given twice.")
        if value is not None:
            values[name] = _value(known[name].metadata["kind"], value, source + flag(name), folder)
    return values


def _value(kind: Kind, value: Any, where: str, folder: Path) -> Any:
    # The paths in a formula also start at the config file's folder.
    if kind is FORMULA and isinstance(value, str) and folder != Path():
        value = FORMULA_FILE.sub(lambda found: found[1] + str(_tidy(folder / _path(found[3]))), value)
    if kind in (TERMS, CODES) and isinstance(value, Mapping):
        given = ((key, listed) for key, listed in value.items() if listed or listed == 0)
        return tuple(
            f"{key}={item}" for key, listed in given for item in _value(NAMES, listed, where, folder)
        )
    if kind in (WEIGHTS, ENVIRONMENT_WEIGHTS, SUMS, SECTION) and isinstance(value, Mapping):
        return tuple(f"{key}={item}" for key, item in value.items())
    if kind.parse is _path and hasattr(value, "shape"):
        raise InputError(f"{where} needs the path of a file. Save the table first, as with to_csv.")
    items = [value] if isinstance(value, str) or not isinstance(value, Iterable) else list(value)
    if isinstance(value, Mapping) or any(isinstance(item, list | Mapping) for item in items):
        raise InputError(f"{where} needs {kind.expected}, not a nested entry.")
    texts = [str(item) for item in items]
    if kind.many and kind is not FILES and isinstance(value, str):
        texts = _split_list(value) or [""]
    if kind is JOINED:
        texts = [":".join(texts)]
    if not kind.many and len(texts) != 1:
        raise InputError(f"{where} takes one value, {kind.expected}, not {len(texts)}.")
    parsed = []
    for text in texts:
        try:
            if not text:
                raise ValueError
            item = kind.parse(text)
        except (ValueError, KeyError):
            raise InputError(
                f"{where} needs {kind.expected}, not '{text}'.{did_you_mean(text, kind.choices)}"
            ) from None
        parsed.append(_tidy(folder / item) if isinstance(item, Path) else item)
    return tuple(parsed) if kind.many else parsed[0]
