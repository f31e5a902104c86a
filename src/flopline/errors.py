"""The exceptions that cross layers, and how a command ends on them."""

import difflib
import io
import sys
from collections.abc import Callable, Iterable


class Unsupported(Exception):
    """Raised by a kernel that cannot run here. The result is `unsupported`, with this reason."""


class BadInput(ValueError):
    """Something that the user gave is unusable. The message names the cause and what to do."""


class WrongOutput(AssertionError):
    """A kernel failed its check."""


class CannotBeChecked(Exception):
    """A case's check could not tell a wrong output from a right one. The result is `unchecked`, with this reason."""


def suggest(word: object, choices: Iterable[str]) -> str:
    """Write the end of a message about an unknown name, which offers the closest choice and lists them all."""
    names = sorted(choices)
    close = difflib.get_close_matches(str(word).lower(), names, n=1)
    return (f"did you mean '{close[0]}'? Choices: " if close else "choices: ") + ", ".join(names)


def exit_status(command: Callable[[], int]) -> int:
    """Run a command; bad input and Ctrl-C end in one line and no traceback."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A user's names may not fit the locale.
    try:
        return command()
    except BrokenPipeError:
        return 141
    except (BadInput, OSError) as error:
        print(f"flopline: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("\nflopline: interrupted; run the same command again to resume", file=sys.stderr)
        return 130
