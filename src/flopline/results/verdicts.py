"""The record of a comparison, whether it was measured live or judged from stored results."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Literal

from flopline.results.record import FAILURES, Status

Word = Literal["broke", "slower", "removed", "unclear", "faster", "fixed", "added", "same"]
WORST_FIRST: tuple[Word, ...] = ("broke", "slower", "removed", "unclear", "faster", "fixed", "added", "same")
REGRESSIONS = ("broke", "slower", "removed")

FALSE_ALARM_RATE = 0.05  # the chance that a comparison of identical code calls any case faster or slower


@dataclass(frozen=True)
class Interval:
    """New time over base time."""

    ratio: float
    low: float
    high: float

    def word(self, threshold: float) -> Word:
        """A change must both stand out from the noise and exceed the threshold."""
        if self.low >= 1 - threshold and self.high <= 1 + threshold:
            return "same"
        if self.low > 1 and self.ratio > 1 + threshold:
            return "slower"
        return "faster" if self.high < 1 and self.ratio < 1 - threshold else "unclear"


def decide(narrow: Interval, wide: Interval, threshold: float) -> tuple[Word, Interval]:
    """The verdict, and the interval that it rests on.

    An alarm in any one case is an alarm of the whole run, so it needs the wide interval, whose chance of missing
    is split over all cases. `same` is a statement about one case, for which the narrow one is enough.
    """
    return ("same", narrow) if narrow.word(threshold) == "same" else (wide.word(threshold), wide)


@dataclass(frozen=True, kw_only=True)
class Verdict:
    machine: str
    family: str
    case: dict[str, Any]
    kernel: str
    verdict: Word
    ratio: float | None = None
    low: float | None = None
    high: float | None = None
    name: str
    threads: int
    labels: list[str] = field(default_factory=list)
    job: str = ""
    base_seconds: float | None = None
    new_seconds: float | None = None
    reason: str | None = None
    settle: str | None = None  # the command that decides an unclear case
    details: dict[str, Any] = field(default_factory=dict)


def by_status(base: tuple[Status, str | None], new: tuple[Status, str | None]) -> tuple[Word, str]:
    """The verdict and its reason, when a side has no time. Each side is a status and its reason."""
    before, now = (f"{status}: {reason}" if reason else status for status, reason in (base, new))
    if new[0] == "ok":
        return "fixed", f"was {before}"
    if base[0] == "ok" or (new[0] in FAILURES and base[0] not in FAILURES):
        return "broke", now
    if new[0] in FAILURES or base[0] in FAILURES:
        return "unclear", f"neither side has a time; was {base[0]}, now {now}"
    return "same", f"neither side can run; {now}"


def worst_first(verdicts: Iterable[Verdict]) -> list[Verdict]:
    def rank(verdict: Verdict) -> tuple[int, float]:
        ratio = verdict.ratio or 1.0
        return WORST_FIRST.index(verdict.verdict), ratio if verdict.verdict == "faster" else -ratio

    return sorted(verdicts, key=rank)
