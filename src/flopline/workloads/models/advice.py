"""Estimates how much time a change to a model would save over all its GEMMs, from times and paired ratios."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from flopline.results.verdicts import Interval
from flopline.workloads.models.fusion import Fusion, fusions, with_gradients
from flopline.workloads.models.spec import Traced
from flopline.workloads.shapes import Gemm

MIN_GAIN = 0.005
FUSION = "fusion"

Pair = tuple[Gemm, Gemm]


@dataclass(frozen=True)
class Change:
    """A change to a model that may save time. It gives GEMMs other sizes, or fuses several into one."""

    what: str
    description: str
    resized: Sequence[Pair] = ()
    fused: Sequence[Fusion] = ()

    @property
    def replaced(self) -> list[Gemm]:
        return [*(old for old, _ in self.resized), *(member for fusion in self.fused for member in fusion.members)]

    @property
    def fused_pairs(self) -> list[Pair]:
        """Each fused GEMM as the base of a paired measurement, with each of its members as the new side."""
        return [(fusion.fused, member) for fusion in self.fused for member in fusion.members]

    def ratios(self, timed: Mapping[Pair, Interval]) -> list[tuple[Gemm, Interval]]:
        """Return each replaced GEMM with the factor by which its time changes."""
        ratios = [(old, timed[old, new]) for old, new in self.resized]
        for fusion in self.fused:
            ratio = _fused_ratio([timed[fusion.fused, member] for member in fusion.members])
            ratios += [(member, ratio) for member in fusion.members]
        return ratios


@dataclass(frozen=True)
class Gain:
    """The share of the total GEMM time that is saved, with its confidence interval."""

    share: float
    low: float
    high: float

    @property
    def confirmed(self) -> bool:
        return self.low > 0 and self.share >= MIN_GAIN


def changes(traced: Traced, *, trains: bool) -> list[Change]:
    """List the nearby sizes and the fusions that are worth timing."""
    found = [
        Change(variant.what, variant.change, resized=pairs)
        for variant in traced.variants
        if (pairs := changed_pairs(traced.gemms, variant.gemms))
    ]
    for description, forward in fusions(traced.gemms).items():
        fused = [one for fusion in forward for one in with_gradients(fusion)] if trains else forward
        found.append(Change(FUSION, description, fused=fused))
    return found


def changed_pairs(gemms: Sequence[Gemm], others: Sequence[Gemm]) -> list[Pair] | None:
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


def _fused_ratio(separate_over_fused: Sequence[Interval]) -> Interval:
    """Return a fused GEMM's time over that of all its members, given each member's time over the fused one's."""

    def inverse_sum(end: str) -> float:
        total = sum(getattr(ratio, end) for ratio in separate_over_fused)
        return 1 / total if total else math.inf

    return Interval(inverse_sum("ratio"), inverse_sum("high"), inverse_sum("low"))


def gain(ratios: Sequence[tuple[Gemm, Interval]], seconds: Mapping[Gemm, float]) -> Gain:
    """Return the share of time saved, where `seconds` holds the time of one call of each GEMM.

    Every ratio is taken at the same end of its confidence interval, which errs on the safe side.
    """
    total = sum(gemm.count * time for gemm, time in seconds.items())

    def saved(end: str) -> float:
        return float(sum(gemm.count * seconds[gemm] * (1 - getattr(ratio, end)) for gemm, ratio in ratios) / total)

    return Gain(saved("ratio"), saved("high"), saved("low"))
