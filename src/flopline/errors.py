"""The exceptions that cross layers, and how a command ends on them."""

import difflib
import io
import sys
from collections.abc import Callable, Iterable


class Unsupported(Exception):
    """Raised by a kernel that cannot run here. The result is `unsupported`, with this reason."""


class BadInput(Exception):
    """Something the user gave is unusable. The message names the cause and what to do."""


class WrongOutput(Exception):
    """A kernel failed its check."""


def suggest(word: object, choices: Iterable[str]) -> str:
    """The end of a message about an unknown name: the likely one, or else all of them."""
    names = sorted(choices)
    close = difflib.get_close_matches(str(word).lower(), names, n=1)
    return (f"did you mean '{close[0]}'? Choices: " if close else "choices: ") + ", ".join(names)


def exit_status(command: Callable[[], int]) -> int:
    """Run a command; bad input and Ctrl-C end in one line and no traceback."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a user's name for something may not fit the locale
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
