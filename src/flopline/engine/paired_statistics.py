"""The statistics of a paired comparison whose evidence is weighed again and again as pairs come in."""

import math
from collections.abc import Sequence
from statistics import NormalDist, fmean, variance

from flopline.results.verdicts import FALSE_ALARM_RATE, Interval, Outcome, decide

FIRST_LOOK = 5
GROWTH = 1.4
PAIR_TRIM = 0.1  # This share of the pairs is dropped at each end, because some processes are simply slow.
TURN_TRIM = 0.25  # The same for a pair's turns, because interrupts and other processes hit single turns.
# What all the workers forked from one server have in common, such as their address layout, moves a time by
# about this much. It cancels when both sides share a server.
SERVER_NOISE = 0.005


def looks(max_pairs: int, min_pairs: int = 0) -> list[int]:
    """List the numbers of pairs after which the evidence is weighed."""
    counts = [min(max(FIRST_LOOK, min_pairs), max_pairs)]
    while counts[-1] < max_pairs:
        counts.append(min(max_pairs, math.ceil(counts[-1] * GROWTH)))
    return counts


def pair_log_ratio(first: Sequence[float], second: Sequence[float]) -> float:
    """Estimate log(second / first) from alternating turns. Comparing each with both its neighbours cancels drift."""
    # Sides that do not fit in memory together run one after the other, and may then differ in their number of turns.
    before = [math.log(b / a) for a, b in zip(first, second, strict=False)]
    after = [math.log(b / a) for a, b in zip(first[1:], second, strict=False)]
    ordered = sorted(before + after)
    cut = int(TURN_TRIM * len(ordered))
    return fmean(ordered[cut : len(ordered) - cut])


def judge(
    log_ratios: Sequence[float], threshold: float, cases: int, looks: int, servers: int = 0
) -> tuple[Outcome, Interval]:
    """Judge a case by each pair's log(new / base), with a Bonferroni correction for the number of looks.

    `servers` counts the pairs of fork servers that the workers came from. It is 0 if both sides shared one.
    """
    narrow, wide = (_interval(log_ratios, FALSE_ALARM_RATE / looks / split, servers) for split in (1, 2 * cases))
    return decide(narrow, wide, threshold)


def _interval(log_ratios: Sequence[float], chance: float, servers: int) -> Interval:
    """Return Yuen's confidence interval for the trimmed mean, with this chance of missing on either side."""
    from scipy.special import stdtrit  # Importing it takes a while, and only `ab` needs it.

    ordered, cut = sorted(log_ratios), int(PAIR_TRIM * len(log_ratios))
    kept = ordered[cut : len(ordered) - cut]
    mean = fmean(kept)
    if len(kept) < 2:
        return Interval(math.exp(mean), 0.0, math.inf)
    squares = (len(ordered) - 1) * variance([kept[0]] * cut + kept + [kept[-1]] * cut)
    half = -float(stdtrit(len(kept) - 1, chance)) * math.sqrt(squares / len(kept) / (len(kept) - 1))
    if servers:
        half = math.hypot(half, NormalDist().inv_cdf(chance) * SERVER_NOISE / math.sqrt(servers))
    return Interval(math.exp(mean), math.exp(mean - half), math.exp(min(mean + half, 700)))
