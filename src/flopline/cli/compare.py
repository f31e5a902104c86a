"""`flopline compare`."""

from argparse import Namespace
from pathlib import Path

from flopline import collector
from flopline.api import comparing
from flopline.cli.output import check_files_to_write, show_verdicts
from flopline.planning.project import Project
from flopline.results import stored
from flopline.results.verdicts import read_threshold


@collector.paused()
def main(arguments: Namespace) -> int:
    check_files_to_write(arguments.html)
    threshold = read_threshold(arguments.threshold or comparing.DEFAULT_THRESHOLD)
    root = Project.around(Path.cwd()).root
    base, new = stored.load(arguments.base, root), stored.load(arguments.new, root)
    verdicts = comparing.compare_stored(base, new, threshold)
    return show_verdicts(verdicts, comparing.notes(base, new, verdicts), threshold, arguments)
