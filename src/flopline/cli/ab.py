"""`flopline ab`."""

from argparse import Namespace
from pathlib import Path

from flopline import console
from flopline.api import pairing
from flopline.cli.output import check_files_to_write, show_verdicts
from flopline.cli.run import start_server_early
from flopline.config.tasks import make_tasks
from flopline.errors import BadInput
from flopline.planning.project import Project
from flopline.planning.sides import SideRequest, set_up
from flopline.results.record import FAILURES
from flopline.results.verdicts import read_max_pairs, read_threshold


def main(arguments: Namespace) -> int:
    check_files_to_write(arguments.html)
    threshold = read_threshold(arguments.threshold or pairing.DEFAULT_THRESHOLD)
    max_pairs = read_max_pairs(arguments.max_pairs or pairing.DEFAULT_MAX_PAIRS)
    given = vars(arguments)
    requests = [
        SideRequest(side, given[f"{side}_kernel"], given[f"{side}_rev"], given[f"{side}_python"], given[f"{side}_env"])
        for side in ("base", "new")
    ]
    if not any(request.kernel or request.revision or request.python or request.variables for request in requests):
        raise BadInput(
            "say how the sides differ, with --base-kernel, --base-rev, --base-python, --base-env or --new-..."
        )
    project = Project.around(Path.cwd())
    start_server_early(arguments.overrides)
    with set_up(requests, project) as sides:
        tasks = make_tasks(project, arguments.overrides, multirun=arguments.multirun, finds_kernels=False)
        console.say(f"Comparing {sum(len(task.cases) for task in tasks):,} case(s)")
        comparison = pairing.compare_sides(
            tasks, sides, threshold, max_pairs, with_turns=arguments.samples, overwrite=arguments.overwrite
        )
    status = show_verdicts(comparison.verdicts, comparison.notes, threshold, arguments)
    if tasks[0].out:
        console.say(f"Wrote the results and the verdicts to {tasks[0].out}")
    return 1 if any(new.status in FAILURES for _, new in comparison.results) else status
