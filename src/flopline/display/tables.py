"""Numbers with their units, and tables that fit the terminal."""

import io
import shutil
import sys
from collections.abc import Iterable, Sequence

PIPED_WIDTH = 100
MIN_TEXT_WIDTH = 12  # A column of text is never wrapped to fewer characters than this.
GAP = 2  # The spaces between two columns.

Row = Sequence[str]


def terminal_width() -> int:
    is_terminal = sys.stdout is not None and sys.stdout.isatty()
    return shutil.get_terminal_size((PIPED_WIDTH, 24)).columns if is_terminal else PIPED_WIDTH


def table_text(columns: Sequence[str], rows: Iterable[Row]) -> str:
    """Lay out a table within the terminal's width. A column whose title starts with > is aligned right.

    Text wraps if it must. If that is not enough, the table continues below, with its leading columns repeated.
    """
    cells = [[printable(cell) for cell in row] for row in rows]
    if not cells:
        return ""
    parts = _parts_that_fit(columns, _least_widths(columns, cells))
    return "\n".join(
        grouped_table_text([columns[i] for i in part], [("", [[row[i] for i in part] for row in cells])])
        for part in parts
    )


def grouped_table_text(columns: Sequence[str], groups: Sequence[tuple[str, Sequence[Row]]]) -> str:
    """Lay out one table in which each group of rows follows its own heading, if that is not empty."""
    # Importing rich takes as long as a command that prints no table, so it happens only here.
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    widths = _fitted_widths(columns, [row for _, rows in groups for row in rows])
    output = io.StringIO()
    console = Console(file=output, width=max(terminal_width(), _total(widths)), color_system=None, force_jupyter=False)

    def print_rows(rows: Sequence[Row], *, with_titles: bool) -> None:
        table = Table(
            box=box.SIMPLE_HEAD, show_header=with_titles, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0)
        )
        for title, width in zip(columns, widths, strict=True):
            text = Text(printable(title.lstrip(">")))
            table.add_column(text, justify="right" if _is_number(title) else "left", width=width, overflow="fold")
        for row in rows:
            table.add_row(*(Text(printable(cell)) for cell in row))  # As Text, no cell is read as rich's markup.
        console.print(table)

    print_rows([], with_titles=True)
    for heading, rows in groups:
        if heading:
            console.print(Text(printable(heading)), overflow="fold")
        print_rows(rows, with_titles=False)
    # A plain rule can be printed in any encoding.
    return "".join(f"{line.rstrip()}\n" for line in output.getvalue().replace("\u2500", "-").splitlines())


def natural_width(columns: Sequence[str], rows: Sequence[Row]) -> int:
    """Return the width of a table in which no cell wraps."""
    return _total(_cell_widths(columns, rows))


def _is_number(title: str) -> bool:
    return title.startswith(">")


def _total(widths: Sequence[int]) -> int:
    return sum(widths) + GAP * (len(widths) - 1)


def _cell_widths(columns: Sequence[str], rows: Sequence[Row]) -> list[int]:
    """Return the width that each column's cells need. A title may wrap between its words."""
    from rich.cells import cell_len

    return [
        max(map(cell_len, [*title.lstrip(">").split(), *(row[index] for row in rows)]), default=1) or 1
        for index, title in enumerate(columns)
    ]


def _least_widths(columns: Sequence[str], rows: Sequence[Row]) -> list[int]:
    widths = zip(columns, _cell_widths(columns, rows), strict=True)
    return [width if _is_number(title) else min(width, MIN_TEXT_WIDTH) for title, width in widths]


def _fitted_widths(columns: Sequence[str], rows: Sequence[Row]) -> list[int]:
    room, widths = terminal_width(), _cell_widths(columns, rows)
    with_whole_titles = [max(width, len(title.lstrip(">"))) for title, width in zip(columns, widths, strict=True)]
    if _total(with_whole_titles) <= room:
        return with_whole_titles
    least = _least_widths(columns, rows)
    widths = [min(width, room) for width in widths]
    while _total(widths) > room and (wrappable := [i for i, width in enumerate(widths) if width > least[i]]):
        widths[max(wrappable, key=widths.__getitem__)] -= 1
    return widths


def _parts_that_fit(columns: Sequence[str], least: Sequence[int]) -> list[list[int]]:
    """Split the columns' indices into tables that each fit. All of them start with the columns that name a row."""
    room = terminal_width()
    leading = [0]
    for index in range(1, len(columns)):
        if _is_number(columns[index]) or _total(least[: index + 1]) > room / 2:
            break
        leading.append(index)
    parts = [list(leading)]
    for index in range(len(leading), len(columns)):
        if parts[-1] != leading and _total([least[i] for i in (*parts[-1], index)]) > room:
            parts.append(list(leading))
        parts[-1].append(index)
    return parts


def printable(text: str) -> str:
    return text if text.isprintable() else "".join(c if c.isprintable() else "?" for c in text)


def marked(name: str, labels: Iterable[str]) -> str:
    return name + "".join(f" ({label})" for label in labels)


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def listed(names: Sequence[str], most: int) -> str:
    """Join the first few names, and count the others."""
    others = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + others


def figure(value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}" if value >= 0.001 else f"{value:.2g}"


def rate(flops_per_second: float) -> str:
    scale, unit = (1e12, "TFLOP/s") if flops_per_second >= 1e12 else (1e9, "GFLOP/s")
    return f"{figure(flops_per_second / scale)} {unit}"


def bandwidth(bytes_per_second: float) -> str:
    return f"{figure(bytes_per_second / 1e9)} GB/s"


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
