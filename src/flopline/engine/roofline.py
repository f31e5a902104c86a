"""A device's ceilings, measured once for a machine and a thread count, and a result's place under them."""

import json
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from flopline import console, storage
from flopline.devices.ceilings import Ceilings
from flopline.engine.job import Job
from flopline.engine.pool import Seat, cores_for
from flopline.engine.processes import Server, StepFailed
from flopline.operations.base import Case

METHOD = 1  # raised when stored ceilings no longer hold
SECONDS_ALLOWED = 300
OVERHEAD_CALLS = 3  # work that the hardware could do within this many empty calls mostly measures the call


def _file(job: Job) -> Path:
    name = storage.digest([METHOD, job.hardware.device, job.hardware.module, job.threads, job.depends_on.get("epoch")])
    return storage.cache_folder() / "ceilings" / f"{job.hardware.machine}-{name}.json"


def stored_ceilings(job: Job) -> Ceilings | None:
    with suppress(FileNotFoundError, ValueError, TypeError):
        return Ceilings(**json.loads(_file(job).read_text()))
    return None


def measure_ceilings(job: Job, server: Server) -> Ceilings | None:
    """Measure them, and keep the better of that and what was known. The caller holds the device."""
    known, seat = stored_ceilings(job), Seat(server, job, None, (), cores_for(job))
    try:
        found: Ceilings | None = seat.start().step("ceilings", timeout=SECONDS_ALLOWED)
    except StepFailed as failure:
        console.say(f"warning: the ceilings of {job.hardware.device} could not be measured: {failure}")
        return known
    finally:
        seat.leave()
    if found:
        found = found.best_of(known) if known else found
        storage.write_json(_file(job), asdict(found))
    return found


def roofline(job: Job, case: Case, arithmetic: str, moved: int, seconds: float, ceilings: Ceilings) -> dict[str, Any]:
    """The share of the roofline, and which ceiling the case meets first."""
    peak = ceilings.flops_per_second.get(arithmetic)
    if not peak:
        return {}
    cached = job.cache == "warm" and moved <= job.hardware.cache_bytes
    bandwidth = ceilings.bytes_per_second(moved) if cached else ceilings.memory_bytes_per_second
    floors = {"arithmetic": case.flops / peak, "cache" if cached else "memory": moved / bandwidth}
    stated = job.hardware.peaks.get(arithmetic)
    bound = max(floors, key=floors.__getitem__)
    return {
        "share": floors[bound] / seconds,
        "bound": "overhead" if floors[bound] < OVERHEAD_CALLS * ceilings.call_seconds else bound,
        "peak_flops_per_second": peak,
        "bytes_per_second": bandwidth,
        "memory_bytes_per_second": ceilings.memory_bytes_per_second,
        "source": ceilings.source,
        **({"stated_flops_per_second": stated} if stated and job.hardware.kind != "cpu" else {}),
    }
