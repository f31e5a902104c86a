"""Reading one override in Hydra's grammar. Whatever is wrong with it becomes a message that quotes it."""

import re
from functools import lru_cache
from itertools import islice

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, RangeSweep
from hydra.errors import HydraException

from flopline.errors import BadInput

MAX_QUOTED = 200  # A message quotes at most this many characters of an override.
NOT_IN_A_KEY = re.compile(r"[^A-Za-z0-9_.$/@-]")
QUOTED = re.compile(r"""'[^']*'|"[^"]*\"""")
NEEDS_QUOTES = re.compile(r"[^ -~\t]|[!#&;<>^`~]")


@lru_cache(maxsize=4096)
def parse(text: str) -> Override:
    try:
        override: Override = OverridesParser.create().parse_override(text)
    except RecursionError:
        raise _unreadable(text, "it is nested too deeply") from None
    except (HydraException, ValueError) as error:
        raise _unreadable(text, _plain_cause(text) or str(error).partition("\n")[0]) from None
    return override


def _plain_cause(text: str) -> str | None:
    """Name a character that the grammar refuses. Hydra's own message is a parser's, and often does not."""
    key, _, value = text.lstrip("+").partition("=")
    if found := NOT_IN_A_KEY.search(key):
        return f"a key cannot have the character {found[0]!r}; use letters, digits, _ and -"
    if found := NEEDS_QUOTES.search(QUOTED.sub("", value)):
        return f"text with the character {found[0]!r} needs quotes that the shell leaves, as in \"key='text'\""
    return None


def swept_values(key: str, value: str, limit: int) -> list[str]:
    """List the first `limit` values of a sweep such as `a,b` or `range(1,9)`, as text. Any other value is one."""
    text = f"{key}={value}"
    override = parse(text)
    if not override.is_sweep_override():
        return [value]
    if not (override.is_choice_sweep() or override.is_range_sweep()):
        raise _unreadable(text, "a sweep must list its values, as in 1,2,4 or range(1,9)")
    if isinstance(sweep := override.value(), RangeSweep) and not sweep.step:
        raise _unreadable(text, "the step of a range must not be 0")
    try:
        return list(islice(override.sweep_string_iterator(), limit))
    except (HydraException, ValueError, ArithmeticError) as error:
        raise _unreadable(text, f"its values cannot be listed ({type(error).__name__})") from None


def _unreadable(text: str, cause: str) -> BadInput:
    return BadInput(f"cannot read the override {text.lstrip('+')[:MAX_QUOTED]}: {cause}")
