"""From a command's overrides to jobs with their cases, fetching matrices into the user's cache."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from filelock import FileLock

from flopline import console, storage
from flopline.config import overrides
from flopline.config.compose import Config, compose
from flopline.devices import host
from flopline.engine.job import Job
from flopline.errors import BadInput
from flopline.families import FAMILIES
from flopline.operations.base import MAX_CASES, Case
from flopline.planning import planner as plans
from flopline.planning.project import Project
from flopline.planning.sources import Sources


@dataclass(frozen=True)
class Task:
    job: Job
    cases: list[Case]
    out: Path | None
    overrides: Sequence[str] = ()


def make_tasks(
    project: Project,
    arguments: Sequence[str],
    *,
    multirun: bool = False,
    label: str | None = None,
    find_kernels: bool = True,
    elsewhere: bool = False,
) -> list[Task]:
    """Every job is checked before the first one runs. Jobs that run `elsewhere` need no device here."""
    jobs = overrides.sweep(arguments) if multirun else [list(arguments)]
    shared = set.intersection(*map(set, jobs))
    sources = Sources(project.kernel_folders)
    tasks: list[Task] = []
    for job in jobs:
        config = compose(project, job)
        family, out = config.shared.family, config.shared.out
        if not family:
            raise BadInput(f"say which family to measure, as family=F; choices: {', '.join(FAMILIES)}")
        hardware = replace(host.cpu(), device=config.shared.device.replace("auto", "cpu")) if elsewhere else None
        plan = plans.plan_bench(config, family, sources, find_kernels=find_kernels, hardware=hardware)
        # The shards of a sweep are one job, as far as their results go.
        own = " ".join(x for x in job if x not in shared and not x.startswith("shard=")) if label is None else label
        tasks.append(Task(replace(plan.job, label=own), _cases(config, plan, sources), Path(out) if out else None, job))
        if sum(len(task.cases) for task in tasks) > MAX_CASES:
            raise BadInput(f"the multirun has more than {MAX_CASES:,} cases; split it over several runs")
    if (threads := max(task.job.threads for task in tasks)) > (cores := host.usable_cores()) and not elsewhere:
        console.say(f"warning: threads={threads}, but this process may use only {cores} physical core(s)")
    return tasks


def _cases(config: Config, plan: plans.BenchPlan, sources: Sources) -> list[Case]:
    data = _fetched(plans.plan_fetch(config, sources)) if plan.job.family == "sparse" else Path()
    cases = plan.cases(data)
    if not cases:
        examples = replace(plan, only=None).cases(data)
        if not examples:
            raise BadInput(f"the {plan.job.family} preset has no case for {plan.job.hardware.kind}")
        raise BadInput(
            f"only={plan.only} matches no case of {plan.job.family}; their names look like {examples[0].name}"
        )
    # Dealt out in turn, so that every shard of a growing sweep gets a like share of the work.
    number, count = map(int, (config.shared.shard or "1/1").split("/"))
    return cases[number - 1 :: count]


def _fetched(plan: plans.FetchPlan) -> Path:
    from flopline.families.sparse.datasets.fetch import fetch

    folder = storage.cache_folder() / "data" / storage.digest(plans.dump(plan))
    if plan.selection:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_suffix(".lock")):
            if not folder.exists():
                fetch(plan.source, plan.selection, folder)
    return folder
