"""`flopline run`."""

import json
import sys
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from flopline import console
from flopline.api.folders import measure_into
from flopline.cluster import sweep as cluster
from flopline.config import launcher
from flopline.config.tasks import Task, make_tasks
from flopline.display import tables
from flopline.engine.loop import estimate_seconds
from flopline.errors import BadInput
from flopline.families.sparse import pruning
from flopline.planning.project import Project
from flopline.results.record import Result


def main(arguments: Namespace) -> int:
    project = Project.around(Path.cwd())
    overrides, for_hydra = launcher.split(arguments.overrides)
    chosen = launcher.compose(for_hydra)
    if chosen and not arguments.multirun:
        raise BadInput("a launcher runs the jobs of a multirun; add --multirun")
    if arguments.job is not None and not chosen:
        raise BadInput("--job is for a multirun with a launcher, such as hydra/launcher=submitit_slurm")
    if chosen and not arguments.list:
        results, file, unfinished = cluster.launch(project, overrides, chosen, arguments)
        status = show(results, file, as_json=arguments.json) if results else 0
        for line in unfinished:
            console.say(line)
        return 1 if unfinished else status
    tasks = make_tasks(project, overrides, multirun=arguments.multirun, label=arguments.label)
    if arguments.list:
        _list(tasks, as_json=arguments.json)
        return 0
    results, file = measure_into(project, tasks, overwrite=arguments.overwrite, retry=arguments.retry)
    return show(results, file, as_json=arguments.json)


def show(results: Sequence[Result], file: Path, *, as_json: bool, text: str | None = None) -> int:
    """Print the results, or `text` in their place, and return the exit status."""
    if as_json:
        print(json.dumps([vars(result) for result in results]))
        sys.stderr.write(tables.trouble_text(results).lstrip("\n"))
    else:
        sys.stdout.write(
            (text or tables.results_text(results) + tables.peak_text(results) + pruning.text(results))
            + tables.trouble_text(results)
        )
    console.say(f"Wrote {file}")
    return 1 if any(result.failed for result in results) else 0


def _list(tasks: Sequence[Task], *, as_json: bool) -> None:
    rows: list[dict[str, Any]] = [
        {
            "family": task.job.family,
            "name": case.name,
            "case": case.identity(),
            "kernels": [kernel.name for kernel in task.job.kernels],
            "flops": case.flops,
            "bytes": case.bytes,
            "memory_bytes": case.memory_bytes,
            "estimated_seconds": estimate_seconds(task.job, case)
            * task.job.protocol.round_count
            * len(task.job.kernels),
        }
        for task in tasks
        for case in task.cases
    ]
    if as_json:
        print(json.dumps(rows))
        return
    cells = [
        (
            row["name"],
            ", ".join(row["kernels"]),
            tables.size(row["memory_bytes"]),
            tables.duration(row["estimated_seconds"]),
        )
        for row in rows
    ]
    sys.stdout.write(tables.table_text(["case", "kernels", ">memory a kernel", ">time"], cells))
    total = sum(row["estimated_seconds"] for row in rows)
    print(f"{len(rows):,} cases; roughly {tables.duration(total)}, not counting start-up and compiling")
