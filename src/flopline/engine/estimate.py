"""Rough estimates of how long measuring takes, for `--list` and the progress line."""

from flopline.engine.job import Job
from flopline.operations.base import Case

# Real rates differ from these, but by a similar factor for all the cases of a sweep.
GUESSED_FLOPS_PER_THREAD = 50e9
GUESSED_ACCELERATOR_FLOPS = 20e12  # The float64 references take most of an accelerator's time.
GUESSED_BYTES_PER_SECOND = 1e9  # This stands for drawing, hashing and checking the tensors, not for the call.


def estimate_seconds(job: Job, case: Case) -> float:
    """Estimate the time of one round of one kernel."""
    protocol = job.protocol
    on_cpu = job.hardware.kind == "cpu"
    call = case.flops / (GUESSED_FLOPS_PER_THREAD * job.threads if on_cpu else GUESSED_ACCELERATOR_FLOPS)
    timed = call * protocol.calls if protocol.calls else max(call, protocol.round_seconds)
    other_calls = 3 + (protocol.warmup_calls or 0)
    return min(protocol.timeout, timed + other_calls * call + case.bytes / GUESSED_BYTES_PER_SECOND)
