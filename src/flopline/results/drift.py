"""Compares times taken at different moments, on a machine whose speed changes. docs/verdicts.md has the method.

Each round's time is divided by that of the calibration loops ("yardsticks") which ran beside it.
"""

import math
import operator
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import NormalDist, geometric_mean, median
from typing import NamedTuple

from flopline.results.record import Result
from flopline.results.verdicts import FALSE_ALARM_RATE, Interval, Outcome, decide

# A time is taken to follow each loop's time to this power. A CPU has the first two loops, and a GPU the last.
POWERS = {"gemm": 0.6, "scalar": 0.4, "clock": 1.0}
# These reference times only set the scale of a score.
USUAL_SECONDS = {"gemm": 50e-6, "scalar": 50e-6, "clock": 1 / 1.5e9}
QUIET_QUANTILE = 0.05  # The machine counts as undisturbed in this share of the rounds.
MAX_WAITING = 0.1  # A side that waited for its cores for a larger share of the time casts doubt on a change.
MOST_FROM_WAITING = 10  # Waiting that did not bring the label `busy` cannot explain a change by this factor.


@dataclass(frozen=True)
class Noise:
    """Standard deviations of a corrected log ratio that its rounds do not show. See benchmarks/drift_models.py."""

    between_runs: float = 0.02
    # This is added before raising an alarm, as the worst of many cases lies further out than a normal curve predicts.
    outliers: float = 0.05
    # This is a share of the correction, as a kernel follows the loops more or less closely than POWERS says.
    misfit: float = 0.25
    # This is a share of the change in the log of the core-to-core latency, which jumps when a host moves the cores.
    handover: float = 0.15
    # This is for a kernel with its own thread pool, as the calibration loops then reach only one of its cores.
    own_pool: float = 0.15


FITTED = Noise()


@dataclass(frozen=True)
class Judgement:
    outcome: Outcome
    interval: Interval
    machine_ratio: float  # The machine itself took this many times as long.
    doubt: str


class Estimate(NamedTuple):
    """What the rounds of one result say, in log units."""

    slowness: float  # The typical time is this much longer than it would be if the loops took their usual time.
    variance: float  # This is the variance of the corrected time. It is 0 for a single round.


def score(results: Sequence[Result]) -> float | None:
    """Return the geometric mean of GFLOP/s, corrected to a machine that runs the calibration loops at a fixed speed."""
    rates = [
        result.flops / result.seconds / 1e9 * math.exp(_estimate(result, _loops(result)).slowness)
        for result in results
        if result.seconds and result.flops and result.samples
    ]
    return geometric_mean(rates) if rates else None


def steady(results: Sequence[Result]) -> list[tuple[float, float | None]]:
    """Return each timed result's seconds corrected to a quiet machine, and the noise of their log if it is known."""
    seen: dict[tuple[object, ...], list[float]] = defaultdict(list)
    for result in results:
        loops = _loops(result)
        seen[result.machine, result.threads, loops] += _slowness_by_round(result, loops)
    quiet = {place: sorted(rounds)[int(QUIET_QUANTILE * len(rounds))] for place, rounds in seen.items() if rounds}
    found: list[tuple[float, float | None]] = []
    for result in results:
        assert result.seconds
        if len(result.samples) < 2:
            noise = math.log(result.interval[1] / result.interval[0]) / 3 if result.interval else None
            found.append((result.seconds, noise))
            continue
        loops = _loops(result)
        estimate = _estimate(result, loops)
        correction = estimate.slowness - quiet[result.machine, result.threads, loops]
        noise = math.sqrt(estimate.variance + (FITTED.misfit * correction) ** 2 + FITTED.between_runs**2 / 2)
        found.append((result.seconds / math.exp(correction), noise))
    return found


