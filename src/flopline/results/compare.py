"""Judging two sets of stored results."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace

from flopline.results import drift
from flopline.results.record import FAILURES, Identity, Result
from flopline.results.verdicts import Outcome, Verdict, VerdictDetails, outcome_without_statistics, verdict_about

Pair = tuple[Result | None, Result | None]

MAX_VALUES = 4  # At most this many values are shown for one setting that differs.


def newest(results: Sequence[Result]) -> list[Result]:
    """Of the results that have one identity, keep the one that was measured last."""
    kept: dict[Identity, Result] = {}
    for result in results:
        identity = result.identity
        if identity not in kept or result.measured_at >= kept[identity].measured_at:
            kept[identity] = result
    return list(kept.values())


def compare(base: Sequence[Result], new: Sequence[Result], threshold: float) -> list[tuple[Pair, Verdict]]:
    """Match the results, and return each pair with its verdict."""
    pairs = [pair for pair in match(newest(base), newest(new)) if not _is_unmatched_search_result(pair)]
    measured = {(result.machine, result.device) for result in new}
    verdicts: dict[int, Verdict] = {}
    timed: dict[int, tuple[Result, Result]] = {}
    for index, (before, now) in enumerate(pairs):
        if not before:
            verdicts[index] = verdict_about(None, now, "added")
        elif not now:
            reason = None if (before.machine, before.device) in measured else "its machine has no results"
            verdicts[index] = verdict_about(before, None, "removed", reason)
        elif decided := _outcome_without_noise(before, now):
            verdicts[index] = _with_plain_ratio(verdict_about(before, now, *decided))
        else:
            timed[index] = before, now
    for index, judgement in zip(timed, drift.judge(list(timed.values()), threshold), strict=True):
        reason = judgement.doubt if judgement.outcome == "unclear" else None
        verdict = verdict_about(*timed[index], judgement.outcome, reason)
        machine_ratio = judgement.machine_ratio
        details = VerdictDetails(machine_ratio=machine_ratio, corrected_ratio=judgement.interval.ratio / machine_ratio)
        verdicts[index] = replace(verdict, **vars(judgement.interval), details=details)
    return [(pair, verdicts[index]) for index, pair in enumerate(pairs)]


def _is_unmatched_search_result(pair: Pair) -> bool:
    """A search tries other shapes each time, so one that only a single run has is neither added nor removed."""
    return not all(pair) and any(result and "searched" in result.labels for result in pair)


def _outcome_without_noise(base: Result, new: Result) -> tuple[Outcome, str] | None:
    # Another machine may be unable to run a case, but that does not excuse a failure.
    if base.machine != new.machine and not {base.status, new.status} & {*FAILURES}:
        return "unclear", f"measured on {base.machine}, then on {new.machine}: a plain ratio"
    if decided := outcome_without_statistics(base, new):
        return decided
    if base == new:
        return "same", "not measured again"
    if "operation" in new.origin and base.bytes != new.bytes:
        return "unclear", f"the operation changed: its tensors held {base.bytes:,} bytes and hold {new.bytes:,}"
    if min(len(base.samples), len(new.samples)) < 2:
        return "unclear", "one round says nothing about the noise"
    return None


def _with_plain_ratio(verdict: Verdict) -> Verdict:
    if not (verdict.base_seconds and verdict.new_seconds):
        return verdict
    bound = 1.0 if verdict.verdict == "same" else None
    return replace(verdict, ratio=verdict.new_seconds / verdict.base_seconds, low=bound, high=bound)


def match(base: Sequence[Result], new: Sequence[Result]) -> list[Pair]:
    """Pair results by their identity. Those that are left over are paired by ever fewer of its fields."""
    shared_machines = {result.machine for result in base} & {result.machine for result in new}

    def across_machines(result: Result, identity: Identity, *ignored: str) -> Hashable:
        if result.machine in shared_machines:
            return id(result)  # This matches no other result.
        return identity.without("machine", "device", "options", "cache", *ignored)

    rules: list[Callable[[Result, Identity], Hashable]] = [
        lambda _, identity: identity,
        lambda _, identity: identity.without("job"),
        lambda _, identity: identity.without("options", "cache"),
        lambda _, identity: identity.without("options", "cache", "job"),
        across_machines,
        lambda result, identity: across_machines(result, identity, "threads", "job"),
    ]
    identities = {id(result): result.identity for result in (*base, *new)}
    pairs: list[Pair] = []
    for rule in rules:
        if not (base and new):
            break
        waiting = defaultdict(list)
        for result in reversed(base):
            waiting[rule(result, identities[id(result)])].append(result)
        unmatched = []
        for result in new:
            if counterparts := waiting.get(rule(result, identities[id(result)])):
                pairs.append((counterparts.pop(), result))
            else:
                unmatched.append(result)
        base, new = [result for rest in waiting.values() for result in reversed(rest)], unmatched
    # If the two sets have no machine in common, a base result without a counterpart was not removed.
    removed = [(result, None) for result in base] if shared_machines else []
    return [*pairs, *removed, *((None, result) for result in new)]


def differences(base: Sequence[Result], new: Sequence[Result]) -> Iterator[str]:
    """List what differed between the runs, other than the times."""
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
