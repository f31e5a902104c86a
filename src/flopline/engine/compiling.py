"""Saving models ahead of timing, each under a name made of all that it depends on."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from flopline import console, storage
from flopline.engine.job import Job, Kernel
from flopline.engine.lock import hold_device
from flopline.engine.measurement import Visit
from flopline.engine.pool import Seat
from flopline.engine.processes import Server, StepFailed
from flopline.operations.base import Case
from flopline.results.record import Status

RECORD = "compile.json"
COMPILING_LIBRARIES = ("torch", "torch-neuronx", "neuronx-cc", "nki")
NEURON_SECONDS = 4 * 3600  # its compiler takes minutes for the published chain


@dataclass(frozen=True)
class Compiled:
    status: Status
    reason: str | None = None
    seconds: float | None = None


def model_cache() -> Path:
    return storage.cache_folder() / "compiled"


def compiler_versions(job: Job) -> dict[str, str]:
    return {name: version for name, version in job.versions.items() if name in COMPILING_LIBRARIES}


def model_name(job: Job, kernel: Kernel, case: Case) -> str:
    """Neither the protocol, the threads nor the host are part of it."""
    versions = compiler_versions(job)
    made_with = [kernel.compiler, kernel.source, job.depends_on.get("family"), versions, job.options]
    return storage.digest([case.identity(), job.hardware.kind, job.hardware.facts, made_with])


def read_record(folder: Path) -> Compiled:
    if not (folder / RECORD).exists():
        return Compiled("error", "the compile stage saved no model for this case")
    return Compiled(**json.loads((folder / RECORD).read_text()))


def saved_model(models: Path, job: Job, kernel: Kernel, case: Case) -> Path | None:
    """The folder that a kernel loads from, if it needs one. A failure to compile becomes the step's."""
    if not kernel.compiler:
        return None
    folder = models / model_name(job, kernel, case)
    record = read_record(folder)
    if record.status != "ok":
        raise StepFailed(Visit(status=record.status, reason=record.reason))
    return folder.absolute()


def _models(job: Job, cases: Sequence[Case]) -> dict[Path, tuple[Kernel, Case]]:
    cache = model_cache()
    return {cache / model_name(job, k, case): (k, case) for k in job.kernels if k.compiler for case in cases}


def missing_models(job: Job, cases: Sequence[Case]) -> dict[Path, tuple[Kernel, Case]]:
    return {folder: what for folder, what in _models(job, cases).items() if read_record(folder).status != "ok"}


def compile_models(
    job: Job, cases: Sequence[Case], server: Server, folders: Sequence[str] = (), *, anew: bool = False
) -> list[Path]:
    """Compile what the user's cache lacks, and return every model's folder there. Failures are tried again."""
    models = _models(job, cases)
    if missing := models if anew else missing_models(job, cases):
        if job.hardware.kind == "neuron":
            job = replace(job, protocol=job.protocol.model_copy(update={"timeout": NEURON_SECONDS}))
        with hold_device(job.hardware), console.progress(f"compile {job.family}", len(missing)) as advance:
            for folder, (kernel, case) in missing.items():
                if anew or read_record(folder).status != "ok":  # another run may have made it while this one waited
                    _compile(Seat(server, job, kernel.compiler, folders), case, folder)
                advance(1, case.name)
    return list(models)


def _compile(seat: Seat, case: Case, target: Path) -> None:
    with storage.new_folder(target) as folder:
        try:
            record = Compiled("ok", seconds=seat.step("compile", case, folder))
        except StepFailed as failure:
            logs = [
                f"; see {target.name}/{log.relative_to(folder)} among the compiled models"
                for log in folder.rglob("log*.txt")
            ]
            record = Compiled(failure.visit.status, f"compiling: {failure}{''.join(logs[:1])}")
        finally:
            seat.leave()
        storage.write_json(folder / RECORD, asdict(record))
