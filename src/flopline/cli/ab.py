"""`flopline ab`."""

from argparse import Namespace
from pathlib import Path
from typing import Any

from flopline.api import pairing
from flopline.cli.output import check_files_to_write, show_verdicts
from flopline.config.options import read_option
from flopline.config.tasks import make_tasks
from flopline.errors import BadInput
from flopline.planning.building import BuildFailed, working_tree
from flopline.planning.project import Project
from flopline.planning.sides import SideRequest, builder_for, set_up
from flopline.results import gate
from flopline.results.verdicts import read_max_pairs, read_threshold
from flopline.system import console, git

# `git bisect run` skips a commit after the first of these statuses, and gives up after the second.
BISECT_SKIP, BISECT_ABORT = 125, 128


def main(arguments: Namespace) -> int:
    requests = [_side_request(side, vars(arguments)) for side in ("base", "new")]
    if not any(r.kernel or r.revision or r.python or r.variables or r.options for r in requests):
        flags = "--base-kernel, --base-rev, --base-option, --base-python, --base-env or --new-..."
        raise BadInput(f"say how the sides differ, with {flags}")
    project = Project.around(Path.cwd())
    try:
        status = _compare(project, requests, arguments)
    except BuildFailed as error:
        if not git.is_bisecting(project.root):
            raise
        # The usual status would make Git call this commit bad, although nothing is known about its speed.
        console.say(f"flopline: {error}")
        return BISECT_SKIP if error.tree == working_tree(project.root) else BISECT_ABORT
    return BISECT_SKIP if status == gate.UNDECIDED and git.is_bisecting(project.root) else status


def _side_request(side: str, given: dict[str, Any]) -> SideRequest:
    options = dict(read_option(text, f"--{side}-option") for text in given[f"{side}_option"])
    kernel, revision, python, variables = (given[f"{side}_{what}"] for what in ("kernel", "rev", "python", "env"))
    return SideRequest(side, kernel, revision, python, variables, options)


def _compare(project: Project, requests: list[SideRequest], arguments: Namespace) -> int:
    check_files_to_write(arguments.html)
    threshold = read_threshold(arguments.threshold or pairing.DEFAULT_THRESHOLD)
    max_pairs = read_max_pairs(arguments.max_pairs or pairing.DEFAULT_MAX_PAIRS)
    with set_up(requests, project) as sides:
        builder = builder_for(sides, arguments.build)
        tasks = make_tasks(
            project, arguments.overrides, multirun=arguments.multirun, finds_kernels=False, builder=builder
        )
        console.say(f"Comparing {sum(len(task.cases) for task in tasks):,} case(s)")
        comparison = pairing.compare_sides(
            tasks, sides, threshold, max_pairs, with_turns=arguments.samples, overwrite=arguments.overwrite
        )
    if tasks[0].out:
        console.say(f"Wrote the results and the verdicts to {tasks[0].out}")
    return show_verdicts(comparison.verdicts, comparison.notes, threshold, arguments)
