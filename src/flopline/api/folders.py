"""Measuring tasks into a folder of results: the one path that every measuring command takes."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import count, groupby
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from flopline import console, git, storage
from flopline.config.tasks import Task
from flopline.engine.compiling import compile_models, model_cache
from flopline.engine.journal import Journal, job_key
from flopline.engine.loop import Run
from flopline.engine.processes import Server, worker_environment
from flopline.errors import BadInput
from flopline.families.sparse.datasets.download import public_name
from flopline.planning.project import Project
from flopline.results.record import Result, read_results, write_results
from flopline.results.stored import RESULTS

JOURNAL = "journal.jsonl"


def measure_into(
    project: Project, tasks: Sequence[Task], *, overwrite: bool = False, retry: bool = False
) -> tuple[list[Result], Path]:
    if retry and not tasks[0].out:
        raise BadInput("--retry needs out=DIR, the folder with the failed results")
    folder = tasks[0].out or default_folder(tasks, overwrite=overwrite)
    with claim(folder):
        if not (retry or overwrite):
            refuse_finished(folder)
        kept = _kept(folder / RESULTS, tasks) if retry else []
        journal = Journal(folder / JOURNAL)
        results = list(_measure(project, tasks, journal, kept))
        write_results(folder / RESULTS, results)
        journal.remove()
    return results, folder / RESULTS


def refuse_finished(folder: Path) -> None:
    if (folder / RESULTS).exists():
        raise BadInput(f"{folder / RESULTS} holds finished results; choose another out=, or add --overwrite or --retry")


def _measure(project: Project, tasks: Sequence[Task], journal: Journal, kept: Sequence[Result]) -> Iterator[Result]:
    seen, commit = set(), git.commit(Path.cwd(), "HEAD")
    for threads, alike in groupby(enumerate(tasks, 1), key=lambda numbered: numbered[1].job.threads):
        with Server(worker_environment(threads)) as server:
            for number, task in alike:
                job = task.job
                if len(tasks) > 1:
                    console.say(f"Job {number} of {len(tasks)}: {job.label}")
                compile_models(job, task.cases, server)
                own = [result for result in kept if result.job == job.label]
                keys = {kernel.name: job_key(job, kernel) for kernel in job.kernels}
                for result in Run(
                    job, task.cases, journal, server, model_cache(), project.kernel_folders, own
                ).measure():
                    # Jobs that overlap share their measurements through the journal.
                    if (identity := (keys[result.kernel], result.key)) not in seen:
                        seen.add(identity)
                        yield replace(result, origin=result.origin or _origin(task, commit))


def _origin(task: Task, commit: str | None) -> dict[str, Any]:
    """What `compare` needs to say how a case can be measured again. Others can be told from the case itself."""
    chosen = [x for x in task.overrides if task.job.family == "sparse" and x.startswith(("sparse", "dataset"))]
    overrides = [
        re.sub(r"\w+://.*", lambda url: public_name(url[0]), x) for x in chosen if not x.startswith("sparse.kernels")
    ]
    return {name: value for name, value in {"commit": commit, "overrides": overrides}.items() if value}


def default_folder(tasks: Sequence[Task], *, overwrite: bool) -> Path:
    """The same command leads to the same folder until that is finished, so an interrupted run resumes."""
    plan = [[job_key(t.job, kernel) for kernel in t.job.kernels] + [case.name for case in t.cases] for t in tasks]
    folders = numbered_folders(tasks[0].job.family, plan)
    return next(folder for folder in folders if overwrite or not (folder / RESULTS).exists())


def numbered_folders(family: str, plan: object) -> Iterator[Path]:
    name = f"{family}-{storage.digest(plan)[:8]}"
    return (Path("results", name + (f"-{number}" if number > 1 else "")) for number in count(1))


@contextmanager
def claim(folder: Path) -> Iterator[None]:
    if folder.exists() and not folder.is_dir():
        raise BadInput(f"out={folder} is a file; give a folder")
    folder.mkdir(parents=True, exist_ok=True)
    lock = storage.cache_folder() / "locks" / f"{storage.digest(str(folder.resolve()))}.lock"
    lock.parent.mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(lock, timeout=0):
            yield
    except Timeout:
        raise BadInput(f"another run is writing to {folder}; wait for it, or choose another out=") from None


def _kept(file: Path, tasks: Sequence[Task]) -> list[Result]:
    if not file.exists():
        raise BadInput(f"--retry: there are no results in {file.parent}")
    earlier = read_results(file)
    planned = {
        (t.job.label, t.job.hardware.machine, t.job.threads, storage.digest(case.identity()), kernel.name)
        for t in tasks
        for case in t.cases
        for kernel in t.job.kernels
    }
    for result in earlier:
        identity = (result.job, result.machine, result.threads, storage.digest(result.case), result.kernel)
        if identity not in planned:
            raise BadInput(f"--retry: {file} holds {result.name} ({result.kernel}), which this command would drop")
    return [result for result in earlier if not result.worth_retrying]
