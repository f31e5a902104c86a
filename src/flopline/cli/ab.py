"""`flopline ab`."""

import re
import tempfile
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path

from flopline import console
from flopline.cli.verdicts import show
from flopline.config.tasks import Task, make_tasks
from flopline.devices import host
from flopline.engine import pairing
from flopline.engine.compiling import compile_models
from flopline.engine.job import Kernel
from flopline.engine.lock import hold_devices
from flopline.engine.pairing import Match, Record, Side
from flopline.engine.pool import Crew
from flopline.engine.processes import Server
from flopline.errors import BadInput
from flopline.planning.project import Project
from flopline.planning.sides import Setup, set_up
from flopline.planning.sources import MissingKernel
from flopline.results.record import FAILURES
from flopline.results.verdicts import Verdict

SIDES = ("base", "new")


@dataclass
class Servers:
    """Sides that differ only in their code share a fork server, and so an address layout."""

    stack: ExitStack
    started: dict[object, Server] = field(default_factory=dict)

    def of(self, setup: Setup, threads: int) -> Server:
        key = (setup.python, setup.variables, threads)
        if key not in self.started:
            self.started[key] = self.stack.enter_context(Server(setup.environment(threads), setup.python))
            self.started[key].start()
        return self.started[key]


def main(arguments: Namespace) -> int:
    given = vars(arguments)
    if not any(given[f"{side}_{what}"] for side in SIDES for what in ("kernel", "rev", "python", "env")):
        raise BadInput(
            "say how the sides differ, with --base-kernel, --base-rev, --base-python, --base-env or --new-..."
        )
    project = Project.around(Path.cwd())
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="flopline-ab-"))).resolve()
        setups = [
            set_up(project, scratch, s, given[f"{s}_rev"], given[f"{s}_python"], given[f"{s}_env"]) for s in SIDES
        ]
        servers = Servers(stack)
        # On a guess at the threads, so that torch is imported while the settings are composed.
        servers.of(setups[0], _likely_threads(arguments.overrides))
        # Kernels are looked for by each side, as one may exist only in a revision.
        tasks = make_tasks(project, arguments.overrides, multirun=arguments.multirun, find_kernels=False)
        if tasks[0].out:
            raise BadInput("out: `flopline ab` stores nothing; redirect its --json or --markdown to a file")
        matches, verdicts = _matches(tasks, setups, (arguments.base_kernel, arguments.new_kernel), servers)
        with hold_devices(task.job.hardware for task in tasks):
            pairing.play(matches, arguments.threshold, arguments.max_pairs)
    verdicts += [pairing.verdict(match, with_samples=arguments.samples) for match in matches]
    status = show(verdicts, list(_notes(matches, setups)), arguments)
    return 1 if any(match.new.last.status in FAILURES for match in matches) else status


def _likely_threads(overrides: Sequence[str]) -> int:
    given = re.findall(r"^threads=([1-9]\d?)$", "\n".join(overrides), re.MULTILINE)
    return int(given[-1]) if given else host.usable_cores()


def _matches(
    tasks: Sequence[Task], setups: Sequence[Setup], chosen: tuple[str | None, str | None], servers: Servers
) -> tuple[list[Match], list[Verdict]]:
    matches: list[Match] = []
    lone: list[Verdict] = []
    for task in tasks:
        job, configured = task.job, [kernel.name for kernel in task.job.kernels]
        rivals = [[name or configured[0] for name in chosen]] if any(chosen) else [[name, name] for name in configured]
        named: set[str] | None = set()
        for names in rivals:
            kernels = _kernels(job.family, names, setups)
            if not (kernels[0] and kernels[1]):
                lone += _on_one_side(task, kernels)
                named = None
                continue
            base, new = (
                Side(setup.job(job, kernel), kernel, servers.of(setup, job.threads), setup.sources.folders)
                for setup, kernel in zip(setups, (kernels[0], kernels[1]), strict=True)
            )
            for side in (base, new):
                with Crew(side.server, replace(side.job, options={}), side.folders) as crew:
                    crew.vet()
                    named = None if named is None else named | crew.seats[side.kernel].keywords
                compile_models(side.job, task.cases, side.server, side.folders)
            matches += [Match(Record(base, case), Record(new, case)) for case in task.cases]
        if named and (unused := job.options.keys() - named):
            raise BadInput(f"{job.family}.options.{min(unused)}: none of the kernels has such a keyword")
    console.say(f"Comparing {len(matches):,} case(s)")
    return matches, lone


def _kernels(family: str, names: Sequence[str], setups: Sequence[Setup]) -> list[Kernel | None]:
    """None for a side whose revision lacks a kernel that the other has."""
    kernels: list[Kernel | None] = []
    for name, setup in zip(names, setups, strict=True):
        try:
            kernels.append(setup.kernel(family, name))
        except MissingKernel:
            if names[0] != names[1] or kernels == [None]:
                raise
            kernels.append(None)
    return kernels


def _on_one_side(task: Task, kernels: Sequence[Kernel | None]) -> Iterator[Verdict]:
    base, new = kernels
    kernel = base or new
    assert kernel
    reason = f"the {'new' if base else 'base'} revision has no such kernel"
    for case in task.cases:
        yield Verdict(**pairing.identify(task.job, kernel, case), verdict="removed" if base else "added", reason=reason)


def _notes(matches: Sequence[Match], setups: Sequence[Setup]) -> Iterator[str]:
    for index, (name, setup) in enumerate(zip(SIDES, setups, strict=True)):
        kernels = ", ".join(dict.fromkeys(match.sides[index].kernel.name for match in matches))
        yield f"{name}: {'; '.join(filter(None, [kernels, setup.title]))}"
    if matches:
        base, new = (side.job.versions for side in matches[0].sides)
        yield from (
            f"{name}: {base.get(name)} -> {new.get(name)}" for name in base | new if base.get(name) != new.get(name)
        )
