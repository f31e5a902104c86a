"""`compare`: judging two sets of stored results, and saying how to settle what they leave unclear."""

from dataclasses import replace

from flopline.report import settle
from flopline.results.compare import compare, differences, newest
from flopline.results.stored import Stored
from flopline.results.verdicts import Verdict

DEFAULT_THRESHOLD = "10%"


def compare_stored(base: Stored, new: Stored, threshold: float) -> list[Verdict]:
    verdicts = []
    for (before, now), verdict in compare(base.results, new.results, threshold):
        if before and now and verdict.verdict == "unclear" and verdict.ratio and before.machine == now.machine:
            verdict = replace(verdict, settle=settle.command(before, now, base.commit, new.commit))
        verdicts.append(verdict)
    return verdicts


def notes(base: Stored, new: Stored, verdicts: list[Verdict]) -> list[str]:
    """Say what each side is, and what differed between them."""
    lines = [f"base: {base.title}; new: {new.title}", *differences(base.results, new.results)]
    counted = [len(newest(side.results)) for side in (base, new)]
    if older := len(base.results) + len(new.results) - sum(counted):
        lines.append(f"{older:,} result(s) are left out, as their side holds a later measurement of the same case")
    if (left_out := counted[0] - sum(verdict.verdict != "added" for verdict in verdicts)) > 0:
        lines.append(f"{left_out:,} result(s) of another machine or of a search have no counterpart")
    return lines
