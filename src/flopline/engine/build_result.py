"""Turning the rounds of a case and a kernel into its result."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import median
from typing import Any

from flopline import __version__
from flopline.devices.ceilings import Ceilings
from flopline.engine.job import Job, Kernel
from flopline.engine.measurement import Visit
from flopline.engine.plausible import implausible
from flopline.engine.roofline import roofline
from flopline.operations.base import Case
from flopline.results.record import Result

METHOD = 1  # raised by any change to the way of measuring that moves times
DRIFT_RATIO = 1.1


def conclude(job: Job, kernel: Kernel, case: Case, visits: Sequence[Visit], ceilings: Ceilings | None = None) -> Result:
    first, last = visits[0], visits[-1]
    details = {name: _rounded(value) for name, value in first.details.items()}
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
        labels=labels_of(job, case, first.info),
        case=case.identity(),
        sweep=dict(vars(case.sweep)) if case.sweep else None,
        options=first.options,
        measured_at=last.measured_at,
        versions={"flopline": __version__, **job.versions},
        protocol={
            "method": METHOD,
            **job.protocol.model_dump(exclude_none=True),
            "rounds": len(visits),
            "cache": job.cache,
            **first.conditions,
            "environment": job.environment,
        },
        job=job.label,
        source=kernel.source,
    )
    if last.status != "ok":
        return result
    return _under_ceilings(_with_time(result, job, case, visits, details), job, case, ceilings)


def labels_of(job: Job, case: Case, info: Mapping[str, Any]) -> list[str]:
    """A kernel's `info` can say that its time is not that of the hardware which it stands for."""
    if info.get("simulated"):
        return [*case.labels, "simulated"]
    return [*case.labels, *(["emulated"] if info.get("emulated") or case.arithmetic in job.hardware.emulated else [])]


def _with_time(result: Result, job: Job, case: Case, visits: Sequence[Visit], details: dict[str, Any]) -> Result:
    rounds = [[_rounded(sample) for sample in visit.samples] for visit in visits]
    medians = [_rounded(median(samples)) for samples in rounds]
    seconds = _rounded(median(medians))
    error, worst, limit = (_rounded(max(column)) for column in zip(*visits[-1].verified.values(), strict=True))
    # A case's own limit is meant for its own arithmetic, on hardware that has it.
    meant = not result.imitated and details.get("arithmetic", case.arithmetic) == case.arithmetic
    limit_us = job.protocol.latency_limit_us or (case.latency_limit_us if meant else None)
    profiled = result.protocol.get("timer") == "neuron_profile"
    return replace(
        result,
        error=error,
        worst_error=worst,
        seconds=seconds,
        # The spread within one process says little about the next, so one round gives no interval.
        interval=[min(medians), max(medians)] if len(medians) > 1 else None,
        drifting=is_drifting(rounds),
        latency=_latency(rounds, limit_us) if limit_us or profiled else None,
        samples=rounds,
        yardsticks={
            name: [_rounded(visit.yardsticks[name]) for visit in visits]
            for name in visits[0].yardsticks
            if all(name in visit.yardsticks for visit in visits)
        },
        info=visits[0].info,
        details={
            **details,
            **({"multiprocessors": job.hardware.units} if job.hardware.units else {}),
            "error_limit": limit,
            "waiting_share": round(median(visit.waiting_share for visit in visits), 3),
            "timed_calls": sum(visit.calls for visit in visits),
            "cache_resident": job.cache == "warm" and result.bytes <= job.hardware.cache_bytes,
        },
    )


def _under_ceilings(result: Result, job: Job, case: Case, ceilings: Ceilings | None) -> Result:
    assert result.seconds is not None
    arithmetic = result.details.get("arithmetic", case.arithmetic)
    if reason := implausible(job, case, arithmetic, result.seconds, ceilings):
        untimed: dict[str, Any] = {"seconds": None, "interval": None, "latency": None, "samples": [], "yardsticks": {}}
        return replace(result, status="implausible", reason=reason, **untimed)
    if not ceilings or result.imitated:
        return result
    place = roofline(job, case, arithmetic, result.bytes, result.seconds, ceilings)
    return replace(result, roofline={name: _rounded(value) for name, value in place.items()} or None)


def is_drifting(rounds: Sequence[Sequence[float]]) -> bool:
    """Whether the time typically moves by over a tenth from the start of a round to its end."""
    trends = [median(s[: len(s) // 4]) / median(s[-(len(s) // 4) :]) for s in rounds if len(s) >= 8 and min(s) > 0]
    trend = median(trends or [1.0])
    return max(trend, 1 / trend) > DRIFT_RATIO


def _latency(rounds: Sequence[Sequence[float]], limit_us: float | None) -> dict[str, Any]:
    ordered = sorted(sample for samples in rounds for sample in samples)
    p50, p99 = (ordered[math.ceil(share * len(ordered)) - 1] for share in (0.5, 0.99))
    limit = limit_us and limit_us / 1e6
    return {"p50_seconds": p50, "p99_seconds": p99, "limit_seconds": limit, "missed": bool(limit and p99 > limit)}


def _rounded(value: Any) -> Any:
    return float(f"{value:.5g}") if isinstance(value, float) else value
