"""`ab`: measuring a base and a new side in pairs of fresh workers, until each case is decided."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from flopline import storage
from flopline.api import unbuilt
from flopline.api.folders import journal_in
from flopline.api.running import with_commit
from flopline.engine.build_result import labels_of
from flopline.engine.job import Candidate, Entry, Job
from flopline.engine.loop import Group
from flopline.engine.session import CannotLoad, Session
from flopline.engine.stopping import Decision, UntilDecided
from flopline.operations.base import Case
from flopline.operations.family import Kernel
from flopline.planning.planner import Task, sources_for
from flopline.planning.sides import Side
from flopline.results.record import Result, write_results
from flopline.results.stored import RESULTS
from flopline.results.verdicts import (
    Verdict,
    VerdictDetails,
    busy_reason,
    outcome_without_statistics,
    verdict_about,
    warn_of_busy_times,
)
from flopline.sources import NotFound, Sources
from flopline.sources.watch import Watch

VERDICTS = "verdicts.json"
DEFAULT_THRESHOLD = "3%"
DEFAULT_MAX_PAIRS = 60


@dataclass(frozen=True)
class Comparison:
    verdicts: list[Verdict]
    results: list[tuple[Result, Result]]  # The base and the new result of each case that both sides have.
    notes: list[str]  # These say what each side was.


def compare_sides(
    tasks: Sequence[Task],
    sides: Sequence[Side],
    threshold: float,
    max_pairs: int,
    *,
    with_turns: bool = False,
    overwrite: bool = False,
    among: int = 0,
) -> Comparison:
    """Compare the sides on every case. With `out`, both sides' results and the verdicts are stored there.

    If these cases are `among` a larger number, the chance of a false alarm is split over that.
    """
    pairs: list[tuple[Entry, Entry]] = []
    unpaired: list[Verdict] = []
    for task in with_commit(tasks):
        for base, new in _kernel_pairs(task, sides):
            if base and new:
                candidates = [_candidate(task, side, kernel) for side, kernel in zip(sides, (base, new), strict=True)]
                pairs += [(Entry(candidates[0], case), Entry(candidates[1], case)) for case in task.cases]
            else:
                unpaired += _on_one_side(task, base, new)
    folder = tasks[0].out
    with journal_in(folder, may_replace=overwrite) as journal, Session(journal) as session:
        rule = UntilDecided(threshold=threshold, max_pairs=max_pairs, cases=max(among, len(pairs)))
        watch = Watch({**tasks[0].hashed, **sides[0].sources.hashed, **sides[1].sources.hashed})
        try:
            results, verdicts = _measure_pairs(session, pairs, rule, watch, with_turns)
        except CannotLoad as error:
            side = next(side for side in sides if side.workspace is error.candidate.workspace)
            if side.workspace.revision:
                raise unbuilt.refusal(side, str(error), _build_command(error.candidate.job)) from None
            raise
        for (base_entry, _), pair in zip(pairs, results, strict=True):
            unbuilt.require_built(sides, pair, _build_command(base_entry.candidate.job))
        warn_of_busy_times(results)
        verdicts = [*unpaired, *verdicts]
        if folder:
            storage.write_json(folder / VERDICTS, [vars(verdict) for verdict in verdicts])
            write_results(folder / RESULTS, (result for pair in results for result in pair))
    return Comparison(verdicts, results, list(_notes(results, sides)))


def compare_cases(
    task: Task, pairs: Sequence[tuple[Case, Case]], threshold: float, max_pairs: int, *, gains_only: bool
) -> list[Verdict]:
    """Compare one kernel on pairs of different cases. `gains_only` gives up early on one that does not look faster."""
    [kernel] = task.plan.kernels
    base, new = (for_paired_turns(Candidate(task.job, kernel, task.workspace)) for _ in range(2))
    entries = [(Entry(base, before), Entry(new, after)) for before, after in pairs]
    with Session() as session:
        rule = UntilDecided(threshold=threshold, max_pairs=max_pairs, cases=len(entries), gains_only=gains_only)
        return _measure_pairs(session, entries, rule, task.watch(), with_turns=False)[1]


def _measure_pairs(
    session: Session, pairs: Sequence[tuple[Entry, Entry]], rule: UntilDecided, watch: Watch, with_turns: bool
) -> tuple[list[tuple[Result, Result]], list[Verdict]]:
    rules = [_rule_for(base.candidate, new.candidate, rule) for base, new in pairs]
    groups = [Group(pair, own) for pair, own in zip(pairs, rules, strict=True)]
    results = [(base, new) for base, new in session.measure(groups, "ab", watch)]
    verdicts = []
    for group, own, (base, new) in zip(groups, rules, results, strict=True):
        histories = group.histories(session.journal)
        details = VerdictDetails(
            base_kernel=base.kernel,
            base_status=base.status,
            new_status=new.status,
            base_info=base.info,
            new_info=new.info,
            pairs=min(len(history.cost_seconds) - history.failed for history in histories),
        )
        if with_turns:
            details["base_turns"], details["new_turns"] = ([list(t) for t in h.turn_seconds if t] for h in histories)
        if decided := outcome_without_statistics(base, new):
            verdict = verdict_about(base, new, *decided)
        else:
            decision = own.decide(histories)
            assert decision
            verdict = _timed_verdict(base, new, decision)
        verdicts.append(replace(verdict, job=_without_side(new.job), details=details))
    return results, verdicts


def _timed_verdict(base: Result, new: Result, decision: Decision) -> Verdict:
    """On a busy machine only `slower` stands. Both sides had the same load, and a gate must not open because of it."""
    if reason := busy_reason(base, new):
        if decision.outcome != "slower":
            # Without an interval, the case cannot give its workload a verdict either.
            return verdict_about(base, new, "unclear", reason, ratio=decision.interval.ratio)
        decision = replace(decision, reason=f"{reason}, so the ratio may be too large")
    bounds = {name: x for name, x in vars(decision.interval).items() if 0 < x < math.inf}
    return verdict_about(base, new, decision.outcome, decision.reason, **bounds)


def _rule_for(base: Candidate, new: Candidate, rule: UntilDecided) -> UntilDecided:
    protocol, processes = new.job.protocol, {(c.workspace.python, c.workspace.variables) for c in (base, new)}
    return replace(rule, min_pairs=protocol.rounds or 0, timeout=protocol.timeout, separate_servers=len(processes) > 1)


def _candidate(task: Task, side: Side, kernel: Kernel) -> Candidate:
    # The side's name goes into the results' `job`, which keeps the two apart when they are stored.
    label = f"{task.job.label} {side.request.name}".lstrip()
    versions, options = {**task.job.versions, **side.versions}, {**task.job.options, **side.request.options}
    job = replace(task.job, versions=versions, options=options, label=label, problem=side.problem or task.job.problem)
    if side.workspace.revision:
        job = replace(job, origin={**job.origin, "commit": side.workspace.revision.commit})
    return for_paired_turns(Candidate(job, kernel, side.workspace))


def _build_command(job: Job) -> str | None:
    command: str | None = job.depends_on.get("build")
    return command


def _without_side(label: str) -> str:
    return label.removesuffix("new").rstrip()


def for_paired_turns(candidate: Candidate) -> Candidate:
    """By default there is no long warm-up, as the rivals all meet the same machine, whether warm or not."""
    protocol = candidate.job.protocol
    protocol = protocol.model_copy(update={"warmup_seconds": protocol.warmup_seconds or 0.0})
    return replace(candidate, job=replace(candidate.job, protocol=protocol))


def _kernel_pairs(task: Task, sides: Sequence[Side]) -> Iterator[list[Kernel | None]]:
    """Yield the base and the new kernel of each comparison. A side whose revision lacks the kernel has None."""
    assert task.family
    configured = list(dict.fromkeys(task.plan.family_settings().kernels))
    chosen = [side.request.kernel for side in sides]
    named = [[kernel or configured[0] for kernel in chosen]] if any(chosen) else [[name, name] for name in configured]
    for names in named:
        kernels: list[Kernel | None] = []
        for name, side in zip(names, sides, strict=True):
            if isinstance(name, Kernel):
                kernels.append(name)
                continue
            try:
                kernels.append(task.family.find_kernel(name, sources_for(task.job.hardware, side.sources)))
            except NotFound:
                unbuilt.require_committed_module(side, name, Sources(task.workspace.folders), _build_command(task.job))
                if names[0] != names[1] or kernels == [None]:
                    raise
                kernels.append(None)
        yield kernels


def _on_one_side(task: Task, base: Kernel | None, new: Kernel | None) -> Iterator[Verdict]:
    kernel, job = base or new, task.job
    assert kernel
    for case in task.cases:
        yield Verdict(
            machine=job.hardware.machine,
            family=job.family,
            case=case.identity(),
            kernel=kernel.name,
            verdict="removed" if base else "added",
            name=case.name,
            threads=job.threads,
            labels=labels_of(job, case, {}),
            job=job.label,
            reason=f"the {'new' if base else 'base'} revision has no such kernel",
        )


def _notes(results: Sequence[tuple[Result, Result]], sides: Sequence[Side]) -> Iterator[str]:
    for index, side in enumerate(sides):
        kernels = ", ".join(dict.fromkeys(pair[index].kernel for pair in results))
        yield f"{side.request.name}: {'; '.join(filter(None, [kernels, side.title]))}"
    if results:
        base, new = (result.versions for result in results[0])
        for name in base | new:
            if base.get(name) != new.get(name):
                yield f"{name}: {base.get(name)} -> {new.get(name)}"
    if any({side.protocol.get("output") for side in pair} == {"reused", "allocated"} for pair in results):
        yield "one side allocates its output in every call and the other reuses it, which can cost a few per cent"
