"""Saving models ahead of timing, each under a name made of all that it depends on."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from flopline import console, storage
from flopline.families.base import Case
from flopline.measure.crew import Seat
from flopline.measure.job import Job, Kernel
from flopline.measure.lock import hold_device
from flopline.measure.processes import Server, StepFailed
from flopline.results import Status

RECORD = "compile.json"


@dataclass(frozen=True)
class Compiled:
    status: Status
    reason: str | None = None
    seconds: float | None = None


def model_cache() -> Path:
    return storage.cache_folder() / "compiled"


def model_name(job: Job, kernel: Kernel, case: Case) -> str:
    """Neither the protocol nor the threads are part of it."""
    made_with = [kernel.compiler, kernel.source, job.depends_on.get("family"), job.versions, job.options]
    return storage.digest([case.identity(), job.hardware.machine, made_with])


def read_record(folder: Path) -> Compiled:
    if not (folder / RECORD).exists():
        return Compiled("error", "the compile stage saved no model for this case")
    return Compiled(**json.loads((folder / RECORD).read_text()))


def compile_models(job: Job, cases: Sequence[Case], server: Server) -> list[Path]:
    """Compile what the user's cache lacks, and return every model's folder there. Failures are tried again."""
    cache = model_cache()
    models = {cache / model_name(job, k, case): (k, case) for k in job.kernels if k.compiler for case in cases}
    missing = {folder: what for folder, what in models.items() if read_record(folder).status != "ok"}
    if missing:
        with hold_device(job.hardware), console.progress(f"compile {job.family}", len(missing)) as advance:
            for folder, (kernel, case) in missing.items():
                if read_record(folder).status != "ok":  # another run may have made it while this one waited
                    _compile(Seat(server, job, str(kernel.compiler), ()), case, folder)
                advance(1, case.name)
    return list(models)


def _compile(seat: Seat, case: Case, target: Path) -> None:
    with storage.new_folder(target) as folder:
        try:
            record = Compiled("ok", seconds=seat.step("compile", case, folder))
        except StepFailed as failure:
            record = Compiled(failure.visit.status, f"compiling: {failure}")
        finally:
            seat.leave()
        storage.write_json(folder / RECORD, asdict(record))
