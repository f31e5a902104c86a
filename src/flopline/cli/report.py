"""`flopline report`."""

from argparse import Namespace
from pathlib import Path

from flopline import collector, console, storage
from flopline.errors import BadInput
from flopline.planning.project import Project
from flopline.report import page, rows
from flopline.results import stored


@collector.paused()
def main(arguments: Namespace) -> int:
    project = Project.around(Path.cwd())
    results = [result for given in arguments.folders or [None] for result in stored.load(given, project.root).results]
    results = stored.merged(results)
    # History is that of a repository's metrics, so other results have none.
    about = Project.around(Path(arguments.folders[0]).absolute()) if arguments.folders else project
    is_metrics = not arguments.folders or Path(arguments.folders[0]).absolute() in (about.root, about.metrics)
    for file in filter(None, (arguments.out, arguments.csv)):
        if file.is_dir() or file.suffix == ".jsonl":
            raise BadInput(f"{file} is a folder or a file of results; name the file to write, such as report.html")
    storage.write_text(arguments.out, page.render(results, about.root if is_metrics else None))
    console.say(f"Wrote {arguments.out}")
    if arguments.csv:
        storage.write_text(arguments.csv, rows.csv_text(rows.table_rows(results)))
        console.say(f"Wrote {arguments.csv}")
    return 0
