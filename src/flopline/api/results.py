"""`flopline.Results`, which `run` and `load` return."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from html import escape
from typing import TYPE_CHECKING, Any, overload

from flopline.report import terminal
from flopline.report.by_family import findings_by_family, speedups
from flopline.results.record import Result

if TYPE_CHECKING:
    import pandas as pd

MAX_SHOWN = 60  # A repr shows at most this many results.
SCALAR_FIELDS = ("kernel", "status", "reason", "seconds", "flops", "bytes", "error", "worst_error", "drifting")
CONTEXT_FIELDS = ("labels", "machine", "device", "threads", "job", "measured_at")


class Results(Sequence[Result]):
    """A sequence of results that shows as a table, in a terminal and in a notebook."""

    def __init__(self, results: Iterable[Result] = ()) -> None:
        self._results = tuple(results)

    @overload
    def __getitem__(self, index: int) -> Result: ...

    @overload
    def __getitem__(self, index: slice) -> "Results": ...

    def __getitem__(self, index: int | slice) -> "Result | Results":
        return Results(self._results[index]) if isinstance(index, slice) else self._results[index]

    def __iter__(self) -> Iterator[Result]:
        return iter(self._results)

    def __len__(self) -> int:
        return len(self._results)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Results | list | tuple) and self._results == tuple(other)

    def to_pandas(self) -> "pd.DataFrame":
        """Return one row for each result, with a column for each field of the case and each option.

        A field or an option that has the name of another column gets the prefix `case.` or `options.`.
        """
        import pandas as pd

        rows = [_row(result, speedup) for result, speedup in zip(self, speedups(self), strict=True)]
        return pd.DataFrame(rows)

    def __repr__(self) -> str:
        if not self:
            return "No results"
        text = terminal.results_text(self._shown()) if self._shown() else terminal.heading(self)
        return terminal.with_trouble(self, text + self._more()).rstrip("\n")

    def _repr_html_(self) -> str:
        tables = [
            _html_table(f"{family.family} on {terminal.heading(family.results)}", terminal.result_columns(family))
            for family in findings_by_family(self._shown())
        ]
        trouble = terminal.trouble_text(self).strip() if self else "No results"
        before, after = (f"<pre>{escape(text)}</pre>" if text else "" for text in (trouble, self._more()))
        return before + "".join(tables) + after

    def _shown(self) -> list[Result]:
        """Return the results that get a row. Those without a time are named or counted beside the table."""
        return [result for result in self if result.seconds][:MAX_SHOWN]

    def _more(self) -> str:
        hidden = sum(bool(result.seconds) for result in self) - MAX_SHOWN
        return f"... and {hidden:,} more, which to_pandas() has\n" if hidden > 0 else ""


def _html_table(caption: str, columns: Mapping[str, Sequence[str]]) -> str:
    styles = [f' style="text-align: {"right" if title.startswith(">") else "left"}"' for title in columns]

    def row(tag: str, cells: Iterable[str]) -> str:
        styled = zip(styles, cells, strict=True)
        return "<tr>" + "".join(f"<{tag}{style}>{escape(cell)}</{tag}>" for style, cell in styled) + "</tr>"

    head = row("th", (title.lstrip(">") for title in columns))
    body = "".join(row("td", cells) for cells in zip(*columns.values(), strict=True))
    return f"<table><caption>{escape(caption)}</caption><thead>{head}</thead><tbody>{body}</tbody></table>"


def _row(result: Result, speedup: float | None) -> dict[str, Any]:
    seconds = result.seconds
    measured = {
        **{name: getattr(result, name) for name in SCALAR_FIELDS},
        "gflops": result.flops / seconds / 1e9 if seconds and result.flops else None,
        "gb_per_s": result.bytes / seconds / 1e9 if seconds else None,
        "speedup": speedup,
        "roofline_share": result.roofline["share"] if result.roofline else None,
        "error_limit": result.details.get("error_limit"),
        **{name: getattr(result, name) for name in CONTEXT_FIELDS},
    }
    row: dict[str, Any] = {"family": result.family, "name": result.name}
    for prefix, fields in (("case", result.case), ("options", result.options)):
        for name, value in fields.items():
            row[f"{prefix}.{name}" if name in row or name in measured else name] = value
    return row | measured
