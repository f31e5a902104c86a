"""`--flopline-base`: holding each checked kernel against the same kernel at a revision."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import pytest

from flopline.api import pairing, unbuilt
from flopline.api.head_start import start_server
from flopline.api.portable import PortableCall
from flopline.api.verdicts import Verdicts
from flopline.errors import BadInput
from flopline.operations.family import Kernel
from flopline.planning.building import Builder
from flopline.planning.planner import Task
from flopline.planning.project import Project
from flopline.planning.sides import Side, SideRequest, builder_for, set_up
from flopline.pytest_plugin.base_side import record_base
from flopline.pytest_plugin.recording import Check, Recording
from flopline.pytest_plugin.settings import Settings
from flopline.results.verdicts import Verdict
from flopline.sources.reach import Changes


@dataclass(frozen=True)
class Gated:
    verdicts: Verdicts | None  # This is None if no kernel has changed.
    unchanged: int  # This many checks were not timed.
    obstacles: dict[str, str]  # For each test that could not be compared, the reason.


def gate(config: pytest.Config, recording: Recording, settings: Settings, scratch: Path) -> Gated:
    requests = [SideRequest("base", revision=settings.base), SideRequest("new")]
    with set_up(requests, Project.around(Path.cwd())) as sides:
        revision = sides[0].workspace.revision
        assert revision
        changes = Changes(revision, recording.modules)
        if not changes.files:
            return Gated(None, len(recording.checks), {})
        start_server(settings.defaults.get("threads"))
        builder = _built(sides, recording.checks, settings)
        variables = {**os.environ, **dict(sides[0].workspace.cache_variables)}
        base = record_base(config, revision, [check.key for check in recording.checks], variables, scratch)
        tasks, kernels, obstacles, unchanged = [], [], {}, 0
        for check in recording.checks:
            try:
                earlier = _counterpart(check, recording, base, sides[0], builder)
            except BadInput as obstacle:
                obstacles[check.key.test] = str(obstacle)
                continue
            if earlier and not _has_changed(earlier, check.call, changes):
                unchanged += 1
                continue
            tasks.append(task_of(check, settings, builder, finds_kernels=False))
            kernels.append(_kernels(earlier, check.call, sides))
        if not tasks:
            return Gated(None, unchanged, obstacles)
        found = pairing.compare_sides(tasks, sides, settings.threshold, settings.max_pairs, kernels=kernels)
    verdicts = [_as_changed(verdict) for verdict in found.verdicts]
    notes = [f"base: revision {settings.base}", f"{unchanged:,} check(s) of unchanged kernels were not timed"]
    return Gated(Verdicts(verdicts, notes, settings.threshold, strict=settings.strict), unchanged, obstacles)


def task_of(check: Check, settings: Settings, builder: Builder, *, finds_kernels: bool) -> Task:
    """Plan a check's cases as a job that goes by the name of its test."""
    task = check.call.task(settings.defaults, builder, with_baseline=finds_kernels)
    return task.with_job(label=check.key.test, depends_on={**task.job.depends_on, "test": list(check.key)})


def _built(sides: Sequence[Side], checks: Sequence[Check], settings: Settings) -> Builder:
    """Build the revision's tree. The working tree was built before its tests ran."""
    for command in dict.fromkeys([settings.build, *(check.call.settings.get("build") for check in checks)]):
        builder_for(sides[:1], command).build(None)
    builder = builder_for(sides, settings.build)
    builder.commands_run += filter(None, [settings.build])
    return builder


def _counterpart(check: Check, new: Recording, base: Recording, side: Side, builder: Builder) -> PortableCall | None:
    """Find a check's call at the base revision. Return None if its kernel is new."""
    test = check.key.test
    theirs, ours = base.by_test[test], new.by_test[test]
    if found := next((one for one in theirs if one.key == check.key), None):
        return found.call
    if len(theirs) == len(ours):  # The test now checks a kernel of another name in the same place.
        return theirs[ours.index(check)].call
    obstacle = base.obstacles.get(test) or base.obstacles.get(test.partition("::")[0]) or ""
    if obstacle.startswith((*unbuilt.MISSING_FILE_ERRORS, "Skipped")) or "cannot be sent" in obstacle:
        raise unbuilt.refusal(side, f"this test did not get to its check ({obstacle})", builder.command)
    # The test is new, was renamed or used to fail. The revision may have its kernel all the same.
    return check.call if check.call.exists_in(side.sources) else None


def _has_changed(earlier: PortableCall, call: PortableCall, changes: Changes) -> bool:
    if earlier.settings.get("options") != call.settings.get("options") or earlier.fingerprint != call.fingerprint:
        return True
    return changes.may_reach(call.names)


def _kernels(earlier: PortableCall | None, call: PortableCall, sides: Sequence[Side]) -> list[str | Kernel]:
    new = call.kernel_in(sides[1].sources)
    return [earlier.kernel_in(sides[0].sources), new] if earlier else [new]


def _as_changed(verdict: Verdict) -> Verdict:
    """Only changed kernels are measured, so each must be decided, even if no digest shows its change."""
    return replace(verdict, changed=verdict.changed or ["source"]) if verdict.base_seconds else verdict
