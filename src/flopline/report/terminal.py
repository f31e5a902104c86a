"""Results as text for the terminal."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

from flopline.display.tables import duration, figure, printable, table_text
from flopline.report.by_family import findings_by_family
from flopline.results.record import Result


def heading(results: Sequence[Result]) -> str:
    places = dict.fromkeys(f"{r.machine}, {r.device}, {_counted(r.threads, 'thread')}" for r in results)
    return "; ".join(places) + "\n"


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def result_columns(results: Sequence[Result]) -> dict[str, list[str]]:
    """Return the cells of the table of results by column, leaving out the columns that are empty."""
    families = findings_by_family(results)
    speedup_title = f">vs {'/'.join(dict.fromkeys(family.baseline for family in families))}"
    of_families: dict[str, dict[int, str]] = defaultdict(dict)
    for family in families:
        speedups = [f"{figure(ratio)}x" if ratio else "" for ratio in family.speedups]
        for title, cells in {speedup_title: speedups, **family.terminal_columns()}.items():
            of_families[title] |= dict(zip(map(id, family.results), cells, strict=True))
    further = {title: [cells.get(id(r), "") for r in results] for title, cells in of_families.items()}
    launches = [r.protocol.get("launch", "") for r in results]
    columns = {
        "job": [r.job for r in results],
        "case": [r.name for r in results],
        "kernel": [r.kernel for r in results],
        ">time": [duration(r.seconds) or r.status for r in results],
        ">host time": [duration(r.details.get("host_seconds")) for r in results],
        "launch": launches if len(set(launches) - {""}) > 1 else [],
        ">spread": [f"{r.interval[1] / r.interval[0] - 1:.0%}" if r.interval else "" for r in results],
        ">GFLOP/s": [figure(r.flops / r.seconds / 1e9) if r.seconds and r.flops else "" for r in results],
        ">GB/s": [figure(r.bytes / r.seconds / 1e9) if r.seconds else "" for r in results],
        speedup_title: further.pop(speedup_title, []),
        ">of roofline": [f"{r.roofline['share']:.0%}" if r.roofline else "" for r in results],
        "bound": [r.roofline["bound"] if r.roofline else "" for r in results],
        ">error": ["" if r.error is None else f"{r.error:.1e}" for r in results],
        **further,
        ">compile": [duration(r.details.get("compile_seconds")) for r in results],
        ">p99": [duration(r.latency["p99_seconds"]) if r.latency else "" for r in results],
        "notes": [", ".join(_notes(r)) for r in results],
    }
    return {title: cells for title, cells in columns.items() if any(cells)}


def _notes(result: Result) -> list[str]:
    notes = list(result.labels)
    if result.drifting:
        notes.append("drifting")
    if result.details.get("host_bound"):
        notes.append("host-bound")
    return notes


def results_text(results: Sequence[Result]) -> str:
    """Return the table of results, followed by whatever their families have to add."""
    columns = result_columns(results)
    table = table_text(list(columns), zip(*columns.values(), strict=True))
    return heading(results) + table + "".join(family.terminal_text() for family in findings_by_family(results))


def summary_text(results: Sequence[Result], summary: dict[str, dict[str, Any]]) -> str:
    rows = [
        (family if index == 0 else "", name, f"{value:g}" if isinstance(value, float) else str(value))
        for family, numbers in summary.items()
        for index, (name, value) in enumerate(numbers.items())
    ]
    return "\n" + heading(results) + table_text(["family", "metric", ">value"], rows)


def trouble_text(results: Sequence[Result]) -> str:
    """Name every failure, and count the results that could not be measured."""
    counts = Counter((r.family, r.kernel, r.status, r.reason) for r in results if r.status != "ok" and not r.failed)
    lines = [
        f"{status}: {family} {kernel}, {_counted(n, 'case')}: {why}"
        for (family, kernel, status, why), n in counts.items()
    ]
    failures = defaultdict(list)
    for result in results:
        if result.failed:
            failures[result.family, result.kernel, failure_text(result)].append(f"{result.name} {result.job}".strip())
    for (family, kernel, what), names in failures.items():
        lines.append(f"FAILED {family} {kernel} on {', '.join(names)}: {what}")
    return "".join(f"{printable(line)}\n" for line in ["", *lines])


def failure_text(result: Result) -> str:
    if result.status == "ok" and result.latency:
        p99, limit = duration(result.latency["p99_seconds"]), duration(result.latency["limit_seconds"])
        return f"its p99 of {p99} misses the latency limit of {limit}"
    return f"{result.status}: {result.reason}"
