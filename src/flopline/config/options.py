"""Reading kernels' options from the command line, where Hydra's grammar gives their values a type."""

import re
from collections.abc import Sequence
from typing import Any

from flopline.config.grammar import parse, swept_values
from flopline.errors import BadInput

OPTION = re.compile(r"\+*(?:[^=]*\.)?options\.(\w+)=(.*)", re.DOTALL)


def read_option(text: str, flag: str) -> tuple[str, Any]:
    """Read the NAME=VALUE of a flag such as --base-option."""
    name, equals, value = text.partition("=")
    if not (name.isidentifier() and equals):
        raise BadInput(f"{flag} {text}: write NAME=VALUE")
    [first, *others] = _values(name, value, limit=2)
    if others:
        raise BadInput(f"{flag} {text}: give one value; `flopline tune` compares several")
    return name, first


def split_swept_options(overrides: Sequence[str], limit: int) -> tuple[list[str], dict[str, list[Any]]]:
    """Separate the overrides of options from the others, and return each option's values, of which `limit` are read."""
    others, options = [], {}
    for override in overrides:
        if found := OPTION.fullmatch(override):
            options[found[1]] = _values(found[1], found[2], limit)
        else:
            others.append(override)
    return others, options


def _values(name: str, text: str, limit: int) -> list[Any]:
    key = f"options.{name}"
    return [parse(f"{key}={one}").value() for one in swept_values(key, text, limit)]
