"""Comparing times from different moments, on a machine whose own speed changes. docs/verdicts.md has the method."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import NormalDist, geometric_mean, median

from flopline.results import Result
from flopline.verdicts import FALSE_ALARM_RATE, Interval, Word, decide

# The constants were fitted to runs of identical code on a shared machine. A pair of them is for a kernel that is
# busy multiplying, and for a light one that is busy with anything else; the share of the roofline places a kernel.
SHARES = (0.55, 0.25)
GEMM_POWER, SCALAR_POWER = (0.92, 1.0), (0.0, 0.5)  # of each yardstick, that the kernel's time follows
MISFIT = (0.15, 0.2)  # the share of a correction that may be wrong
ROUND_NOISE = (0.02, 0.04)
UNSEEN = (0.02, 0.04)  # the noise between runs that neither their rounds nor the yardsticks show
UNSEEN_IN_OWN_POOL = 0.12  # more, as the yardsticks then reach only one of the kernel's cores
UNSEEN_IN_MEMORY = 0.04  # more, as neighbours share the memory, which no yardstick touches
MEMORY_POWER = 0.4
SHARED_MISFIT = 0.4  # two like corrections err alike, to this degree
SLOW_ROUND = 0.2  # disturbances only add time, so a round counts for less the more it lags the best
QUIET_QUANTILE = 0.05
MAX_WAITING = 0.1
USUAL_SECONDS = {"gemm": 50e-6, "scalar": 50e-6, "clock": 1 / 1.5e9}  # only set the scale of a score


@dataclass(frozen=True)
class Judgement:
    word: Word
    interval: Interval
    machine_ratio: float  # how much longer the machine itself took
    doubt: str


@dataclass(frozen=True)
class Estimate:
    """Of one result, in logs."""

    slowness: float  # what the machine's state added to the typical time
    variance: float  # of the corrected time, judged by the rounds
    misfit: float


def _between(ends: tuple[float, float], lightness: float) -> float:
    return ends[0] + lightness * (ends[1] - ends[0])


def _lightness(*results: Result) -> float:
    shares = [r.roofline["share"] if r.roofline and r.roofline["bound"] == "arithmetic" else 0.0 for r in results]
    return min(1.0, max(0.0, (SHARES[0] - max(shares)) / (SHARES[0] - SHARES[1])))


def _in_memory(result: Result) -> bool:
    return bool(result.roofline and result.roofline["bound"] == "memory")


def _powers(result: Result, lightness: float) -> dict[str, float]:
    if "clock" in result.yardsticks:
        return {"clock": 0.0 if _in_memory(result) else 1.0}
    if not result.yardsticks.keys() >= {"gemm", "scalar"}:
        return {}
    if _in_memory(result):
        return {"gemm": MEMORY_POWER}
    return {"gemm": _between(GEMM_POWER, lightness), "scalar": _between(SCALAR_POWER, lightness)}


def _estimate(result: Result, powers: dict[str, float], quiet: dict[str, float], lightness: float) -> Estimate:
    """The rounds that needed the least correcting count the most."""
    times = [math.log(max(median(samples), 1e-12)) for samples in result.samples]
    added = [0.0] * len(times)
    for name, power in powers.items():
        added = [x + power * math.log(y / quiet[name]) for x, y in zip(added, result.yardsticks[name], strict=True)]
    corrected = [time - x for time, x in zip(times, added, strict=True)]
    share, noise, best = _between(MISFIT, lightness), _between(ROUND_NOISE, lightness), min(corrected)
    misfits = [share * max(x, 0.0) for x in added]
    weights = [1 / (noise**2 + e**2 + (SLOW_ROUND * (c - best)) ** 2) for e, c in zip(misfits, corrected, strict=True)]
    total = sum(weights)

    def weighted(values: Sequence[float]) -> float:
        return sum(weight * value for weight, value in zip(weights, values, strict=True)) / total

    mean = weighted(corrected)
    variance = weighted([(value - mean) ** 2 for value in corrected]) / max(1, len(times) - 1)
    return Estimate(median(times) - mean if powers else 0.0, variance * (1.3 if powers else 1.6), weighted(misfits))


def _quiet_levels(results: Sequence[Result]) -> dict[tuple[str, int], dict[str, float]]:
    """For each machine and thread count, each yardstick's time when nothing disturbs it."""
    seen: dict[tuple[str, int], dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for result in results:
        for name, rounds in result.yardsticks.items():
            seen[result.machine, result.threads][name] += rounds
    return {
        place: {name: sorted(values)[int(QUIET_QUANTILE * len(values))] for name, values in sticks.items()}
        for place, sticks in seen.items()
    }


def score(results: Sequence[Result]) -> float | None:
    """The typical GFLOP/s, had the machine run its yardsticks at a fixed speed."""
    levels, rates = _quiet_levels(results), []
    for result in results:
        if result.seconds and result.flops and result.samples:
            lightness, quiet = _lightness(result), levels.get((result.machine, result.threads), {})
            powers = _powers(result, lightness)
            to_usual = sum(power * math.log(quiet[name] / USUAL_SECONDS[name]) for name, power in powers.items())
            slowness = _estimate(result, powers, quiet, lightness).slowness + to_usual
            rates.append(result.flops / result.seconds / 1e9 * math.exp(slowness))
    return geometric_mean(rates) if rates else None


def steady(results: Sequence[Result]) -> list[tuple[float, float | None]]:
    """Each timed result's seconds had the machine been quiet, and their log's noise if it had several rounds."""
    levels = _quiet_levels(results)
    found: list[tuple[float, float | None]] = []
    for result in results:
        assert result.seconds
        if len(result.samples) < 2:
            found.append(
                (result.seconds, math.log(result.interval[1] / result.interval[0]) / 3 if result.interval else None)
            )
            continue
        lightness, quiet = _lightness(result), levels.get((result.machine, result.threads), {})
        estimate = _estimate(result, _powers(result, lightness), quiet, lightness)
        noise = math.sqrt(estimate.variance + estimate.misfit**2 + _unseen(result, lightness) / 8)
        found.append((result.seconds / math.exp(estimate.slowness), noise))
    return found


def judge(pairs: Sequence[tuple[Result, Result]], threshold: float) -> list[Judgement]:
    """Each pair is a base and a new result of two rounds or more, from one machine."""
    levels = _quiet_levels([result for pair in pairs for result in pair])
    facts, groups = [], defaultdict(list)
    for base, new in pairs:
        lightness, quiet = _lightness(base, new), levels.get((new.machine, new.threads), {})
        powers = _powers(new, lightness) if base.yardsticks.keys() == new.yardsticks.keys() else {}
        before, now = (_estimate(result, powers, quiet, lightness) for result in (base, new))
        group = (new.machine, new.threads, lightness > 0.5)
        groups[group].append(before.variance + now.variance)
        misfit = before.misfit**2 + now.misfit**2 - 2 * SHARED_MISFIT * before.misfit * now.misfit
        facts.append((now.slowness - before.slowness, groups[group][-1], misfit + _unseen(new, lightness), group))
    # Three rounds can agree by luck, so no case counts as quieter than is usual among its like.
    usual = {group: median(variances) for group, variances in groups.items()}
    quantiles = [-NormalDist().inv_cdf(FALSE_ALARM_RATE / split) for split in (1, 2 * max(1, len(pairs)))]
    judgements = []
    for (base, new), (drift, own, other, group) in zip(pairs, facts, strict=True):
        assert base.seconds and new.seconds
        # A variance that rests on few rounds may be far too small. This widens as Student's t does.
        freedom = len(groups[group]) * (len(base.samples) + len(new.samples) - 2)
        halves = [z * math.sqrt(max(own, usual[group]) * (1 + (z * z + 1) / 2 / freedom) + other) for z in quantiles]
        ratio = new.seconds / base.seconds / math.exp(drift)
        narrow, wide = (Interval(ratio, ratio / math.exp(half), ratio * math.exp(half)) for half in halves)
        judgements.append(_with_doubts(base, new, *decide(narrow, wide, threshold), math.exp(drift), threshold))
    return judgements


def _unseen(result: Result, lightness: float) -> float:
    if result.device != "cpu":
        return UNSEEN[0] ** 2
    more = UNSEEN_IN_OWN_POOL**2 * (result.details.get("busy_threads", 1) is None) + UNSEEN_IN_MEMORY**2 * _in_memory(
        result
    )
    return _between(UNSEEN, lightness) ** 2 + more


def _with_doubts(
    base: Result, new: Result, word: Word, interval: Interval, drift: float, threshold: float
) -> Judgement:
    plain = interval.ratio * drift
    changed = f"the machine itself took {drift:.2f} times as long"
    # Waiting for a core only adds time, so it casts doubt only on the side that looks slower.
    waiting = (new if interval.ratio > 1 else base).details.get("waiting_share", 0.0)
    if word in ("slower", "faster") and waiting > MAX_WAITING:
        doubt = f"other processes held the cores for {waiting:.0%} of the time"
        return Judgement(
            "unclear", replace(interval, low=min(interval.low, 1), high=max(interval.high, 1)), drift, doubt
        )
    if word == "same" and abs(plain - 1) > threshold:
        widened = replace(interval, low=min(interval.low, plain), high=max(interval.high, plain))
        return Judgement("unclear", widened, drift, changed)
    return Judgement(word, interval, drift, changed if abs(drift - 1) > threshold else "too noisy to tell")
