"""`run`: measuring tasks for a fixed number of rounds."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from flopline.api.folders import journal_in
from flopline.engine.job import Candidate, Entry
from flopline.engine.rules.stopping import FixedRounds
from flopline.engine.session import compiling, retrying, search
from flopline.engine.session.journal import Journal
from flopline.engine.session.loop import Group
from flopline.engine.session.session import Session
from flopline.errors import BadInput
from flopline.operations.base import Case
from flopline.planning.planner import Task
from flopline.results.record import Result, read_results, write_results
from flopline.results.stored import RESULTS
from flopline.system import console, git, storage

# It has some of a task's cases measured, as often as it likes and in the light of their results, which it returns.
Chooser = Callable[[search.Measure], list[Result]]


def run_tasks(
    tasks: Sequence[Task],
    folder: Path | None,
    *,
    overwrite: bool = False,
    retry: bool = False,
    chooser: Chooser | None = None,
) -> list[Result]:
    """Measure the tasks. With a folder, the results are written there, and an interrupted run resumes."""
    if retry and not tasks[0].out:
        raise BadInput("--retry needs out=DIR, the folder with the failed results")
    with journal_in(folder, may_replace=overwrite or retry) as journal, Session(journal) as session:
        if retry and folder:
            retrying.keep_what_holds(session, _candidates(tasks), _earlier_results(folder / RESULTS, tasks))
        measured = []
        for number, task in enumerate(with_commit(tasks), 1):
            if len(tasks) > 1:
                console.say(f"Job {number} of {len(tasks)}: {task.job.label}")
            measured.append((task, _measure(session, task, chooser)))
        results = without_repeats(measured)
        if folder:
            write_results(folder / RESULTS, results)
    return results


def run_stage_task(task: Task, journal: Journal, models: Path | None) -> list[Result]:
    """Measure a task of the pipeline, whose compile stage may have filled a folder with its models."""
    with Session(journal, models) as session:
        return _measure(session, task)


def _measure(session: Session, task: Task, chooser: Chooser | None = None) -> list[Result]:
    candidates, protocol = task.candidates(), task.job.protocol
    rule, watch = FixedRounds(protocol.round_count, protocol.timeout), task.watch()

    def measure_cases(cases: Sequence[Case]) -> list[Result]:
        groups = [Group([Entry(candidate, case) for candidate in candidates], rule) for case in cases]
        return [result for of_case in session.measure(groups, task.job.family, watch) for result in of_case]

    if chooser:
        return chooser(measure_cases)
    if steps := task.plan.family_settings().search_steps:
        return search.climb(task.cases, steps, measure_cases, len(candidates))
    return measure_cases(task.cases)


def with_commit(tasks: Sequence[Task]) -> list[Task]:
    """Note the Git commit in each job's origin, so that `compare` can say how to measure a case again."""
    commit = git.commit(Path.cwd(), "HEAD")
    return [task.with_job(origin={**task.job.origin, "commit": commit}) if commit else task for task in tasks]


def without_repeats(measured: Iterable[tuple[Task, Sequence[Result]]]) -> list[Result]:
    """Keep a case only once if several jobs of a multirun measured it under the same settings."""
    distinct: dict[object, Result] = {}
    for task, results in measured:
        settings = task.job.digest
        for result in results:
            # On a cluster, the jobs may have run on different machines.
            distinct.setdefault((settings, result.identity.without("machine", "job")), result)
    return list(distinct.values())


def keep_for_retry(journal: Journal, tasks: Sequence[Task], earlier: Sequence[Result]) -> None:
    """Make the next run with this journal measure only those of the earlier results that no longer hold."""
    with Session(journal) as session:
        retrying.keep_what_holds(session, _candidates(tasks), earlier)


def _candidates(tasks: Sequence[Task]) -> list[Candidate]:
    return [candidate for task in tasks for candidate in task.candidates()]


def _earlier_results(file: Path, tasks: Sequence[Task]) -> list[Result]:
    """Read the results that a retry replaces, and refuse if it would lose any of them."""
    if not file.exists():
        raise BadInput(f"--retry: there are no results in {file.parent}")
    earlier = read_results(file)
    planned = defaultdict(list)
    for task in tasks:
        planned[task.job.label].append((task, {storage.digest(case.identity()) for case in task.cases}))
    for result in earlier:
        if not any(_covers(task, cases, result) for task, cases in planned[result.job]):
            raise BadInput(f"--retry: {file} holds {result.name} ({result.kernel}), which this command would drop")
    return earlier


def _covers(task: Task, cases: set[str], result: Result) -> bool:
    job = task.job
    return (
        (job.hardware.machine, job.threads) == (result.machine, result.threads)
        and any(kernel.name == result.kernel for kernel in task.plan.kernels)
        # A search finds its further cases only as it goes.
        and ("searched" in result.labels or storage.digest(result.case) in cases)
    )


def compile_task(task: Task, *, anew: bool = False) -> list[Path]:
    """Compile the models that a task's kernels load, and return their folders in the user's cache."""
    with Session() as session:
        compiling.compile_models(task.entries(), session.servers, anew=anew)
    return list(compiling.cached_models(task.entries()))


def is_compiled(task: Task) -> bool:
    return all(map(compiling.is_compiled, compiling.cached_models(task.entries())))
