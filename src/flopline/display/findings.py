"""What summaries and reports say about one operation's results. A family refines this in its `findings.py`."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from statistics import geometric_mean
from typing import TYPE_CHECKING, Any, NamedTuple

from flopline.display.tables import figure, rate
from flopline.results.record import Result
from flopline.results.speedups import speedups

if TYPE_CHECKING:
    from flopline.display.charts import Chart

Table = tuple[Sequence[str], Sequence[Sequence[str]]]  # The columns' titles, and the rows.


class Timed(NamedTuple):
    """A result that has a time."""

    result: Result
    seconds: float
    speedup: float | None  # Over the baseline kernel, if that was timed alike on the same case.

    @property
    def flops_per_second(self) -> float:
        return self.result.flops / self.seconds

    @property
    def bytes_per_second(self) -> float:
        return self.result.bytes / self.seconds


@dataclass(frozen=True)
class Finding:
    """One of the plain statements that open the report."""

    topic: str
    text: str
    labels: Sequence[str] = ()


@dataclass
class Section:
    """A section of the report. Sections with the same name are joined, whichever families they come from."""

    name: str
    title: str
    about: str
    charts: "list[Chart]"
    tables: dict[str, Table] = field(default_factory=dict)


class Findings:
    """The findings of any operation, which are also those of a user's own.

    Charts import Altair, which takes a while, so `sections` and its overrides import them only when they run.
    """

    def __init__(self, results: Sequence[Result], baseline: str) -> None:
        self.results, self.baseline = results, baseline
        self.family = results[0].family

    @cached_property
    def speedups(self) -> list[float | None]:
        return speedups(self.results, self.baseline)

    @cached_property
    def timed(self) -> list[Timed]:
        pairs = zip(self.results, self.speedups, strict=True)
        return [Timed(result, result.seconds, speedup) for result, speedup in pairs if result.seconds]

    def timed_at(self, place: str) -> list[Timed]:
        return [one for one in self.timed if one.result.place == place]

    def headlines(self) -> dict[str, Any]:
        """Return the numbers for `dvc metrics`. Those that are None are left out."""
        numbers: dict[str, Any] = {}
        for kernel, own in by_kernel(self.timed).items():
            numbers[f"{kernel}_us"] = typical(one.seconds * 1e6 for one in own)
            if kernel != self.baseline:
                numbers[f"{kernel}_vs_{self.baseline}"] = typical(one.speedup for one in own)
        return numbers

    def statements(self, place: str) -> Iterator[Finding]:
        """Say what stands out among the results of one machine."""
        for kernel, own in by_kernel(self.timed_at(place)).items():
            best = max(own, key=lambda one: (one.flops_per_second, one.bytes_per_second))
            # An operation without matrix products has no FLOPs by torch's count, so its bandwidth is shown.
            reached = (
                rate(best.flops_per_second) if best.result.flops else f"{figure(best.bytes_per_second / 1e9)} GB/s"
            )
            text = f"{kernel} reaches {reached}, on {best.result.title}."
            if kernel != self.baseline and (speedup := typical(one.speedup for one in own)):
                text += f" It is typically {figure(speedup)}x as fast as {self.baseline}."
            if tolerance := best.result.details.get("tolerance"):
                text += f" Its error limit is the operation's own tolerance of {tolerance:g}."
            yield Finding(self.family, text, best.result.labels)

    def sections(self, several_places: bool) -> Iterator[Section]:
        yield self.sweeps_section(several_places, by_bandwidth=not any(result.flops for result in self.results))

    def terminal_columns(self) -> dict[str, list[str]]:
        """Return further columns for the table of results, each with a cell for every result."""
        tolerances = [result.details.get("tolerance") for result in self.results]
        return {">tolerance": [f"{tolerance:g}" if tolerance else "" for tolerance in tolerances]}

    def terminal_text(self) -> str:
        """Return the text that follows the table of results."""
        return ""

    def plot_variant(self, result: Result) -> str:
        """Name whatever tells a result's curve in `dvc plots` from others of its kernel, type and thread count."""
        return ""

    def sweeps_section(self, several_places: bool, *, by_bandwidth: bool = False) -> Section:
        from flopline.display import charts

        panels = defaultdict(list)
        for result, _, _ in self.timed:
            if result.sweep:
                series = [result.kernel, result.case["dtype"], *([result.place] if several_places else [])]
                row = charts.rate_row(result, result.bytes if by_bandwidth else result.flops)
                panels[result.sweep["name"]].append({"x": result.sweep["x"], "series": ", ".join(series), **row})
        labels, drawn = charts.labels_of(self.results), []
        for name, rows in panels.items():
            if len({row["x"] for row in rows}) > 1:
                unit = "GB/s" if by_bandwidth else "GFLOP/s"
                spec = charts.curves_spec(name.partition(",")[0], unit, charts.scale_for(rows))
                drawn.append(charts.Chart(f"{self.family}: {name}", labels, spec, rows))
        return section_of_sweeps(drawn)


def section_of_sweeps(charts: "list[Chart]", tables: dict[str, Table] | None = None) -> Section:
    about = "Bars span the slowest and the fastest round. A red triangle marks a drop that exceeds the noise."
    return Section("sweeps", "Throughput along each sweep", about, charts, tables or {})


def by_kernel(timed: Iterable[Timed]) -> dict[str, list[Timed]]:
    groups = defaultdict(list)
    for one in timed:
        groups[one.result.kernel].append(one)
    return dict(groups)


def typical(values: Iterable[float | None]) -> float | None:
    """Return the geometric mean of the values that are above zero, if there are any."""
    positive = [value for value in values if value and value > 0]
    return geometric_mean(positive) if positive else None
