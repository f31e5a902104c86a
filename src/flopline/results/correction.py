"""Estimates how much the machine's state added to a time, from the calibration loops ("yardsticks") run beside it.

docs/verdicts.md describes the method.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median
from typing import NamedTuple

from flopline.results.record import Result

Levels = dict[str, float]  # This maps each calibration loop to its seconds on an undisturbed machine.


class Sensitivity(NamedTuple):
    """How a kernel's log time depends on the log times of the calibration loops."""

    gemm: float  # The kernel's time grows as the "gemm" loop's time to this power, and likewise for "scalar".
    scalar: float
    error: float  # The two powers may be off by this share for a given kernel.
    noise: float  # This is the noise of a corrected time, as a share of its correction.
    handover: float = 0.0  # This is the power for core-to-core latency.
    handover_error: float = 0.0


# These were fitted to runs of identical code on a shared machine. The first of each pair is for a kernel that spends
# its time multiplying, and the second for a light kernel that spends it on anything else. A kernel's share of the
# roofline places it between the two.
SHARES = (0.7, 0.15)
SINGLE_THREADED = (Sensitivity(0.95, 0.0, 0.03, 0.1), Sensitivity(0.2, 0.85, 0.1, 0.16))
MULTITHREADED = (Sensitivity(0.9, 0.0, 0.05, 0.1, 0.11, 0.08), Sensitivity(0.45, 0.4, 0.4, 0.16, 0.18, 0.17))
MEMORY_POWER = 0.4
HANDOVER_SLACK = 0.55  # The log of the core-to-core latency varies this much even when the cores have not moved.
ROUND_NOISE = 0.01
SLOW_ROUND = 0.06  # Disturbances only add time, so a round gets less weight the further it lags behind the best.
# Core-to-core latency uses a higher quantile, because it is unusually low whenever two threads share a core.
QUIET_QUANTILES = {"handover": 0.25}
QUIET_QUANTILE = 0.05


@dataclass(frozen=True)
class DriftModel:
    lightness: float  # This runs from 0 for a kernel near its arithmetic ceiling to 1 for one far below it.
    multithreaded: bool
    follows: Sensitivity
    powers: dict[str, float]  # This is empty for results without calibration loops.


@dataclass(frozen=True)
class Estimate:
    """The drift estimate for one result, in log units. The rounds that needed the least correction weigh the most."""

    slowness: float  # The machine's state added this much to the typical time.
    variance: float  # This is the variance of the corrected time, estimated from the rounds.
    load: float  # This is the weighted mean of the correction for the cores' speed.
    distance: float  # This is the weighted mean of the core-to-core latency beyond its usual range.


def in_memory(result: Result) -> bool:
    return bool(result.roofline and result.roofline["bound"] == "memory")


def model_of(*results: Result) -> DriftModel:
    """Return one drift model for all of these results, which belong to the same case and kernel."""
    shares = [r.roofline["share"] if r.roofline and r.roofline["bound"] == "arithmetic" else 0.0 for r in results]
    lightness = min(1.0, max(0.0, (SHARES[0] - max(shares)) / (SHARES[0] - SHARES[1])))
    multithreaded = any("handover" in result.yardsticks for result in results)
    ends = zip(*(MULTITHREADED if multithreaded else SINGLE_THREADED), strict=True)
    follows = Sensitivity(*(heavy + lightness * (light - heavy) for heavy, light in ends))
    shared, powers = set.intersection(*(set(result.yardsticks) for result in results)), {}
    if "clock" in shared:
        powers = {"clock": 0.0 if in_memory(results[-1]) else 1.0}
    elif shared >= {"gemm", "scalar"}:
        powers = {"gemm": MEMORY_POWER} if in_memory(results[-1]) else {"gemm": follows.gemm, "scalar": follows.scalar}
    return DriftModel(lightness, multithreaded, follows, powers)


def estimate(result: Result, model: DriftModel, quiet: Levels) -> Estimate:
    times, follows = [math.log(max(median(samples), 1e-12)) for samples in result.samples], model.follows
    loads = [0.0] * len(times)
    for name, power in model.powers.items():
        loads = [x + power * math.log(y / quiet[name]) for x, y in zip(loads, result.yardsticks[name], strict=True)]
    moves = [math.log(seconds / quiet["handover"]) for seconds in result.yardsticks.get("handover", ())]
    distances = [math.copysign(max(abs(x) - HANDOVER_SLACK, 0.0), x) for x in moves] or [0.0] * len(times)
    corrected = [time - x - follows.handover * far for time, x, far in zip(times, loads, distances, strict=True)]
    best = min(corrected)
    weights = [
        math.hypot(ROUND_NOISE, follows.noise * max(x, 0), follows.handover_error * far, SLOW_ROUND * (c - best)) ** -2
        for x, far, c in zip(loads, distances, corrected, strict=True)
    ]
    total = sum(weights)

    def weighted(values: Sequence[float]) -> float:
        return sum(weight * value for weight, value in zip(weights, values, strict=True)) / total

    mean = weighted(corrected)
    variance = weighted([(value - mean) ** 2 for value in corrected]) / max(1, len(times) - 1)
    return Estimate(median(times) - mean if model.powers else 0.0, variance, weighted(loads), weighted(distances))


def quiet_levels(results: Sequence[Result]) -> dict[tuple[str, int], Levels]:
    """Return the calibration loops' undisturbed times, for each machine and thread count."""
    seen: dict[tuple[str, int], dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for result in results:
        for name, rounds in result.yardsticks.items():
            seen[result.machine, result.threads][name] += rounds
    return {
        place: {name: sorted(x)[int(QUIET_QUANTILES.get(name, QUIET_QUANTILE) * len(x))] for name, x in by_loop.items()}
        for place, by_loop in seen.items()
    }