def judge(pairs: Sequence[tuple[Result, Result]], threshold: float, noise: Noise = FITTED) -> list[Judgement]:
    """Judge each pair of a base and a new result. Both must come from one machine and have at least two rounds."""
    changes, variances = [], defaultdict(list)
    for base, new in pairs:
        loops = _loops(base, new)
        before, now = _estimate(base, loops), _estimate(new, loops)
        changes.append(Estimate(now.slowness - before.slowness, before.variance + now.variance))
        variances[new.machine, new.threads].append(changes[-1].variance)
    # Three rounds can agree by luck, so a case's variance is never taken to be below the median of all cases.
    usual = {place: median(own) for place, own in variances.items()}
    narrow_z, wide_z = (-NormalDist().inv_cdf(FALSE_ALARM_RATE / split) for split in (1, 2 * max(1, len(pairs))))
    judgements = []
    for (base, new), change in zip(pairs, changes, strict=True):
        assert base.seconds and new.seconds
        place = new.machine, new.threads
        of_rounds, unseen = max(change.variance, usual[place]), _unseen_variance(base, new, change.slowness, noise)
        freedom = len(variances[place]) * (len(base.samples) + len(new.samples) - 2)
        drift = math.exp(change.slowness)
        corrected = new.seconds / base.seconds / drift
        narrow = _interval(corrected, narrow_z, of_rounds, freedom, unseen)
        wide = _interval(corrected, wide_z, of_rounds, freedom, unseen + noise.outliers**2)
        judgements.append(_with_doubts(base, new, *decide(narrow, wide, threshold), drift, threshold))
    return judgements


def _loops(*results: Result) -> tuple[str, ...]:
    """Name the calibration loops by which all of these results, of one case and kernel, can be corrected."""
    roofline = results[-1].roofline
    if "clock" in results[-1].yardsticks and roofline and roofline["bound"] == "memory":
        return ()  # A GPU's memory has a clock of its own.
    return tuple(name for name in POWERS if all(name in result.yardsticks for result in results))


def _slowness_by_round(result: Result, loops: Sequence[str]) -> list[float]:
    slowness = [0.0] * len(result.samples)
    for name in loops:
        power, usual = POWERS[name], USUAL_SECONDS[name]
        rounds = zip(slowness, result.yardsticks[name], strict=True)
        slowness = [so_far + power * math.log(seconds / usual) for so_far, seconds in rounds]
    return slowness


def _estimate(result: Result, loops: Sequence[str]) -> Estimate:
    times = [math.log(max(median(samples), 1e-12)) for samples in result.samples]
    corrected = list(map(operator.sub, times, _slowness_by_round(result, loops)))
    rounds = len(times)
    variance = math.dist(corrected, [sum(corrected) / rounds] * rounds) ** 2 / max(1, rounds - 1) / rounds
    return Estimate(median(times) - median(corrected), variance)


def _unseen_variance(base: Result, new: Result, log_drift: float, noise: Noise) -> float:
    variance = noise.between_runs**2 + (noise.misfit * log_drift) ** 2
    if (before := base.yardsticks.get("handover")) and (now := new.yardsticks.get("handover")):
        variance += (noise.handover * math.log(median(now) / median(before))) ** 2
    if base.details.get("busy_threads", 1) is None or new.details.get("busy_threads", 1) is None:
        variance += noise.own_pool**2
    return variance


def _interval(ratio: float, z: float, of_rounds: float, freedom: int, unseen: float) -> Interval:
    """A variance from few rounds may be far too small, so its part of the interval is widened as by Student's t."""
    factor = math.exp(z * math.sqrt(of_rounds * (1 + (z * z + 1) / 2 / freedom) + unseen))
    return Interval(ratio, ratio / factor, ratio * factor)


def _with_doubts(
    base: Result, new: Result, outcome: Outcome, corrected: Interval, drift: float, threshold: float
) -> Judgement:
    """Give the measured ratio. An outcome stands only if that ratio agrees with the one that is corrected for drift."""
    ratio = corrected.ratio * drift
    interval = Interval(ratio, min(corrected.low, ratio), max(corrected.high, ratio))
    as_measured = "slower" if ratio > 1 + threshold else "faster" if ratio < 1 - threshold else "same"
    # Waiting for a core only adds time, so it casts doubt only on the side that looks slower.
    waiting = (new if ratio > 1 else base).details.get("waiting_share", 0.0)
    waiting_may_explain = waiting > MAX_WAITING and abs(math.log(ratio)) < math.log(MOST_FROM_WAITING)
    doubt = f"the machine itself took {drift:.2f} times as long"
    if outcome == "unclear":
        return Judgement(outcome, interval, drift, doubt if abs(drift - 1) > threshold else "too noisy to tell")
    if outcome == as_measured:
        if outcome == "same" or not waiting_may_explain:
            return Judgement(outcome, interval, drift, "")
        doubt = f"other processes held the cores for {waiting:.0%} of the time"
    return Judgement("unclear", replace(interval, low=min(interval.low, 1), high=max(interval.high, 1)), drift, doubt)
