"""Estimates how much time a change of size would save over all of a model's GEMMs, from times and paired ratios."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from flopline.results.verdicts import Interval
from flopline.workloads.models.spec import Gemm

MIN_GAIN = 0.005


@dataclass(frozen=True)
class Gain:
    """The share of the total GEMM time that is saved, with its confidence interval."""

    share: float
    low: float
    high: float

    @property
    def confirmed(self) -> bool:
        return self.low > 0 and self.share >= MIN_GAIN


def changed_pairs(gemms: Sequence[Gemm], others: Sequence[Gemm]) -> list[tuple[Gemm, Gemm]] | None:
    """Pair each GEMM that changes with what it becomes. Return None if the two models do not correspond."""
    roles: list[dict[str, list[Gemm]]] = [defaultdict(list), defaultdict(list)]
    for role, side in zip(roles, (gemms, others), strict=True):
        for gemm in side:
            role[gemm.name].append(gemm)
    before, after = ({name: [gemm.count for gemm in own] for name, own in role.items()} for role in roles)
    if before != after:
        return None
    return [
        (old, new) for name, own in roles[0].items() for old, new in zip(own, roles[1][name], strict=True) if old != new
    ]


def gain(ratios: Sequence[tuple[Gemm, Interval]], seconds: Mapping[Gemm, float]) -> Gain:
    """Return the share of time saved, where `seconds` holds the time of one call of each GEMM.

    Every ratio is taken at the same end of its confidence interval, which errs on the safe side.
    """
    total = sum(gemm.count * time for gemm, time in seconds.items())

    def saved(end: str) -> float:
        return float(sum(gemm.count * seconds[gemm] * (1 - getattr(ratio, end)) for gemm, ratio in ratios) / total)

    return Gain(saved("ratio"), saved("high"), saved("low"))
