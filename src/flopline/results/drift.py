"""Compares times taken at different moments, on a machine whose speed changes. docs/verdicts.md has the method."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import NormalDist, geometric_mean, median

from flopline.results.correction import DriftModel, Estimate, estimate, in_memory, model_of, quiet_levels
from flopline.results.record import Result
from flopline.results.verdicts import FALSE_ALARM_RATE, Interval, Outcome, decide

# These four are standard deviations of a log ratio, fitted in the same way as the constants in correction.py.
UNSEEN = 0.015  # This is the noise between runs that neither their rounds nor the calibration loops show.
# This is added for memory-bound cases, as other tenants share the memory and no calibration loop measures it.
UNSEEN_IN_MEMORY = 0.09
# This is added for a kernel with its own thread pool, as the calibration loops then reach only one of its cores.
UNSEEN_IN_OWN_POOL = 0.15
# This is added before raising an alarm, as the worst of many cases lies further out than a normal curve predicts.
OUTLIERS = 0.04
SHARED_HANDOVER_ERROR = 0.7  # This is the correlation between the errors of two corrections for core-to-core latency.
UNCORRECTED_VARIANCE = 1.6  # For results without calibration loops, the rounds' variance is multiplied by this.
WITHIN_A_RUN = 1 / 8  # This share of the unseen variance also occurs within one run.
MAX_WAITING = 0.1
# These reference times only set the scale of a score.
USUAL_SECONDS = {"gemm": 50e-6, "scalar": 50e-6, "clock": 1 / 1.5e9}


@dataclass(frozen=True)
class Judgement:
    outcome: Outcome
    interval: Interval
    machine_ratio: float  # The machine itself took this many times as long.
    doubt: str


def score(results: Sequence[Result]) -> float | None:
    """Return the geometric mean of GFLOP/s, corrected to a machine that runs the calibration loops at a fixed speed."""
    levels, rates = quiet_levels(results), []
    for result in results:
        if result.seconds and result.flops and result.samples:
            model, quiet = model_of(result), levels.get((result.machine, result.threads), {})
            to_usual = sum(power * math.log(quiet[name] / USUAL_SECONDS[name]) for name, power in model.powers.items())
            slowness = estimate(result, model, quiet).slowness + to_usual
            rates.append(result.flops / result.seconds / 1e9 * math.exp(slowness))
    return geometric_mean(rates) if rates else None


def steady(results: Sequence[Result]) -> list[tuple[float, float | None]]:
    """Return each timed result's seconds corrected to a quiet machine, and the noise of their log if it is known."""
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
        variance = (
            _round_variance(model, one)
            + _load_variance(model, one)
            + (model.follows.handover_error * one.distance) ** 2
        )
        noise = math.sqrt(variance + WITHIN_A_RUN * (_unseen_variance(result) + OUTLIERS**2))
        found.append((result.seconds / math.exp(one.slowness), noise))
    return found


def judge(pairs: Sequence[tuple[Result, Result]], threshold: float) -> list[Judgement]:
    """Judge each pair of a base and a new result. Both must come from one machine and have at least two rounds."""
    levels = quiet_levels([result for pair in pairs for result in pair])
    facts, groups = [], defaultdict(list)
    for base, new in pairs:
        model, quiet = model_of(base, new), levels.get((new.machine, new.threads), {})
        before, now = (estimate(result, model, quiet) for result in (base, new))
        group = (new.machine, new.threads, model.lightness > 0.5, model.multithreaded)
        own = _round_variance(model, before, now)
        groups[group].append(own)
        facts.append((model, before, now, own, group))
    # Three rounds can agree by luck, so a case's variance is never taken to be below the median of similar cases.
    usual = {group: median(variances) for group, variances in groups.items()}
    quantiles = [-NormalDist().inv_cdf(FALSE_ALARM_RATE / split) for split in (1, 2 * max(1, len(pairs)))]
    judgements = []
    for (base, new), (model, before, now, own, group) in zip(pairs, facts, strict=True):
        assert base.seconds and new.seconds
        rounds, load = max(own, usual[group]), _load_variance(model, before, now)
        other = _misfit_variance(model, before, now) + max(_unseen_variance(base), _unseen_variance(new))
        # A variance from few rounds may be far too small, so the confidence interval is widened as by Student's t.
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


def _round_variance(model: DriftModel, *estimates: Estimate) -> float:
    """Return the variance that the rounds show."""
    return sum(one.variance for one in estimates) * (1.0 if model.powers else UNCORRECTED_VARIANCE)


def _load_variance(model: DriftModel, *estimates: Estimate) -> float:
    """Return the variance that rounds usually have on a machine under this much load."""
    return sum((model.follows.noise * max(one.load, 0.0)) ** 2 for one in estimates)


def _misfit_variance(model: DriftModel, before: Estimate, now: Estimate) -> float:
    """Return the variance from not knowing this kernel's true powers. It shrinks if both runs saw the same load."""
    distance = before.distance**2 + now.distance**2 - 2 * SHARED_HANDOVER_ERROR * before.distance * now.distance
    return (model.follows.error * (now.load - before.load)) ** 2 + model.follows.handover_error**2 * distance


def _unseen_variance(result: Result) -> float:
    in_shared_memory = result.device == "cpu" and in_memory(result)
    in_own_pool = result.details.get("busy_threads", 1) is None
    variance = UNSEEN**2
    if in_shared_memory:
        variance += UNSEEN_IN_MEMORY**2
    if in_own_pool:
        variance += UNSEEN_IN_OWN_POOL**2
    return variance


def _with_doubts(
    base: Result, new: Result, outcome: Outcome, corrected: Interval, drift: float, threshold: float
) -> Judgement:
    """Give the measured ratio. An outcome stands only if that ratio agrees with the one that is corrected for drift."""
    ratio = corrected.ratio * drift
    interval = Interval(ratio, min(corrected.low, ratio), max(corrected.high, ratio))
    as_measured = "slower" if ratio > 1 + threshold else "faster" if ratio < 1 - threshold else "same"
    # Waiting for a core only adds time, so it casts doubt only on the side that looks slower.
    waiting = (new if ratio > 1 else base).details.get("waiting_share", 0.0)
    doubt = f"the machine itself took {drift:.2f} times as long"
    if outcome == "unclear":
        return Judgement(outcome, interval, drift, doubt if abs(drift - 1) > threshold else "too noisy to tell")
    if outcome == as_measured:
        if outcome == "same" or waiting <= MAX_WAITING:
            return Judgement(outcome, interval, drift, "")
        doubt = f"other processes held the cores for {waiting:.0%} of the time"
    return Judgement("unclear", replace(interval, low=min(interval.low, 1), high=max(interval.high, 1)), drift, doubt)
