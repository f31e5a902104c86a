"""Numbers with their units, and tables for the terminal."""

import shutil
import sys
from collections.abc import Iterable, Sequence

from tabulate import tabulate

MIN_WRAPPED = 24  # The last column wraps only if at least this many characters are left for it.


def table_text(columns: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Lay out a table. A column whose title starts with > is aligned right.

    In a terminal, the last column wraps if it is text."""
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
    """Put an apostrophe before text that starts like a formula, which a spreadsheet would run."""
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
