"""The entry point. A command's module is imported only when it runs, so that --help answers at once."""

import re
import sys
from collections.abc import Sequence
from importlib import import_module

from flopline.system.exiting import exit_status

MEASURING_COMMANDS = ("run", "ab", "tune", "fuzz")


def _dispatch(argv: Sequence[str]) -> int:
    from flopline.cli.arguments import parsers  # Ctrl-C during an import is handled only from here on.

    top, commands = parsers()
    if not argv or argv[0] not in commands:
        top.parse_args(argv)
    # Intermixed parsing lets a flag stand between overrides.
    arguments = commands[argv[0]].parse_intermixed_args(argv[1:])
    if argv[0] in MEASURING_COMMANDS and not getattr(arguments, "list", False):
        _start_server(arguments.overrides)
    status: int = import_module(f"flopline.cli.{argv[0]}").main(arguments)
    return status


def _start_server(overrides: Sequence[str]) -> None:
    """Start a fork server for the likely thread count, so that it imports torch while the settings are composed.

    A run through a Hydra launcher measures in other processes, so it gets no server. The overrides are read as plain
    text here, because parsing them would import Hydra and delay the start.
    """
    from flopline.api.head_start import start_server

    if not any(override.lstrip("+").startswith("hydra") for override in overrides):
        given = re.findall(r"^threads=([1-9]\d?)(?:,.*)?$", "\n".join(overrides), re.MULTILINE)
        start_server(int(given[-1]) if given else None)


def main(argv: Sequence[str] | None = None) -> int:
    return exit_status(lambda: _dispatch(sys.argv[1:] if argv is None else argv))
