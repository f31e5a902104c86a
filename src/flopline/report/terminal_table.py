"""Fitting a table that has a row for each case and kernel into the terminal."""

import textwrap
from collections.abc import Mapping, Sequence
from itertools import groupby
from os.path import commonprefix

from flopline.display.tables import grouped_table_text, natural_width, printable, table_text, terminal_width

Columns = Mapping[str, Sequence[str]]  # Each column's cells, by its title. A title that starts with > is a number's.

NOTES_WIDTH = 18  # The notes may wrap, so they are owed only this much room.
INDENT = "  "


def fitted_text(columns: Columns, *, shareable: Sequence[str], optional: Sequence[str]) -> str:
    """Lay out a table that has a column `case`, and give up as little as is needed for it to fit.

    A `shareable` column whose cells are all the same is always said once, above the table. If the table is too wide,
    so is the start that all the cases' names share. If long names are still in the way, each heads its own rows.
    Last, the `optional` columns are left out, in their order.
    """
    kept = {title: cells for title, cells in columns.items() if any(cells)}
    if not kept:
        return ""
    shared = []
    for title in shareable:
        if len(kept.get(title, ())) > 1 and len(set(kept[title])) == 1:
            shared.append(f"{title.lstrip('>')} {kept.pop(title)[0]}")
    if not _fits(kept) and (start := _shared_start(kept["case"])):
        shared.insert(0, f"case {start}...")
        kept["case"] = [name.removeprefix(start) for name in kept["case"]]

    # One line a row is worth the loss of the least useful columns, but not of more than half of the optional ones.
    headings = None
    if not _fits(_without(kept, optional[: len(optional) // 2])) and len(kept) > 1:
        headings = kept.pop("case")
        first = next(iter(kept))
        kept[first] = [INDENT + cell for cell in kept[first]]
    left_out = []
    for title in optional:
        if title in kept and not _fits(kept):
            del kept[title]
            left_out.append(title.lstrip(">"))

    text = wrapped(f"In every row: {'; '.join(shared)}") if shared else ""
    text += _table(kept, headings)
    return text + (wrapped(f"Left out for lack of width: {', '.join(left_out)}.") if left_out else "")


def wrapped(line: str) -> str:
    """Wrap a line between its words, so that no name is cut in two."""
    wrapper = textwrap.TextWrapper(
        terminal_width(), subsequent_indent=INDENT, break_long_words=False, break_on_hyphens=False
    )
    return wrapper.fill(printable(line)) + "\n"


def _rows(columns: Columns) -> list[tuple[str, ...]]:
    return list(zip(*columns.values(), strict=True))


def _without(columns: Columns, titles: Sequence[str]) -> Columns:
    return {title: cells for title, cells in columns.items() if title not in titles}


def _fits(columns: Columns) -> bool:
    owed = {**columns, "notes": [cell[:NOTES_WIDTH] for cell in columns["notes"]]} if "notes" in columns else columns
    return natural_width(list(owed), _rows(owed)) <= terminal_width()


def _shared_start(names: Sequence[str]) -> str:
    """Return the start of all the names up to a slash, if there are several."""
    start = commonprefix(list(names)) if len(set(names)) > 1 else ""  # noqa: RUF071 (These are no paths.)
    return start[: start.rfind("/") + 1]


def _table(columns: Columns, headings: Sequence[str] | None) -> str:
    if headings is None or not _fits(columns):
        columns = {"case": headings, **columns} if headings else columns
        return table_text(list(columns), ([cell.removeprefix(INDENT) for cell in row] for row in _rows(columns)))
    by_heading = groupby(zip(headings, _rows(columns), strict=True), key=lambda pair: pair[0])
    return grouped_table_text(list(columns), [(heading, [row for _, row in own]) for heading, own in by_heading])
