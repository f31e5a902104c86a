"""The charts, as Vega-Lite. Users' names reach them only as data, never as fields or expressions."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal

import altair as alt

from flopline.display.tables import marked
from flopline.families.gemm.cliffs import Cliff
from flopline.families.gemm.sweeps import Curve
from flopline.families.sparse.pruning import Pruned
from flopline.results.record import Result

Rows = list[dict[str, Any]]
Scale = Literal["linear", "log"]

SMALL, WIDE = {"width": 290, "height": 190}, {"width": 760, "height": 340}
MAX_ROOFLINE_POINTS = 3000
LOG_SPAN = 12  # sizes that span more than this factor get a logarithmic axis
LEGEND = alt.Legend(title=None, orient="bottom", columns=2, labelLimit=210, symbolOpacity=1)
DATA = alt.Data(name="rows")


@dataclass(frozen=True)
class Chart:
    title: str
    labels: Sequence[str]
    spec: dict[str, Any]
    rows: Rows


def _labels(results: Sequence[Result]) -> list[str]:
    return sorted({label for result in results for label in result.labels})


def _spec(chart: Any, size: dict[str, int]) -> dict[str, Any]:
    styled = chart.properties(**size).configure_view(stroke=None).configure_axis(gridColor="#eceef1", labelColor="#555")
    spec: dict[str, Any] = styled.to_dict(validate=False)
    return spec


def _with_interval(result: Result, amount: float) -> dict[str, Any]:
    """A rate in billions a second, between those of the slowest and the fastest round."""
    assert result.seconds
    fastest, slowest = result.interval or (result.seconds, result.seconds)
    rates = {
        name: amount / seconds / 1e9 for name, seconds in (("y", result.seconds), ("low", slowest), ("high", fastest))
    }
    return {**rates, "case": marked(result.title, result.labels)}


@cache
def _curves(x_title: str, y_title: str, x_scale: Scale, y_scale: Scale = "linear", level: float | None = None) -> Any:
    x = alt.X(
        "x:Q",
        title=x_title,
        scale=alt.Scale(type=x_scale, zero=False if x_scale == "linear" else alt.Undefined, nice=False),
        axis=alt.Axis(tickCount=6),
    )
    y = alt.Y("y:Q", title=y_title, scale=alt.Scale(type=y_scale), axis=alt.Axis(tickCount=5))
    base = alt.Chart(DATA).encode(x=x, color=alt.Color("series:N", legend=LEGEND))
    numbers = {"y": y_title, "low": "interval from", "high": "to"}
    tips = [alt.Tooltip("case:N"), alt.Tooltip("series:N", title="kernel"), alt.Tooltip("x:Q", title=x_title)]
    tips += [alt.Tooltip(f"{name}:Q", title=title, format=",.3~r") for name, title in numbers.items()]
    layers = [
        base.mark_rule(opacity=0.35, strokeWidth=2).encode(y=alt.Y("low:Q", title=y_title), y2="high:Q"),
        base.mark_line(strokeWidth=1.5).encode(y=y),
        base.mark_circle(size=34, opacity=1).encode(y=y, tooltip=tips),
        alt.Chart(DATA)
        .transform_filter("datum.cliff")
        .mark_point(shape="triangle-down", size=130, color="#c62828", filled=False)
        .encode(x=x, y=y, tooltip=[*tips, alt.Tooltip("cliff:N")]),
    ]
    if level:
        line = alt.Chart(alt.Data(values=[{"y": level}])).mark_rule(strokeDash=[4, 3], color="#333")
        layers.insert(0, line.encode(y=y))
    return _spec(alt.layer(*layers), SMALL)


def _scale(rows: Rows) -> Scale:
    xs = [row["x"] for row in rows]
    return "log" if min(xs) > 0 and max(xs) > LOG_SPAN * min(xs) and len(set(xs)) < 30 else "linear"


def sweeps(curves: Sequence[Curve], cliffs: Sequence[tuple[Curve, Cliff]]) -> Iterator[Chart]:
    marks = {(curve.sweep, curve.series, cliff.x): f"{cliff.cause}: {cliff.why}" for curve, cliff in cliffs}
    panels = defaultdict(list)
    for curve in curves:
        panels[curve.sweep].append(curve)
    with_cliffs = {curve.sweep for curve, _ in cliffs}
    for name, lines in sorted(panels.items(), key=lambda panel: panel[0] not in with_cliffs):
        rows = [
            {
                "x": x,
                "series": line.series,
                "cliff": marks.get((name, line.series, int(x))),
                **_with_interval(r, r.flops),
            }
            for line in lines
            for x, r in line.points
        ]
        labels = _labels([result for line in lines for _, result in line.points])
        yield Chart(f"gemm: {name}", labels, _curves(lines[0].axis, "GFLOP/s", _scale(rows)), rows)


def other_sweeps(results: Sequence[Result], several_places: bool) -> Iterator[Chart]:
    panels = defaultdict(list)
    for result in results:
        if result.family in ("chain", "mhc") and result.seconds and result.sweep:
            panels[result.family, result.sweep["name"]].append(result)
    for (family, name), members in panels.items():
        unit = "GB/s" if family == "mhc" else "GFLOP/s"
        rows = [
            {
                "x": (r.sweep or {})["x"],
                "series": ", ".join([r.kernel, r.case["dtype"], *[r.place] * several_places]),
                **_with_interval(r, r.bytes if family == "mhc" else r.flops),
            }
            for r in members
        ]
        if len({row["x"] for row in rows}) > 1:
            yield Chart(
                f"{family}: {name}", _labels(members), _curves(name.partition(",")[0], unit, _scale(rows)), rows
            )


def pruning(rows: Sequence[Pruned], several_places: bool) -> Iterator[Chart]:
    panels = defaultdict(list)
    for row in rows:
        panels[": ".join([*[row.place] * several_places, row.operation, row.subject]), row.labels].append(row)
    spec = _curves("sparsity (%)", "speed-up over dense (x)", "linear", "log", 1.0)
    spec = {**spec, "layer": [_with_colours(layer, sorted({row.kernel for row in rows})) for layer in spec["layer"]]}
    for (title, labels), members in panels.items():
        points = [
            {
                "x": round(100 * x, 2),
                "y": y,
                "low": low,
                "high": high,
                "series": row.kernel,
                "case": marked(title, labels),
            }
            for row in members
            for x, (y, low, high) in row.speedups.items()
        ]
        yield Chart(title, labels, spec, points)


def _with_colours(layer: dict[str, Any], names: list[str]) -> dict[str, Any]:
    """So that a kernel has one colour in every chart."""
    if not (colour := layer["encoding"].get("color")):
        return layer
    return {**layer, "encoding": {**layer["encoding"], "color": {**colour, "scale": {"domain": names}}}}


def roofline(place: str, results: Sequence[Result]) -> Iterator[Chart]:
    placed = [r for r in results if r.roofline and r.seconds and r.flops and r.bytes]
    if not placed:
        return
    rows: Rows = [
        {
            "x": r.flops / r.bytes,
            "series": marked(r.family, r.labels),
            "kernel": r.kernel,
            **_with_interval(r, r.flops),
        }
        | {name: (r.roofline or {})[name] for name in ("share", "bound")}
        for r in placed[:: -(-len(placed) // MAX_ROOFLINE_POINTS)]
    ]
    left, right = min(row["x"] for row in rows) / 1.5, max(row["x"] for row in rows) * 1.5
    roofs = [result.roofline or {} for result in placed]
    kinds = ["float32" if r.family == "mhc" else r.details.get("arithmetic", r.case.get("dtype")) for r in placed]
    peaks = {kind: roof["peak_flops_per_second"] / 1e9 for kind, roof in zip(kinds, roofs, strict=True)}
    memory, cache = (
        max(roof[name] for roof in roofs) / 1e9 for name in ("memory_bytes_per_second", "bytes_per_second")
    )
    top, by_height = max(peaks.values()), defaultdict(list)
    for kind, peak in peaks.items():
        by_height[round(peak)].append(str(kind))
    lines = {
        f"{', '.join(names)}: {peak:,} GFLOP/s": [(peak / cache, peak), (right, peak)]
        for peak, names in by_height.items()
    }
    for name, bandwidth in {"memory": memory, **({"cache": cache} if cache > memory else {})}.items():
        start = min(left, top / bandwidth)
        lines[f"{name}: {bandwidth:,.0f} GB/s"] = [(start, start * bandwidth), (top / bandwidth, top)]
    rows += [{"x": x, "y": y, "roof": name} for name, ends in lines.items() for x, y in ends if y > 0]
    shown = "" if len(placed) <= MAX_ROOFLINE_POINTS else f", an even sample of {len(placed):,} results"
    yield Chart(place + shown, _labels(placed), _roofline_spec(), rows)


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
    return _spec(alt.layer(*layers), WIDE)


def fp8(place: str, results: Sequence[Result]) -> Iterator[Chart]:
    timed = [r for r in results if r.family == "fp8" and r.seconds and r.details.get("quantization_error")]
    if not timed:
        return
    rows = [
        {
            "x": 100 * r.details["quantization_error"],
            "series": marked(r.kernel, r.labels),
            **_with_interval(r, r.flops),
        }
        for r in timed
    ]
    spec = _curves("error against the unquantised product (%)", "GFLOP/s", "linear")
    yield Chart(place, _labels(timed), {**spec, "layer": [spec["layer"][0], spec["layer"][2]], "width": 460}, rows)


def machines(rows: Rows) -> Iterator[Chart]:
    """Rows of `what`, `series` (the machine), `y`, `low`, `high` and `cases`."""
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
            "The cases that all of them ran", [], _spec(marks, {"width": 560, "height": 14 * len(rows) + 40}), rows
        )


def history(rows: Rows) -> Iterator[Chart]:
    """Rows of `family`, `series` (the machine), `y`, `commit`, `order` and `subject`."""
    x = alt.X("commit:N", title="commit, oldest first", sort=alt.EncodingSortField("order", op="min"))
    tips = ["commit:N", "subject:N", "date:N", alt.Tooltip("y:Q", title="score")]
    line = alt.Chart(DATA).mark_line(point=True)
    y = alt.Y("y:Q", title="score (drift-corrected GFLOP/s)")
    spec = _spec(line.encode(x=x, y=y, color=alt.Color("series:N", legend=LEGEND), tooltip=tips), SMALL)
    for family in dict.fromkeys(row["family"] for row in rows):
        own = [row for row in rows if row["family"] == family]
        yield Chart(family, sorted({row["label"] for row in own if row["label"]}), spec, own)
