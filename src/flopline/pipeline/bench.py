"""The bench stages. They store failed results and exit with 0, because it is `report` that fails the run."""

import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from flopline import devices
from flopline.api import running
from flopline.api.head_start import start_server
from flopline.engine.session.journal import Journal
from flopline.errors import BadInput
from flopline.pipeline import stamps
from flopline.pipeline.stage_plans import COMPILED_FAMILIES, FETCHED_FAMILY, read_plan, read_plans
from flopline.planning import environment
from flopline.planning.planner import Plan, Task
from flopline.planning.project import Project
from flopline.results.record import Result, read_results, write_results
from flopline.system import console, storage


def run(project: Project, stage: str) -> int:
    journal = Journal(project.journal(stage))
    copies = _copies(project, stage)
    # DVC reruns the whole stage if one plan changes. If none has, it was told to, and everything is measured again.
    is_forced = set(copies.values()) == set(project.raw_copies(stage).glob("*.jsonl"))
    may_reuse = not is_forced and storage.is_intact(project.raw_copies(stage))
    results: dict[str, list[Result]] = {}
    for name, plan in read_plans(project, stage).items():
        if may_reuse and copies[name].exists():
            console.say(f"{name}: unchanged")
            results[name] = read_results(copies[name])
        else:
            results[name] = _measure(project, name, plan, journal)
    if any(results.values()):
        write_results(project.raw(stage), (result for own in results.values() for result in own))
    else:
        storage.write_text(project.raw(stage), "\n")  # DVC warns of an empty file.
    shutil.rmtree(project.raw_copies(stage), ignore_errors=True)
    for name, own in results.items():
        write_results(copies[name], own)
    storage.seal(project.raw_copies(stage))
    journal.remove()
    return 0


def _copies(project: Project, stage: str) -> Mapping[str, Path]:
    """Return the file in which each plan's results are kept, for when another plan of the stage changes."""
    plans = read_plan(project, stage)
    return {name: project.raw_copies(stage) / f"{storage.digest(plan)}.jsonl" for name, plan in plans.items()}


def _measure(project: Project, name: str, plan: Plan, journal: Journal) -> list[Result]:
    job = plan.job
    start_server(job.threads)
    if (job.hardware, job.versions) != (devices.find_again(job.hardware), environment.versions(job.hardware)):
        raise BadInput("the plan was made on other hardware or with other libraries; run `dvc repro` to plan again")
    task = _task(project, name, plan)
    console.say(f"{job.family}: {len(task.cases):,} cases with {', '.join(kernel.name for kernel in plan.kernels)}")
    return running.run_stage_task(task, journal, project.models(name) if name in COMPILED_FAMILIES else None)


def _task(project: Project, name: str, plan: Plan) -> Task:
    hashed = {Path(file): digest for file, digest in stamps.read(project.stamp("plan")).get("hashed", {}).items()}
    return plan.as_task(project.kernel_folders, hashed, project.data if name == FETCHED_FAMILY else None)


def keep_for_retry(project: Project, stage: str, results: Sequence[Result]) -> None:
    """Make the stage's next run measure only those of its results that are worth retrying."""
    tasks = [_task(project, name, plan) for name, plan in read_plans(project, stage).items()]
    running.keep_for_retry(Journal(project.journal(stage)), tasks, results)
