"""A device's ceilings, which are measured once for a machine and a thread count, and a result's share of them."""

from dataclasses import asdict
from pathlib import Path

from flopline.devices.ceilings import Ceilings
from flopline.engine.job import Candidate, Job
from flopline.engine.processes.handles import StepFailed
from flopline.engine.processes.pool import WorkerHandle, cores_for
from flopline.engine.processes.servers import Servers
from flopline.engine.rules.disturbance import is_busy
from flopline.engine.worker.steps import Worker
from flopline.results.fields import Roofline
from flopline.results.record import memory_level
from flopline.system import console, storage

METHOD = 4  # Raise this when a change makes the stored ceilings invalid.
TIMEOUT_SECONDS = 300
# If the hardware could do a case's work within this many empty calls, the case mostly measures call overhead.
OVERHEAD_CALLS = 3


def ceilings_file(job: Job) -> Path:
    name = storage.digest([METHOD, job.hardware.device, job.hardware.module, job.threads, job.depends_on.get("epoch")])
    return storage.cache_folder() / "ceilings" / f"{job.hardware.machine}-{name}.json"


def stored_ceilings(job: Job) -> Ceilings | None:
    fields = storage.read_cached(ceilings_file(job))
    return Ceilings(**fields) if fields else None


def measure_ceilings(candidate: Candidate, servers: Servers) -> None:
    """Measure the ceilings, and store the better of those and the known ones. The caller holds the device."""
    job, workspace = candidate.job, candidate.workspace
    with WorkerHandle(servers, job, workspace, cpus=cores_for(job), timeout=TIMEOUT_SECONDS) as worker:
        try:
            found = worker.call(Worker.ceilings)
        except StepFailed as failure:
            console.say(f"warning: the ceilings of {job.hardware.device} could not be measured: {failure}")
            return
    if found and is_busy(found.waiting_share):
        console.say(
            "warning: other processes held the cores, so the ceilings are not kept, and a later run will measure them"
        )
    elif found:
        known = stored_ceilings(job)
        storage.write_cached(ceilings_file(job), asdict(found.best_of(known) if known else found))


def roofline(job: Job, arithmetic: str, flops: int, moved: int, seconds: float, ceilings: Ceilings) -> Roofline | None:
    """Work out a call's share of the roofline, and which ceiling bounds it. `moved` is its bytes."""
    peak = ceilings.flops_per_second.get(arithmetic)
    if not peak:
        return None
    fits_cache = job.cache == "warm" and moved <= job.hardware.cache_bytes
    bandwidth = ceilings.bytes_per_second(moved) if fits_cache else ceilings.memory_bytes_per_second
    level = memory_level(bandwidth, ceilings.memory_bytes_per_second)
    least_seconds = {"arithmetic": flops / peak, level: moved / bandwidth}
    bound = max(least_seconds, key=least_seconds.__getitem__)
    found = Roofline(
        share=least_seconds[bound] / seconds,
        bound="overhead" if least_seconds[bound] < OVERHEAD_CALLS * ceilings.call_seconds else bound,
        peak_flops_per_second=peak,
        bytes_per_second=bandwidth,
        memory_bytes_per_second=ceilings.memory_bytes_per_second,
        source=ceilings.source,
    )
    if job.hardware.kind != "cpu" and (stated := job.hardware.peaks.get(arithmetic)):
        found["stated_flops_per_second"] = stated
    return found
