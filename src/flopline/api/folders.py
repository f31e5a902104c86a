"""The folder that a run writes to: choosing it, locking it, and keeping its finished results safe."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from filelock import FileLock, Timeout

from flopline import storage
from flopline.engine.journal import Journal
from flopline.errors import BadInput
from flopline.planning.planner import Task
from flopline.results.stored import RESULTS

JOURNAL = "journal.jsonl"


@contextmanager
def journal_in(folder: Path | None, *, may_replace: bool) -> Iterator[Journal]:
    """Lock a folder and yield its journal, which is removed once the block has written the results.

    Without a folder, the journal is kept in memory.
    """
    if not folder:
        yield Journal()
        return
    with locked(folder):
        if not may_replace:
            refuse_finished(folder)
        journal = Journal(folder / JOURNAL)
        yield journal
        journal.remove()


def refuse_finished(folder: Path) -> None:
    if (folder / RESULTS).exists():
        raise BadInput(f"{folder / RESULTS} holds finished results; choose another out=, or add --overwrite or --retry")


def default_folder(tasks: Sequence[Task], *, overwrite: bool) -> Path:
    """The same command leads to the same folder until that is finished, so an interrupted run resumes."""
    plan = [[[c.digest for c in task.candidates()], [case.name for case in task.cases]] for task in tasks]
    folders = numbered_folders(tasks[0].job.family, plan)
    return next(folder for folder in folders if overwrite or not (folder / RESULTS).exists())


def numbered_folders(family: str, plan: object) -> Iterator[Path]:
    name = f"{storage.file_name(family)}-{storage.digest(plan)[:8]}"
    return (Path("results", name + (f"-{number}" if number > 1 else "")) for number in count(1))


@contextmanager
def locked(folder: Path) -> Iterator[None]:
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
