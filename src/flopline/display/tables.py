"""Results as text for the terminal."""

import shutil
import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from tabulate import tabulate

from flopline.results.record import Result
from flopline.results.speedups import BASELINES, speedups

MIN_WRAPPED = 24  # columns


def table_text(columns: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """A column whose title starts with > is aligned right. In a terminal, the last column wraps if it is text."""
    cells = [[printable(cell) for cell in row] for row in rows]
    if not cells:
        return ""
    widths: list[int | None] | None = None
    if sys.stdout.isatty() and not columns[-1].startswith(">"):
        used = sum(max(len(title) + 2, *(len(row[i]) for row in cells)) + 2 for i, title in enumerate(columns[:-1]))
        if (room := shutil.get_terminal_size().columns - used) >= MIN_WRAPPED:
            widths = [*[None] * (len(columns) - 1), room]
    aligned = ["right" if title.startswith(">") else "left" for title in columns]
    titles = [printable(title.lstrip(">")) for title in columns]
    return tabulate(cells, titles, disable_numparse=True, colalign=aligned, maxcolwidths=widths) + "\n"


def printable(text: str) -> str:
    return text if text.isprintable() else "".join(c if c.isprintable() else "?" for c in text)


def marked(name: str, labels: Iterable[str]) -> str:
    return name + "".join(f" ({label})" for label in labels)


def figure(value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}" if value >= 0.001 else f"{value:.2g}"


def rate(flops_per_second: float) -> str:
    scale, unit = (1e12, "TFLOP/s") if flops_per_second >= 1e12 else (1e9, "GFLOP/s")
    return f"{figure(flops_per_second / scale)} {unit}"


def spreadsheet_text(text: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    return "'" + text if text.lstrip()[:1] in ("=", "+", "-", "@") or text[:1] in ("\t", "\r") else text


def duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    scale, unit = next(
        ((s, u) for s, u in ((3600, "h"), (60, "min"), (1, "s"), (1e-3, "ms")) if seconds >= s), (1e-6, "us")
    )
    return f"{figure(seconds / scale)} {unit}"


def size(count: float) -> str:
    scale, unit = next(((s, u) for s, u in ((2**30, "GiB"), (2**20, "MiB")) if count >= s), (2**10, "KiB"))
    return f"{figure(count / scale)} {unit}"


def heading(results: Sequence[Result]) -> str:
    places = dict.fromkeys(f"{r.machine}, {r.device}, {r.threads} thread{'s' * (r.threads != 1)}" for r in results)
    return "; ".join(places) + "\n"


def results_text(results: Sequence[Result]) -> str:
    baselines = "/".join(dict.fromkeys(BASELINES.get(result.family, "") for result in results))
    columns = {
        "job": [r.job for r in results],
        "case": [r.name for r in results],
        "kernel": [r.kernel for r in results],
        ">time": [duration(r.seconds) or r.status for r in results],
        ">spread": [f"{r.interval[1] / r.interval[0] - 1:.0%}" if r.interval else "" for r in results],
        ">GFLOP/s": [figure(r.seconds and r.flops / r.seconds / 1e9) for r in results],
        ">GB/s": [figure(r.seconds and r.bytes / r.seconds / 1e9) for r in results],
        f">vs {baselines}": [f"{figure(ratio)}x" if ratio else "" for ratio in speedups(results)],
        ">of roofline": [f"{r.roofline['share']:.0%}" if r.roofline else "" for r in results],
        "bound": [r.roofline["bound"] if r.roofline else "" for r in results],
        ">error": ["" if r.error is None else f"{r.error:.1e}" for r in results],
        ">lost to FP8": [f"{lost:.2%}" if (lost := r.details.get("quantization_error")) else "" for r in results],
        ">compile": [duration(r.details.get("compile_seconds")) for r in results],
        ">p99": [duration((r.latency or {}).get("p99_seconds")) for r in results],
        "notes": [", ".join([*r.labels, *["drifting"] * r.drifting]) for r in results],
    }
    shown = {title: cells for title, cells in columns.items() if any(cells)}
    return heading(results) + table_text(list(shown), zip(*shown.values(), strict=True))


def peak_text(results: Sequence[Result]) -> str:
    """What a search found, for each kernel and type."""
    searched = sorted(
        (r for r in results if r.seconds and "searched" in r.labels), key=lambda r: r.flops / (r.seconds or 1)
    )
    best = {(result.place, result.kernel, result.case["dtype"]): result for result in searched}
    return "".join(
        f"\nThe highest rate is {rate(r.flops / (r.seconds or 1))}, by {r.kernel} on {r.name}.\n" for r in best.values()
    )


def summary_text(results: Sequence[Result], summary: dict[str, dict[str, Any]]) -> str:
    rows = [
        (family if index == 0 else "", name, f"{value:g}" if isinstance(value, float) else str(value))
        for family, numbers in summary.items()
        for index, (name, value) in enumerate(numbers.items())
    ]
    return "\n" + heading(results) + table_text(["family", "metric", ">value"], rows)


def trouble_text(results: Sequence[Result]) -> str:
    """Every failure by name, and a count of what could not run."""
    counts = Counter((r.family, r.kernel, r.status, r.reason) for r in results if r.status != "ok" and not r.failed)
    lines = [
        f"{status}: {family} {kernel}, {n} case{'s' * (n > 1)}: {why}"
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
        p99, limit = (duration(result.latency[key]) for key in ("p99_seconds", "limit_seconds"))
        return f"its p99 of {p99} misses the latency limit of {limit}"
    return f"{result.status}: {result.reason}"
