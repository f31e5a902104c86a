"""Turning the rounds of a case and a kernel into its result."""

import math
from collections.abc import Sequence
from dataclasses import replace
from statistics import median
from typing import Any

from flopline.families.base import Case
from flopline.measure.job import Job, Kernel
from flopline.measure.plausible import Peak, implausible
from flopline.measure.visit import Visit
from flopline.results import Result

METHOD = 1  # raised by any change to the way of measuring that moves times
DRIFT_RATIO = 1.1


def conclude(job: Job, kernel: Kernel, case: Case, visits: Sequence[Visit]) -> Result:
    first, last = visits[0], visits[-1]
    details = {name: _rounded(value) for name, value in first.details.items()}
    emulated = case.arithmetic in job.hardware.emulated
    result = Result(
        machine=job.hardware.machine,
        device=job.hardware.device,
        threads=job.threads,
        family=job.family,
        name=case.name,
        kernel=kernel.name,
        status=last.status,
        reason=last.reason,
        flops=case.flops,
        bytes=details.pop("bytes", case.bytes),
        error=_rounded(last.error),
        labels=[*case.labels, *(["emulated"] if emulated else [])],
        case=case.identity(),
        sweep=dict(vars(case.sweep)) if case.sweep else None,
        options=first.options,
        measured_at=last.measured_at,
        versions=job.versions,
        protocol={
            "method": METHOD,
            **job.protocol.model_dump(exclude_none=True),
            "rounds": len(visits),
            "cache": job.cache,
            **first.conditions,
            "environment": job.environment,
        },
        job=job.label,
    )
    return _with_time(result, job, case, visits, details) if last.status == "ok" else result


def _with_time(result: Result, job: Job, case: Case, visits: Sequence[Visit], details: dict[str, Any]) -> Result:
    rounds = [[_rounded(sample) for sample in visit.samples] for visit in visits]
    medians = [_rounded(median(samples)) for samples in rounds]
    seconds = _rounded(median(medians))
    error, worst, limit = (_rounded(max(column)) for column in zip(*visits[-1].verified.values(), strict=True))
    result = replace(result, error=error, worst_error=worst)
    stated = job.protocol.peak_gflops
    peak = Peak(stated * 1e9 if stated else job.hardware.peaks.get(case.arithmetic, math.inf))
    if reason := implausible(result.flops / max(seconds, 1e-12), peak):
        return replace(result, status="implausible", reason=reason)
    return replace(
        result,
        seconds=seconds,
        # The spread within one process says little about the next, so one round gives no interval.
        interval=[min(medians), max(medians)] if len(medians) > 1 else None,
        drifting=is_drifting(rounds),
        latency=_latency(rounds, job.protocol.latency_limit_us),
        samples=rounds,
        info=visits[0].info,
        details={
            **details,
            "error_limit": limit,
            "timed_calls": sum(visit.calls for visit in visits),
            "cache_resident": job.cache == "warm" and result.bytes <= job.hardware.cache_bytes,
        },
    )


def is_drifting(rounds: Sequence[Sequence[float]]) -> bool:
    """Whether the time typically moves by over a tenth from the start of a round to its end."""
    trends = [median(s[: len(s) // 4]) / median(s[-(len(s) // 4) :]) for s in rounds if len(s) >= 8 and min(s) > 0]
    trend = median(trends or [1.0])
    return max(trend, 1 / trend) > DRIFT_RATIO


def _latency(rounds: Sequence[Sequence[float]], limit_us: float | None) -> dict[str, Any] | None:
    if limit_us is None:
        return None
    ordered = sorted(sample for samples in rounds for sample in samples)
    p50, p99 = (ordered[math.ceil(share * len(ordered)) - 1] for share in (0.5, 0.99))
    limit = limit_us / 1e6
    return {"p50_seconds": p50, "p99_seconds": p99, "limit_seconds": limit, "missed": p99 > limit}


def _rounded(value: Any) -> Any:
    return float(f"{value:.5g}") if isinstance(value, float) else value
