"""Ratios between kernels."""

from collections.abc import Hashable, Sequence
from statistics import median
from typing import NamedTuple

from flopline.results.record import Result

BASELINES = {"sparse": "dense", "fp8": "unquantized", "mhc": "torch", "chain": "eager", "gemm": "torch"}


class Speedup(NamedTuple):
    ratio: float
    low: float  # of the rounds, in each of which the two took turns
    high: float


def baselines(results: Sequence[Result]) -> list[Result | None]:
    """For each result, its family's baseline on the same case, if the two were timed alike."""

    def setting(result: Result) -> Hashable:
        return result.key[:-1], result.job, result.protocol.get("timer"), result.protocol.get("cache")

    settings = [setting(result) for result in results]
    found = {s: r for s, r in zip(settings, results, strict=True) if r.seconds and r.kernel == BASELINES.get(r.family)}
    return [found.get(one) for one in settings]


def speedups(results: Sequence[Result]) -> list[float | None]:
    pairs = zip(results, baselines(results), strict=True)
    return [speedup([result], [base]).ratio if base and result.seconds else None for result, base in pairs]


def speedup(ours: Sequence[Result], theirs: Sequence[Result]) -> Speedup:
    """Their total time over ours. It is taken round by round, so that the machine's drift between rounds cancels."""
    rounds = min(len(result.samples) for result in (*ours, *theirs))
    if rounds < 2:
        ratio = sum(result.seconds or 0 for result in theirs) / sum(result.seconds or 0 for result in ours)
        return Speedup(ratio, ratio, ratio)
    ratios = [
        sum(median(r.samples[i]) for r in theirs) / sum(median(r.samples[i]) for r in ours) for i in range(rounds)
    ]
    return Speedup(median(ratios), min(ratios), max(ratios))
