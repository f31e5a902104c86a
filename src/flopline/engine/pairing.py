"""Measuring a base and a new side live: fresh pairs of workers take short turns until each case is decided."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import groupby
from statistics import fmean, median
from typing import Any

from flopline import console
from flopline.engine import compiling, memory, roofline
from flopline.engine import paired_statistics as sequential
from flopline.engine.build_result import labels_of
from flopline.engine.job import Job, Kernel
from flopline.engine.measurement import Visit
from flopline.engine.plausible import implausible
from flopline.engine.pool import Seat, cores_for
from flopline.engine.processes import Server, StepFailed
from flopline.operations.base import Case
from flopline.results.verdicts import Interval, Verdict, Word, by_status

TURN_SECONDS = 0.0008  # short, as the machine's speed changes from one moment to the next
TURNS = 16  # of each side in a pair
PAIR_SECONDS = 0.1  # slow calls make do with fewer turns


@dataclass(frozen=True, eq=False)
class Side:
    job: Job
    kernel: Kernel
    server: Server
    folders: Sequence[str]


@dataclass
class Record:
    """What is known of one side of a match."""

    side: Side
    case: Case
    turns: list[list[float]] = field(default_factory=list)  # for each pair, a call's seconds in each turn
    last: Visit = field(default_factory=lambda: Visit(status="ok"))
    cost_seconds: float = 0.0

    @property
    def seconds(self) -> float | None:
        return median(map(median, self.turns)) if self.turns and self.last.status == "ok" else None


@dataclass
class Match:
    base: Record
    new: Record
    log_ratios: list[float] = field(default_factory=list)
    together: bool | None = None  # whether both workers fit on the device at once
    interval: Interval | None = None
    word: Word | None = None
    reason: str | None = None

    @property
    def sides(self) -> tuple[Side, Side]:
        return self.base.side, self.new.side


def play(matches: Sequence[Match], threshold: float, max_pairs: int, *, gains_only: bool = False) -> None:
    """Decide every match, or with `gains_only` drop those that show no promise. The caller holds the device."""
    looks = sequential.looks(max_pairs)
    separate = list({s.server for m in matches if m.base.side.server is not m.new.side.server for s in m.sides})
    restarts, servers = {looks[0] // 2, *looks}, 1 if separate else 0
    places: dict[tuple[str, int], list[int]] = {}
    with console.progress("ab", len(matches) * max_pairs) as advance:
        for pair in range(1, max_pairs + 1):
            undecided = [match for match in matches if not match.word]
            if not undecided:
                return
            if pair - 1 in looks:
                places.clear()  # another core may be the idlest by now
            if separate and pair - 1 in restarts:
                servers += 1
                for server in separate:
                    server.close()
            for server in separate:
                server.start()
            _one_pair(undecided, places, base_first=pair % 2 == 1)
            for match in undecided:
                _judge(match, threshold, looks, len(matches), servers)
                if gains_only and not match.word and pair >= 2 and fmean(match.log_ratios) > -threshold:
                    match.word, match.interval = "unclear", Interval(math.exp(fmean(match.log_ratios)), 0.0, math.inf)
                advance(max_pairs - pair + 1 if match.word else 1, f"pair {pair}, {len(undecided)} undecided")


def _one_pair(matches: Sequence[Match], places: dict[tuple[str, int], list[int]], *, base_first: bool) -> None:
    for sides, alike in groupby(matches, key=lambda match: match.sides):
        job = sides[0].job
        if (place := (job.hardware.device, job.threads)) not in places:
            places[place] = cores_for(job)
        seats = {side: Seat(side.server, side.job, side.kernel.path, side.folders, places[place]) for side in sides}
        try:
            for match in alike:
                records = [match.base, match.new] if base_first else [match.new, match.base]
                _meet(match, records, seats)
                if all(record.last.status == "ok" for record in records):
                    second_over_first = sequential.pair_log_ratio(records[0].turns[-1], records[1].turns[-1])
                    match.log_ratios.append(second_over_first if base_first else -second_over_first)
        finally:
            for seat in seats.values():
                seat.leave()


def _meet(match: Match, records: list[Record], seats: dict[Side, Seat]) -> None:
    case, job = max((record.case for record in records), key=lambda c: c.memory_bytes), records[0].side.job
    if match.together is None:
        if refusal := memory.refusal(job, case):
            match.base.last = match.new.last = refusal
            return
        match.together = memory.fit_together(job, case, 2)
    if match.together:
        _take_turns(records, seats, None)
    else:
        turns = None
        for record in records:
            _take_turns([record], seats, turns)
            seats[record.side].leave()
            turns = len(record.turns[-1]) if record.turns else None


def _take_turns(records: list[Record], seats: dict[Side, Seat], turns: int | None) -> None:
    def each(step: str, *arguments: Any) -> list[tuple[Record, Any]]:
        answers = []
        for record in (record for record in records if record.last.status == "ok"):
            side, seat = record.side, seats[record.side]
            try:
                if step == "begin":
                    seat.cost_seconds = 0.0
                    model = compiling.saved_model(compiling.model_cache(), side.job, side.kernel, record.case)
                    arguments = (record.case, model, record.last.verified)
                answers.append((record, seat.step(step, *arguments)))
            except StepFailed as failure:
                record.last = failure.visit
        return answers

    for record, _ in each("begin"):
        record.turns.append([])
    warm_up = sum(seconds for _, seconds in each("burst", 2 * TURN_SECONDS))
    for _ in range(turns or max(1 + (warm_up < 1), min(TURNS, math.ceil(PAIR_SECONDS / max(warm_up, TURN_SECONDS))))):
        for record, seconds in each("burst", TURN_SECONDS):
            record.turns[-1].append(max(seconds, 1e-12))
    for record, visit in each("finish"):
        record.last = visit
        record.cost_seconds += seats[record.side].cost_seconds
        seats[record.side].leave_if_grown()


def _judge(match: Match, threshold: float, looks: Sequence[int], cases: int, servers: int) -> None:
    records, pairs = (match.base, match.new), len(match.log_ratios)
    for record in records:
        _gate(record)
    if any(record.last.status != "ok" for record in records):
        base, new = ((record.last.status, record.last.reason) for record in records)
        match.word, match.reason = by_status(base, new)
        match.interval = None
        return
    out_of_time = any(r.cost_seconds * (pairs + 1) / pairs > r.side.job.protocol.timeout for r in records)
    if pairs not in looks and not out_of_time:
        return
    word, match.interval = sequential.judge(match.log_ratios, threshold, cases, len(looks), servers)
    if word != "unclear":
        match.word = word
    elif out_of_time or pairs == looks[-1]:
        limit = "protocol.timeout" if out_of_time else "--max-pairs"
        match.word, match.reason = word, f"undecided after {pairs} pair(s); {limit} allows more"


def _gate(record: Record) -> None:
    if (seconds := record.seconds) and len(record.turns) == 1:
        job, case = record.side.job, record.case
        arithmetic = record.last.details.get("arithmetic", case.arithmetic)
        ceilings = roofline.stored_ceilings(job)
        if implausible(job, case, arithmetic, seconds, ceilings):
            ceilings = roofline.measure_ceilings(job, record.side.server)  # the machine may have been busy before
        if reason := implausible(job, case, arithmetic, seconds, ceilings):
            record.last = Visit(status="implausible", reason=reason)


def verdict(match: Match, *, with_samples: bool = False) -> Verdict:
    assert match.word
    base, new = match.sides
    bounds = vars(match.interval) if match.interval else {}
    finite: dict[str, Any] = {name: value for name, value in bounds.items() if 0 < value < math.inf}
    samples = {"base_turns": match.base.turns, "new_turns": match.new.turns} if with_samples else {}
    return Verdict(
        **identify(new.job, new.kernel, match.new.case, match.new.last.info),
        **finite,
        verdict=match.word,
        base_seconds=match.base.seconds,
        new_seconds=match.new.seconds,
        reason=match.reason,
        details={
            "base_kernel": base.kernel.name,
            "base_status": match.base.last.status,
            "new_status": match.new.last.status,
            "base_info": match.base.last.info,
            "new_info": match.new.last.info,
            "pairs": len(match.log_ratios),
            **samples,
        },
    )


def identify(job: Job, kernel: Kernel, case: Case, info: dict[str, Any] | None = None) -> dict[str, Any]:
    """The fields of a verdict that say what it is about."""
    return {
        "machine": job.hardware.machine,
        "family": job.family,
        "case": case.identity(),
        "kernel": kernel.name,
        "name": case.name,
        "threads": job.threads,
        "labels": labels_of(job, case, info or {}),
        "job": job.label,
    }
