"""YAML config files. Every value stays text, so that 010, NO and 1e-6 mean what they do as flags."""

from pathlib import Path
from typing import Any

import yaml

from gpkit.formats.text import read_text
from gpkit.runtime.errors import InputError

NOTHING = ("", "~", "null")


class _Loader(yaml.BaseLoader):
    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        keys = [str(key.value) for key, _ in node.value]
        for place, (key, _) in enumerate(node.value):
            if keys[place] in keys[:place]:
                raise yaml.MarkedYAMLError(
                    problem=f"'{key.value}' is given twice", problem_mark=key.start_mark
                )
        return super().construct_mapping(node, deep)


def read_config(path: Path) -> dict[str, Any]:
    try:
        content = yaml.load(read_text(path), _Loader) or {}
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise InputError(
            f"{path}, line {line}: {error.problem}. Write one 'option: value' to a line."
        ) from error
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{path} is not a YAML file. Write one 'option: value' to a line.") from error
    if not isinstance(content, dict):
        raise InputError(f"{path} does not hold options. Write one 'option: value' to a line.")
    return {key: None if value in NOTHING else value for key, value in content.items()}
