"""Judging two sets of stored results."""

import json
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

from flopline.report import settle
from flopline.results import drift
from flopline.results.record import Result
from flopline.results.stored import Stored
from flopline.results.verdicts import Verdict, Word, by_status

Pair = tuple[Result | None, Result | None]

# Times that differ in one of these measure different things.
CONDITIONS = ("timer", "cache", "method")
MAX_VALUES = 4  # shown for one difference


def compare(base: Stored, new: Stored, threshold: float) -> list[Verdict]:
    # A search tries other shapes each time, which are neither gained nor lost.
    pairs = [
        (b, n)
        for b, n in match(base.results, new.results)
        if (b and n) or not any(r and "searched" in r.labels for r in (b, n))
    ]
    timed = [(b, n) for b, n in pairs if b and n and not _without_statistics(b, n)]
    judged = dict(zip((id(n) for _, n in timed), drift.judge(timed, threshold), strict=True))
    measured = {(result.machine, result.device) for result in new.results}
    verdicts = []
    for old, now in pairs:
        bounds: dict[str, Any] = {}
        word: Word
        if not (old and now):
            word = "added" if now else "removed"
            reason = None if now or (old and (old.machine, old.device) in measured) else "its machine has no results"
        elif plain := _without_statistics(old, now):
            word, reason = plain
            bounds = {"ratio": now.seconds / old.seconds} if old.seconds and now.seconds else {}
            bounds |= {"low": 1.0, "high": 1.0} if bounds and word == "same" else {}
        else:
            found = judged[id(now)]
            word, bounds = found.word, {**vars(found.interval), "details": {"machine_ratio": found.machine_ratio}}
            reason = found.doubt if word == "unclear" else None
        settles = old and now and word == "unclear" and bounds and old.machine == now.machine
        command = settle.command(old, now, base.commit, new.commit) if old and now and settles else None
        verdicts.append(_verdict(old, now, verdict=word, reason=reason, settle=command, **bounds))
    return verdicts


def _without_statistics(base: Result, new: Result) -> tuple[Word, str | None] | None:
    """The verdict, if it does not depend on the noise."""
    if base.machine != new.machine:
        return "unclear", f"measured on {base.machine}, then on {new.machine}: a plain ratio"
    if base.status != "ok" or new.status != "ok":
        return by_status((base.status, base.reason), (new.status, new.reason))
    if new.failed != base.failed:
        return ("broke", "it misses its latency limit") if new.failed else ("fixed", "it missed its latency limit")
    if base == new:
        return "same", "not measured again"
    for name in CONDITIONS:
        if base.protocol.get(name) != new.protocol.get(name):
            return "unclear", f"the {name} was {base.protocol.get(name)} and is {new.protocol.get(name)}"
    if min(len(base.samples), len(new.samples)) < 2:
        return "unclear", "one round says nothing about the noise"
    return None


def _verdict(base: Result | None, new: Result | None, **fields: Any) -> Verdict:
    about = new or base
    assert about
    return Verdict(
        **{name: getattr(about, name) for name in ("machine", "family", "case", "kernel", "threads", "job")},
        name=about.title,
        labels=about.labels,
        base_seconds=base.seconds if base else None,
        new_seconds=new.seconds if new else None,
        **fields,
    )


def match(base: Sequence[Result], new: Sequence[Result]) -> list[Pair]:
    """Like with like. What is then left over is matched across machines, if that can be done in only one way."""
    keys = {id(result): result.key for result in (*base, *new)}
    machines = [{result.machine for result in side} for side in (base, new)]
    shared = machines[0] & machines[1]

    def options(result: Result) -> str:
        return json.dumps(result.options, sort_keys=True) if result.options else ""

    def elsewhere(result: Result, *more: object) -> Hashable:
        return id(result) if result.machine in shared else (keys[id(result)][3:], *more)

    rules: list[Callable[[Result], Hashable]] = [
        lambda r: (keys[id(r)], options(r), r.protocol.get("cache"), r.job, r.measured_at),
        lambda r: (keys[id(r)], options(r), r.protocol.get("cache"), r.job),
        lambda r: (keys[id(r)], options(r), r.protocol.get("cache")),
        lambda r: (keys[id(r)], r.job),
        lambda r: keys[id(r)],
        lambda r: elsewhere(r, r.threads, r.job),
        lambda r: elsewhere(r),
    ]
    pairs: list[Pair] = []
    for rule in rules:
        if not (base and new):
            break
        waiting = defaultdict(list)
        for result in reversed(base):
            waiting[rule(result)].append(result)
        unmatched = []
        for result in new:
            if rivals := waiting.get(rule(result)):
                pairs.append((rivals.pop(), result))
            else:
                unmatched.append(result)
        base, new = [result for rest in waiting.values() for result in reversed(rest)], unmatched
    # With no machine in common, a result that has no counterpart is no regression either.
    return [*pairs, *((result, None) for result in base if shared), *((None, result) for result in new)]


def differences(base: Sequence[Result], new: Sequence[Result]) -> Iterator[str]:
    """What differed between the runs, other than the times."""
    # Results that both sets hold were not measured again, so they say nothing about what changed.
    stamps = [{(r.machine, r.family, r.name, r.kernel, r.measured_at) for r in side} for side in (base, new)]
    fresh = [
        [r for r in side if (r.machine, r.family, r.name, r.kernel, r.measured_at) not in other] or side
        for side, other in zip((base, new), reversed(stamps), strict=True)
    ]
    before, now = map(_settings, fresh)
    for name in before | now:
        if before.get(name) != now.get(name) and not (
            name.startswith("source of") and name not in before.keys() & now.keys()
        ):
            shown = [" or ".join(sorted(side.get(name, {"unset"}))[:MAX_VALUES]) for side in (before, now)]
            yield f"{name}: {shown[0]} -> {shown[1]}"


def _settings(results: Sequence[Result]) -> dict[str, set[str]]:
    values: dict[str, set[str]] = defaultdict(set)
    distinct = {
        repr((r.place, r.threads, r.family, r.kernel, r.source, r.versions, r.protocol, r.options)): r for r in results
    }
    for one in distinct.values():
        facts = {"machine": one.machine, "device": one.device, "threads": one.threads, **one.setup("protocol.")}
        facts |= {f"{one.family}.options.{name}": value for name, value in one.options.items()}
        for name, value in {**facts, f"source of {one.family} {one.kernel}": one.source[:8]}.items():
            values[name].add(str(value))
    return values
