"""What a run has done so far, written line by line, so that a rerun measures only the rest."""

import json
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path
from typing import Any

from flopline import storage
from flopline.engine.job import Job, Kernel
from flopline.engine.measurement import Visit
from flopline.operations.base import Case


def job_key(job: Job, kernel: Kernel) -> str:
    """Changes with anything that would change this kernel's measurements, and not with its rivals."""
    facts = {**vars(job), "kernels": asdict(kernel), "hardware": asdict(job.hardware), "label": None}
    return storage.digest({**facts, "protocol": job.protocol.model_dump()})


def entry_key(of_job: str, case: Case) -> str:
    return storage.digest([of_job, case.identity()])


class Journal:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.visits: dict[str, list[Visit]] = defaultdict(list)
        self._ends_cleanly = True
        if path.exists():
            with path.open(encoding="utf-8", errors="replace") as lines:
                self._load(lines)

    def _load(self, lines: Iterable[str]) -> None:
        for line in lines:
            self._ends_cleanly = line.endswith("\n")
            try:
                entry = json.loads(line)
                key, visit = entry.pop("key"), Visit(**entry)
            except (ValueError, TypeError, KeyError, AttributeError):
                continue  # cut short by a crash, so it is measured again
            self.visits[key].append(visit)

    def add(self, key: str, visit: Visit) -> None:
        entry: dict[str, Any] = {"key": key, **vars(visit)}
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self.path.open("a", encoding="utf-8") as file:
            file.write(("" if self._ends_cleanly else "\n") + json.dumps(entry) + "\n")
        self._ends_cleanly = True
        self.visits[key].append(visit)

    def remove(self) -> None:
        self.path.unlink(missing_ok=True)
