"""What summaries and reports say about pruned matrices: from which sparsity they beat dense ones."""

import math
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from flopline.display.findings import Finding, Findings, Section, typical
from flopline.display.tables import figure
from flopline.families.sparse import pruning
from flopline.results.record import Result

# For each operation, the sparsities in percent that get a line in `dvc metrics`.
HEADLINE_SPARSITIES = {"spmm": (50, 90, 98), "spmv": (90,), "spgemm": (90, 98)}


class SparseFindings(Findings):
    @cached_property
    def networks(self) -> list[pruning.Pruned]:
        return pruning.by_network(self.results)

    def headlines(self) -> dict[str, Any]:
        """Give the best sparse kernel's speed-up over dense, as a geometric mean over the forward cases."""
        best: dict[str, tuple[Result, float]] = {}
        for result, _, speedup in sorted(self.timed, key=lambda one: one.speedup or 0):
            if speedup and result.kernel != self.baseline and not result.case.get("backward"):
                best[result.title] = result, speedup
        is_generated = any("generated" in one.result.labels for one in self.timed)
        numbers: dict[str, Any] = {"matrices": "generated" if is_generated else "real"}
        for op, percents in HEADLINE_SPARSITIES.items():
            for percent in percents:
                numbers[f"{op}_s{percent}_vs_dense"] = typical(
                    speedup
                    for result, speedup in best.values()
                    if result.case["op"] == op and abs(100 * result.case["sparsity"] - percent) <= 1
                )
        return numbers

    def statements(self, place: str) -> Iterator[Finding]:
        groups = defaultdict(list)
        for row in self.networks:
            if row.place == place and "backward" not in row.operation:
                groups[row.operation, row.subject, row.labels].append(row)
        for (operation, network, labels), rows in groups.items():
            rows.sort(key=lambda row: math.inf if row.break_even is None else row.break_even)
            answers = "; ".join(f"{r.kernel} {'never' if r.break_even is None else 'from ' + r.answer}" for r in rows)
            best = rows[0]
            sparsest = max(best.speedups)
            layers = "1 layer" if best.layers == 1 else f"{best.layers} layers"
            text = f"For {operation}, over {layers} of {network}, sparse beats dense: {answers}. "
            text += (
                f"At {100 * sparsest:.3g}%, {best.kernel} is {figure(best.speedups[sparsest].ratio)}x as fast as dense."
            )
            yield Finding("Break-even", text, labels)

    def sections(self, several_places: bool) -> Iterator[Section]:
        from flopline.families.sparse.charts import pruning_charts

        if not (shapes := pruning.by_shape(self.results)):
            return
        whole_networks = [row for row in self.networks if row.layers > 1]
        yield Section(
            "pruning",
            "When pruning pays",
            "Above the dashed line, the sparse kernel beats the dense one on the same matrix. A break-even is the "
            "lowest measured sparsity from which it stays ahead. Bars span the rounds, in each of which the two "
            "took turns.",
            [*pruning_charts(whole_networks, several_places), *pruning_charts(shapes, several_places)],
            {
                "Speed-up over dense, with the layers' times added up": pruning.network_table(self.networks),
                "The sparsity from which each kernel beats dense": pruning.shape_table(shapes),
            },
        )

    def terminal_text(self) -> str:
        return pruning.text(self.results)
