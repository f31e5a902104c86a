"""`flopline compare`."""

from argparse import Namespace
from pathlib import Path

from flopline import collector
from flopline.cli.verdicts import show
from flopline.planning.project import Project
from flopline.results import stored
from flopline.results.compare import compare, differences


@collector.paused()
def main(arguments: Namespace) -> int:
    root = Project.around(Path.cwd()).root
    base, new = stored.load(arguments.base, root), stored.load(arguments.new, root)
    verdicts = compare(base, new, arguments.threshold)
    notes = [f"base: {base.title}; new: {new.title}", *differences(base.results, new.results)]
    if (left_out := len(base.results) - sum(verdict.verdict != "added" for verdict in verdicts)) > 0:
        notes.append(f"{left_out:,} result(s) of another machine or of a search have no counterpart")
    return show(verdicts, notes, arguments)
