"""`flopline run`."""

import json
import sys
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from flopline.api import folders, running
from flopline.cli import main as entry_point
from flopline.cli.output import show_results
from flopline.cluster import sweep
from flopline.config import launcher
from flopline.config.tasks import make_tasks
from flopline.errors import BadInput
from flopline.findings import formats, tables
from flopline.operations.base import Case
from flopline.planning.building import Builder
from flopline.planning.planner import Task
from flopline.planning.project import Project
from flopline.results import gate
from flopline.results.record import Result
from flopline.system import collector, console


def main(arguments: Namespace) -> int:
    project = Project.around(Path.cwd())
    overrides, for_hydra = launcher.split(arguments.overrides)
    chosen = launcher.compose(for_hydra)
    if chosen and not arguments.multirun:
        raise BadInput("a launcher runs the jobs of a multirun; add --multirun")
    if arguments.job is not None and not chosen:
        raise BadInput("--job is for a multirun with a launcher, such as hydra/launcher=submitit_slurm")
    if arguments.list:
        _list(
            make_tasks(project, overrides, multirun=arguments.multirun, builder=Builder(trees={})),
            as_json=arguments.json,
        )
        return 0
    if chosen:
        results, folder, unfinished = sweep.launch(project, overrides, chosen, arguments, entry_point.main)
        status = show_results(results, folder, as_json=arguments.json) if results else 0
        for line in unfinished:
            console.say(line)
        return gate.FAILED if unfinished else status
    tasks = make_tasks(project, overrides, multirun=arguments.multirun, label=arguments.label)
    results, folder = measure(tasks, overwrite=arguments.overwrite, retry=arguments.retry)
    return show_results(results, folder, as_json=arguments.json)


def measure(
    tasks: Sequence[Task], *, overwrite: bool, retry: bool = False, chooser: running.Chooser | None = None
) -> tuple[list[Result], Path]:
    """Measure into the folder that `out` names, or else into a new one below results/."""
    folder = tasks[0].out or folders.default_folder(tasks, overwrite=overwrite)
    return running.run_tasks(tasks, folder, overwrite=overwrite, retry=retry, chooser=chooser), folder


@collector.paused()
def _list(tasks: Sequence[Task], *, as_json: bool) -> None:
    if as_json:
        print(json.dumps([_listed_fields(task, case) for task in tasks for case in task.cases]))
        return
    cells, total = [], 0.0
    for task in tasks:
        kernels = ", ".join(kernel.name for kernel in task.plan.kernels)
        for case in task.cases:
            seconds = task.estimate_seconds(case)
            cells.append((case.name, kernels, formats.size(case.memory_bytes), formats.duration(seconds)))
            total += seconds
    sys.stdout.write(tables.table_text(["case", "kernels", ">memory a kernel", ">time"], cells))
    print(f"{len(cells):,} cases; roughly {formats.duration(total)}, not counting start-up and compiling")


def _listed_fields(task: Task, case: Case) -> dict[str, Any]:
    return {
        "family": task.job.family,
        "name": case.name,
        "case": case.identity(),
        "kernels": [kernel.name for kernel in task.plan.kernels],
        "flops": case.flops,
        "bytes": case.bytes,
        "memory_bytes": case.memory_bytes,
        "estimated_seconds": task.estimate_seconds(case),
    }
