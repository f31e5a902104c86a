"""From a command's overrides to jobs with their cases, fetching matrices into the user's cache."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from filelock import FileLock

from flopline import console, storage
from flopline.devices import host
from flopline.errors import BadInput
from flopline.families import FAMILIES
from flopline.families.base import MAX_CASES, Case
from flopline.measure.job import Job
from flopline.plan import overrides, plans
from flopline.plan.compose import Config, compose
from flopline.plan.project import Project
from flopline.plan.sources import Sources


@dataclass(frozen=True)
class Task:
    job: Job
    cases: list[Case]
    out: Path | None
    overrides: Sequence[str] = ()


def make_tasks(
    project: Project, arguments: Sequence[str], *, multirun: bool = False, find_kernels: bool = True
) -> list[Task]:
    """Every job is checked before the first one runs."""
    jobs = overrides.sweep(arguments) if multirun else [list(arguments)]
    shared = set.intersection(*map(set, jobs))
    sources = Sources(project.kernel_folders)
    tasks: list[Task] = []
    for job in jobs:
        label = " ".join(x for x in job if x not in shared)
        tasks.append(replace(_task(compose(project, job), sources, label, find_kernels), overrides=job))
        if sum(len(task.cases) for task in tasks) > MAX_CASES:
            raise BadInput(f"the multirun has more than {MAX_CASES:,} cases; split it over several runs")
    if (threads := max(task.job.threads for task in tasks)) > (cores := host.usable_cores()):
        console.say(f"warning: threads={threads}, but this process may use only {cores} physical core(s)")
    return tasks


def _task(config: Config, sources: Sources, label: str, find_kernels: bool) -> Task:
    family, only, out = config.shared.family, config.shared.only, config.shared.out
    if not family:
        raise BadInput(f"say which family to measure, as family=F; choices: {', '.join(FAMILIES)}")
    plan = plans.plan_bench(config, family, sources, find_kernels=find_kernels)
    data = _fetched(plans.plan_fetch(config, sources)) if family == "sparse" else Path()
    cases = plan.cases(data)
    if not cases:
        example = replace(plan, only=None).cases(data)[0].name
        raise BadInput(f"only={only} matches no case of {family}; their names look like {example}")
    return Task(replace(plan.job, label=label), cases, Path(out) if out else None)


def _fetched(plan: plans.FetchPlan) -> Path:
    from flopline.datasets.fetch import fetch

    folder = storage.cache_folder() / "data" / storage.digest(plans.dump(plan))
    if plan.selection:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_suffix(".lock")):
            if not folder.exists():
                fetch(plan.source, plan.selection, folder)
    return folder
