"""The pieces that charts are made of, as Vega-Lite. Users' names reach them only as data, never as expressions."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal

import altair as alt

from flopline.display.tables import marked
from flopline.results.record import Result

Rows = list[dict[str, Any]]
Scale = Literal["linear", "log"]

SMALL, WIDE = {"width": 290, "height": 190}, {"width": 760, "height": 340}
LOG_SPAN = 12  # Sizes that span more than this factor get a logarithmic axis.
LEGEND = alt.Legend(title=None, orient="bottom", columns=2, labelLimit=210, symbolOpacity=1)
DATA = alt.Data(name="rows")


@dataclass(frozen=True)
class Chart:
    title: str
    labels: Sequence[str]
    spec: dict[str, Any]
    rows: Rows


def labels_of(results: Sequence[Result]) -> list[str]:
    return sorted({label for result in results for label in result.labels})


def finished_spec(chart: Any, size: dict[str, int]) -> dict[str, Any]:
    styled = chart.properties(**size).configure_view(stroke=None).configure_axis(gridColor="#eceef1", labelColor="#555")
    spec: dict[str, Any] = styled.to_dict(validate=False)
    return spec


def rate_row(result: Result, amount: float) -> dict[str, Any]:
    """Return a point's rate in billions a second, with those of the slowest and the fastest round."""
    assert result.seconds
    fastest, slowest = result.interval or (result.seconds, result.seconds)
    rates = {
        name: amount / seconds / 1e9 for name, seconds in (("y", result.seconds), ("low", slowest), ("high", fastest))
    }
    return {**rates, "case": marked(result.title, result.labels)}


@cache
def curves_spec(
    x_title: str, y_title: str, x_scale: Scale, y_scale: Scale = "linear", level: float | None = None
) -> Any:
    """Return the specification of curves with error bars, and with a dashed line at `level` if that is given."""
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
    return finished_spec(alt.layer(*layers), SMALL)


def scale_for(rows: Rows) -> Scale:
    xs = [row["x"] for row in rows]
    return "log" if min(xs) > 0 and max(xs) > LOG_SPAN * min(xs) and len(set(xs)) < 30 else "linear"
