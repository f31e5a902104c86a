"""Comparing times from different moments, on a machine whose own speed changes. docs/verdicts.md has the method."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import NormalDist, geometric_mean, median

from flopline.results.correction import Estimate, Model, estimate, in_memory, model_of, quiet_levels
from flopline.results.record import Result
from flopline.results.verdicts import FALSE_ALARM_RATE, Interval, Word, decide

# Standard deviations of a log ratio, fitted as the constants of the correction were.
UNSEEN = 0.015  # the noise between runs that neither their rounds nor the yardsticks show
UNSEEN_IN_MEMORY = 0.09  # more, as neighbours share the memory, which no yardstick touches
UNSEEN_IN_OWN_POOL = 0.15  # more, as the yardsticks then reach only one of the kernel's cores
OUTLIERS = 0.04  # more before an alarm: among many cases, the worst lies further out than a normal curve allows
SHARED_HANDOVER_ERROR = 0.7  # two like corrections for it err alike, to this degree
UNCORRECTED_VARIANCE = 1.6  # times that of the rounds, for results without yardsticks
WITHIN_A_RUN = 1 / 8  # of the unseen variance
MAX_WAITING = 0.1
USUAL_SECONDS = {"gemm": 50e-6, "scalar": 50e-6, "clock": 1 / 1.5e9}  # only set the scale of a score


@dataclass(frozen=True)
class Judgement:
    word: Word
    interval: Interval
    machine_ratio: float  # how much longer the machine itself took
    doubt: str


def score(results: Sequence[Result]) -> float | None:
    """The typical GFLOP/s, had the machine run its yardsticks at a fixed speed."""
    levels, rates = quiet_levels(results), []
    for result in results:
        if result.seconds and result.flops and result.samples:
            model, quiet = model_of(result), levels.get((result.machine, result.threads), {})
            to_usual = sum(power * math.log(quiet[name] / USUAL_SECONDS[name]) for name, power in model.powers.items())
            slowness = estimate(result, model, quiet).slowness + to_usual
            rates.append(result.flops / result.seconds / 1e9 * math.exp(slowness))
    return geometric_mean(rates) if rates else None


def steady(results: Sequence[Result]) -> list[tuple[float, float | None]]:
    """Each timed result's seconds had the machine been quiet, and their log's noise if it had several rounds."""
    levels = quiet_levels(results)
    found: list[tuple[float, float | None]] = []
    for result in results:
        assert result.seconds
        if len(result.samples) < 2:
            found.append(
                (result.seconds, math.log(result.interval[1] / result.interval[0]) / 3 if result.interval else None)
            )
            continue
        model = model_of(result)
        one = estimate(result, model, levels.get((result.machine, result.threads), {}))
        variance = _of_rounds(model, one) + _of_load(model, one) + (model.follows.handover_error * one.distance) ** 2
        noise = math.sqrt(variance + WITHIN_A_RUN * (_unseen(result) + OUTLIERS**2))
        found.append((result.seconds / math.exp(one.slowness), noise))
    return found


def judge(pairs: Sequence[tuple[Result, Result]], threshold: float) -> list[Judgement]:
    """Each pair is a base and a new result of two rounds or more, from one machine."""
    levels = quiet_levels([result for pair in pairs for result in pair])
    facts, groups = [], defaultdict(list)
    for base, new in pairs:
        model, quiet = model_of(base, new), levels.get((new.machine, new.threads), {})
        before, now = (estimate(result, model, quiet) for result in (base, new))
        group = (new.machine, new.threads, model.lightness > 0.5, model.in_a_team)
        own = _of_rounds(model, before, now)
        groups[group].append(own)
        facts.append((model, before, now, own, group))
    # Three rounds can agree by luck, so no case counts as quieter than is usual among its like.
    usual = {group: median(variances) for group, variances in groups.items()}
    quantiles = [-NormalDist().inv_cdf(FALSE_ALARM_RATE / split) for split in (1, 2 * max(1, len(pairs)))]
    judgements = []
    for (base, new), (model, before, now, own, group) in zip(pairs, facts, strict=True):
        assert base.seconds and new.seconds
        rounds, load = max(own, usual[group]), _of_load(model, before, now)
        other = _of_misfit(model, before, now) + max(_unseen(base), _unseen(new))
        # A variance that rests on few rounds may be far too small. This widens as Student's t does.
        freedom = len(groups[group]) * (len(base.samples) + len(new.samples) - 2)
        halves = [
            z * math.sqrt(max(rounds * (1 + (z * z + 1) / 2 / freedom), load) + other + more**2)
            for z, more in zip(quantiles, (0.0, OUTLIERS), strict=True)
        ]
        drift = math.exp(now.slowness - before.slowness)
        ratio = new.seconds / base.seconds / drift
        narrow, wide = (Interval(ratio, ratio / math.exp(half), ratio * math.exp(half)) for half in halves)
        judgements.append(_with_doubts(base, new, *decide(narrow, wide, threshold), drift, threshold))
    return judgements


def _of_rounds(model: Model, *estimates: Estimate) -> float:
    """The variance that the rounds show."""
    return sum(one.variance for one in estimates) * (1.0 if model.powers else UNCORRECTED_VARIANCE)


def _of_load(model: Model, *estimates: Estimate) -> float:
    """The variance that rounds on so busy a machine usually have."""
    return sum((model.follows.noise * max(one.load, 0.0)) ** 2 for one in estimates)


def _of_misfit(model: Model, before: Estimate, now: Estimate) -> float:
    """The variance from not knowing this kernel's own powers. It shrinks if both runs met the same machine."""
    distance = before.distance**2 + now.distance**2 - 2 * SHARED_HANDOVER_ERROR * before.distance * now.distance
    return (model.follows.error * (now.load - before.load)) ** 2 + model.follows.handover_error**2 * distance


def _unseen(result: Result) -> float:
    in_shared_memory = result.device == "cpu" and in_memory(result)
    in_own_pool = result.details.get("busy_threads", 1) is None
    return UNSEEN**2 + UNSEEN_IN_MEMORY**2 * in_shared_memory + UNSEEN_IN_OWN_POOL**2 * in_own_pool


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
