"""The charts that span families: the roofline, machines side by side, and history."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

import altair as alt

from flopline.display.charts import DATA, LEGEND, SMALL, WIDE, Chart, Rows, finished_spec, labels_of, rate_row
from flopline.display.tables import marked
from flopline.report.by_family import family_of
from flopline.results.record import Result

MAX_ROOFLINE_POINTS = 3000


def roofline(place: str, results: Sequence[Result]) -> Iterator[Chart]:
    placed = [r for r in results if r.roofline and r.seconds and r.flops and r.bytes]
    if not placed:
        return
    rows: Rows = [
        {
            "x": r.flops / r.bytes,
            "series": marked(r.family, r.labels),
            "kernel": r.kernel,
            "share": r.roofline["share"],
            "bound": r.roofline["bound"],
            **rate_row(r, r.flops),
        }
        for r in placed[:: -(-len(placed) // MAX_ROOFLINE_POINTS)]
        if r.roofline
    ]
    left, right = min(row["x"] for row in rows) / 1.5, max(row["x"] for row in rows) * 1.5
    roofs = [result.roofline for result in placed if result.roofline]
    kinds = [family_of(result).arithmetic_of(result) for result in placed]
    peaks = {kind: roof["peak_flops_per_second"] / 1e9 for kind, roof in zip(kinds, roofs, strict=True)}
    memory = max(roof["memory_bytes_per_second"] for roof in roofs) / 1e9
    cache = max(roof["bytes_per_second"] for roof in roofs) / 1e9
    top, by_height = max(peaks.values()), defaultdict(list)
    for kind, peak in peaks.items():
        by_height[round(peak)].append(str(kind))
    lines: dict[str, list[tuple[float, float]]] = {
        f"{', '.join(names)}: {peak:,} GFLOP/s": [(peak / cache, peak), (right, peak)]
        for peak, names in by_height.items()
    }
    for name, bandwidth in {"memory": memory, **({"cache": cache} if cache > memory else {})}.items():
        start = min(left, top / bandwidth)
        lines[f"{name}: {bandwidth:,.0f} GB/s"] = [(start, start * bandwidth), (top / bandwidth, top)]
    rows += [{"x": x, "y": y, "roof": name} for name, ends in lines.items() for x, y in ends if y > 0]
    shown = "" if len(placed) <= MAX_ROOFLINE_POINTS else f", an even sample of {len(placed):,} results"
    yield Chart(place + shown, labels_of(placed), _roofline_spec(), rows)


@cache
def _roofline_spec() -> Any:
    x = alt.X("x:Q", title="useful FLOPs per byte", scale=alt.Scale(type="log", nice=False), axis=alt.Axis(tickCount=6))
    y = alt.Y(
        "y:Q", title="useful GFLOP/s", scale=alt.Scale(type="log", nice=False, padding=12), axis=alt.Axis(tickCount=6)
    )
    base = alt.Chart(DATA).encode(x=x)
    points = base.transform_filter("!datum.roof").encode(
        color=alt.Color("series:N", title="family", legend=alt.Legend(symbolOpacity=1))
    )
    tips = [alt.Tooltip("case:N"), alt.Tooltip("kernel:N"), alt.Tooltip("y:Q", title="GFLOP/s", format=",.3~r")]
    tips += [alt.Tooltip("share:Q", title="of the roofline", format=".0%"), alt.Tooltip("bound:N", title="bound by")]
    dashes = alt.StrokeDash("roof:N", title="ceilings", legend=alt.Legend(labelLimit=280))
    roofs = base.transform_filter("datum.roof").mark_line(color="#222", strokeWidth=1.3)
    layers = [
        points.mark_rule(opacity=0.25).encode(y="low:Q", y2="high:Q"),
        points.mark_circle(size=36, opacity=0.7).encode(y=y, tooltip=tips),
        roofs.encode(y=y, strokeDash=dashes, tooltip="roof:N"),
    ]
    return finished_spec(alt.layer(*layers), WIDE)


def machines(rows: Rows) -> Iterator[Chart]:
    """Draw rows that have `what`, `series` (the machine), `y`, `low`, `high` and `cases`."""
    if rows:
        base = alt.Chart(DATA).encode(
            y=alt.Y("what:N", title=None, axis=alt.Axis(labelLimit=260)),
            yOffset="series:N",
            color=alt.Color("series:N", legend=alt.Legend(title=None, orient="bottom", columns=1, labelLimit=600)),
        )
        x = alt.X("y:Q", title="GFLOP/s, geometric mean over the cases in common", scale=alt.Scale(type="log"))
        tips = [
            alt.Tooltip("series:N", title="machine"),
            alt.Tooltip("y:Q", title="GFLOP/s", format=",.3~r"),
            "cases:Q",
        ]
        marks = base.mark_rule().encode(x="low:Q", x2="high:Q") + base.mark_circle(size=70, opacity=1).encode(
            x=x, tooltip=tips
        )
        yield Chart(
            "The cases that all of them ran",
            [],
            finished_spec(marks, {"width": 560, "height": 14 * len(rows) + 40}),
            rows,
        )


def history(rows: Rows) -> Iterator[Chart]:
    """Draw rows that have `family`, `series` (the machine), `y`, `commit`, `order` and `subject`."""
    x = alt.X("commit:N", title="commit, oldest first", sort=alt.EncodingSortField("order", op="min"))
    tips = ["commit:N", "subject:N", "date:N", alt.Tooltip("y:Q", title="score")]
    line = alt.Chart(DATA).mark_line(point=True)
    y = alt.Y("y:Q", title="score (drift-corrected GFLOP/s)")
    spec = finished_spec(line.encode(x=x, y=y, color=alt.Color("series:N", legend=LEGEND), tooltip=tips), SMALL)
    for family in dict.fromkeys(row["family"] for row in rows):
        own = [row for row in rows if row["family"] == family]
        yield Chart(family, sorted({row["label"] for row in own if row["label"]}), spec, own)
