"""The table of every result, for the page and for a spreadsheet."""

import csv
import io
from collections.abc import Sequence
from typing import Any

from flopline.display.tables import spreadsheet_text
from flopline.report.by_family import speedups
from flopline.results.record import Result

COLUMNS = (
    *("machine", "family", "case", "kernel", "status", "marks", "time (us)", "spread (%)", "GFLOP/s", "GB/s"),
    *("speed-up (x)", "of roofline (%)", "bound", "error", "reason"),
)


def table_rows(results: Sequence[Result]) -> list[list[Any]]:
    return [_row(result, gain) for result, gain in zip(results, speedups(results), strict=True)]


def _row(result: Result, gain: float | None) -> list[Any]:
    seconds, roofline = result.seconds, result.roofline
    marks = list(result.labels)
    if result.drifting:
        marks.append("drifting")
    if result.status == "ok" and result.failed:
        marks.append("missed its latency limit")
    if tolerance := result.details.get("tolerance"):
        marks.append(f"tolerance {tolerance:g}")
    cells = [
        *(result.place, result.family, f"{result.title} {result.job}".strip(), result.kernel, result.status),
        ", ".join(marks),
        seconds and seconds * 1e6,
        100 * (result.interval[1] / result.interval[0] - 1) if result.interval and result.interval[0] else None,
        *(amount / seconds / 1e9 if seconds and amount else None for amount in (result.flops, result.bytes)),
        gain,
        100 * roofline["share"] if roofline else None,
        *(roofline["bound"] if roofline else None, result.error, result.reason),
    ]
    return [float(f"{cell:.4g}") if isinstance(cell, float) else cell for cell in cells]


def csv_text(rows: Sequence[Sequence[Any]]) -> str:
    out = io.StringIO()
    safe = ([spreadsheet_text(cell) if isinstance(cell, str) else cell for cell in row] for row in rows)
    csv.writer(out).writerows([COLUMNS, *safe])
    return "\ufeff" + out.getvalue()  # The byte-order mark tells a spreadsheet that this is UTF-8.
