"""The charts of speed-up against sparsity."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from flopline.display.charts import Chart, curves_spec
from flopline.display.tables import marked
from flopline.families.sparse.pruning import Pruned


def pruning_charts(rows: Sequence[Pruned], several_places: bool) -> Iterator[Chart]:
    panels = defaultdict(list)
    for row in rows:
        title = f"{row.operation}: {row.subject}"
        panels[f"{row.place}: {title}" if several_places else title, row.labels].append(row)
    spec = curves_spec("sparsity (%)", "speed-up over dense (x)", "linear", "log", 1.0)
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
    """Fix a layer's colours, so that a kernel has the same one in every chart."""
    if not (colour := layer["encoding"].get("color")):
        return layer
    return {**layer, "encoding": {**layer["encoding"], "color": {**colour, "scale": {"domain": names}}}}
