"""The one measuring loop. Fresh workers take turns over the cases until every stopping rule is satisfied."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from pathlib import Path

from flopline.engine.job import Candidate, Entry
from flopline.engine.processes.pool import WorkerPool
from flopline.engine.rules.stopping import History, StoppingRule
from flopline.engine.session.estimate import estimate_seconds
from flopline.engine.session.journal import Journal, journal_key
from flopline.engine.session.turns import Round
from flopline.sources.watch import Watch
from flopline.system import console, storage


@dataclass(frozen=True, eq=False)
class Group:
    """Entries that take turns with each other, and the rule that says when they have had enough rounds."""

    entries: Sequence[Entry]
    rule: StoppingRule

    @cached_property
    def candidates(self) -> tuple[Candidate, ...]:
        return tuple(entry.candidate for entry in self.entries)

    @cached_property
    def keys(self) -> dict[Entry, str]:
        """Each entry's key in the journal."""
        alone = {entry: journal_key(entry.candidate, entry.case.identity()) for entry in self.entries}
        if not self.rule.paired:
            return alone
        rivals = storage.digest(list(alone.values()))
        return {
            entry: journal_key(entry.candidate, entry.case.identity(), paired_with=[position, rivals])
            for position, entry in enumerate(self.entries)
        }

    def histories(self, journal: Journal) -> list[History]:
        return [
            History(
                cost_seconds=[measurement.cost_seconds for measurement in rounds],
                turn_seconds=[measurement.turn_seconds for measurement in rounds],
                failed=bool(rounds) and rounds[-1].status != "ok",
            )
            for rounds in map(journal.rounds, self.keys.values())
        ]

    def next_rounds(self, journal: Journal) -> dict[Entry, int]:
        """Return the index of the next round for each entry that needs one."""
        needs = self.rule.needs_round(self.histories(journal))
        return {
            entry: len(journal.rounds(key))
            for (entry, key), needs_round in zip(self.keys.items(), needs, strict=True)
            if needs_round and not journal.kept_result(key)
        }

    def seconds_left(self, journal: Journal) -> float:
        """Estimate the time that the group needs if its rule asks for every round that it may."""
        return sum(
            (self.rule.max_rounds - index) * estimate_seconds(entry.candidate.job, entry.case)
            for entry, index in self.next_rounds(journal).items()
        )


def run_rounds(
    groups: Sequence[Group], journal: Journal, workers: WorkerPool, models: Path, watch: Watch, title: str
) -> None:
    """Measure whatever the journal lacks. The caller holds the devices."""
    left = {group: group.seconds_left(journal) for group in groups}
    machine_is_warm = False
    may_end_early = any(group.rule.paired for group in groups)
    with console.progress(title, sum(left.values()), may_end_early=may_end_early) as advance:
        for index, due in _rounds_due(groups, journal):
            if restarting := [one for group in due if group.rule.restarts_servers(index) for one in group.candidates]:
                workers.close_all_but([])
                workers.servers.restart((one.workspace, one.job.threads) for one in restarting)
            for _, neighbours in groupby(due, key=lambda group: group.candidates):
                this_round = Round(index, workers, models, machine_is_warm)
                for group in neighbours:
                    earlier = {entry: journal.rounds(group.keys[entry]) for entry in due[group]}
                    measured = this_round.measure(earlier, paired=group.rule.paired)
                    watch.require_unchanged()
                    journal.add_round({group.keys[entry]: found for entry, found in measured.items()})
                    before, left[group] = left[group], group.seconds_left(journal)
                    advance(before - left[group], f"round {index + 1}, {group.entries[0].case.name}")
                workers.end_round()
                machine_is_warm = True


def _rounds_due(groups: Sequence[Group], journal: Journal) -> Iterator[tuple[int, dict[Group, list[Entry]]]]:
    """Yield the earliest round that any entry lacks, with those entries, until none needs another."""
    while waiting := {group: rounds for group in groups if (rounds := group.next_rounds(journal))}:
        index = min(min(rounds.values()) for rounds in waiting.values())
        due = {group: [entry for entry in rounds if rounds[entry] == index] for group, rounds in waiting.items()}
        yield index, {group: entries for group, entries in due.items() if entries}
        groups = list(waiting)
