"""What the machine's state added to a time, judged by the yardsticks beside it. docs/verdicts.md has the method."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median
from typing import NamedTuple

from flopline.results.record import Result

Levels = dict[str, float]  # each yardstick's seconds when nothing disturbs it


class Sensitivity(NamedTuple):
    """How a kernel's time follows the yardsticks. All of it is in logs."""

    gemm: float  # the power of that yardstick
    scalar: float
    error: float  # the share by which these two may be off for a given kernel
    noise: float  # of a corrected time, as a share of its correction
    handover: float = 0.0
    handover_error: float = 0.0


# Fitted to runs of identical code on a shared machine. The first of a pair is for a kernel that is busy
# multiplying, and the second for a light one that is busy with anything else; its share of the roofline places it.
SHARES = (0.7, 0.15)
ALONE = (Sensitivity(0.95, 0.0, 0.03, 0.1), Sensitivity(0.2, 0.85, 0.1, 0.16))
IN_A_TEAM = (Sensitivity(0.9, 0.0, 0.05, 0.1, 0.11, 0.08), Sensitivity(0.45, 0.4, 0.4, 0.16, 0.18, 0.17))
MEMORY_POWER = 0.4
HANDOVER_SLACK = 0.55  # it moves this much without the cores having moved
ROUND_NOISE = 0.01
SLOW_ROUND = 0.06  # disturbances only add time, so a round counts for less the more it lags the best
QUIET_QUANTILES = {"handover": 0.25}  # two threads that share a core now and then hand over quicker still
QUIET_QUANTILE = 0.05


@dataclass(frozen=True)
class Model:
    lightness: float  # from 0 to 1
    in_a_team: bool
    follows: Sensitivity
    powers: dict[str, float]  # empty without yardsticks


@dataclass(frozen=True)
class Estimate:
    """Of one result, in logs. The rounds that needed the least correcting count the most."""

    slowness: float  # what the machine's state added to the typical time
    variance: float  # of the corrected time, judged by the rounds
    load: float  # the correction for the cores' speed in the rounds that count
    distance: float  # between the cores in those rounds, beyond the usual


def in_memory(result: Result) -> bool:
    return bool(result.roofline and result.roofline["bound"] == "memory")


def model_of(*results: Result) -> Model:
    """One for all these results of a case and a kernel."""
    shares = [r.roofline["share"] if r.roofline and r.roofline["bound"] == "arithmetic" else 0.0 for r in results]
    lightness = min(1.0, max(0.0, (SHARES[0] - max(shares)) / (SHARES[0] - SHARES[1])))
    in_a_team = any("handover" in result.yardsticks for result in results)
    ends = zip(*(IN_A_TEAM if in_a_team else ALONE), strict=True)
    follows = Sensitivity(*(heavy + lightness * (light - heavy) for heavy, light in ends))
    shared, powers = set.intersection(*(set(result.yardsticks) for result in results)), {}
    if "clock" in shared:
        powers = {"clock": 0.0 if in_memory(results[-1]) else 1.0}
    elif shared >= {"gemm", "scalar"}:
        powers = {"gemm": MEMORY_POWER} if in_memory(results[-1]) else {"gemm": follows.gemm, "scalar": follows.scalar}
    return Model(lightness, in_a_team, follows, powers)


def estimate(result: Result, model: Model, quiet: Levels) -> Estimate:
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
    """For each machine and thread count."""
    seen: dict[tuple[str, int], dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for result in results:
        for name, rounds in result.yardsticks.items():
            seen[result.machine, result.threads][name] += rounds
    return {
        place: {name: sorted(x)[int(QUIET_QUANTILES.get(name, QUIET_QUANTILE) * len(x))] for name, x in sticks.items()}
        for place, sticks in seen.items()
    }
