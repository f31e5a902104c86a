"""What summaries and reports say about dense GEMMs: the best rates, and the cliffs along sweeps."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

from flopline.display.findings import Finding, Findings, Section, Timed, section_of_sweeps
from flopline.display.tables import rate
from flopline.families.gemm import sweeps
from flopline.families.gemm.cliffs import Cliff
from flopline.results.record import Result
from flopline.workloads.totals import total_lines

WORST_CLIFFS = 3  # This many are named among the findings.


class GemmFindings(Findings):
    @cached_property
    def curves(self) -> list[sweeps.Curve]:
        return sweeps.gemm_curves(self.results)

    @cached_property
    def cliffs(self) -> list[tuple[sweeps.Curve, Cliff]]:
        return sweeps.cliffs_of(self.curves)

    def headlines(self) -> dict[str, Any]:
        best = _best_by_type(self.timed)
        numbers: dict[str, Any] = {f"best_{dtype}_gflops": best[dtype].flops_per_second / 1e9 for dtype in sorted(best)}
        return {**numbers, "best_shape": max(self.timed, key=lambda one: one.flops_per_second).result.title}

    def statements(self, place: str) -> Iterator[Finding]:
        timed = self.timed_at(place)
        for line in total_lines([result for result in self.results if result.place == place], self.baseline):
            yield Finding("Workload", line)
        if timed:
            yield _best_rate(timed)
        cliffs = [(curve, cliff) for curve, cliff in self.cliffs if curve.points[0][1].place == place]
        for curve, cliff in cliffs[:WORST_CLIFFS]:
            fall = f"falls by {cliff.drop:.0%}, from {rate(cliff.before)} to {rate(cliff.after)}, {cliff.where}"
            cause = "It is unexplained." if cliff.cause == "unexplained" else f"Cause: {cliff.cause}; {cliff.why}."
            text = f"On the sweep {curve.sweep}, {curve.series} {fall}. {cause}"
            yield Finding("Cliff", text, curve.points[0][1].labels)
        if not cliffs and len(timed) > 2:
            yield Finding("Cliffs", "No drop along a sweep stands out from the noise.")

    def sections(self, several_places: bool) -> Iterator[Section]:
        from flopline.families.gemm.charts import sweep_charts

        charts = list(sweep_charts(self.curves, self.cliffs))
        yield section_of_sweeps(charts, {"Cliffs, worst first": sweeps.cliff_table(self.cliffs)} if self.cliffs else {})

    def terminal_text(self) -> str:
        """Name the best shape that a search found, for each machine, kernel and type."""
        searched = [one for one in self.timed if "searched" in one.result.labels]
        best = {
            (one.result.place, one.result.kernel, one.result.case["dtype"]): one
            for one in sorted(searched, key=lambda one: one.flops_per_second)
        }
        totals = "".join(f"\n{line}\n" for line in total_lines(self.results, self.baseline))
        return totals + "".join(
            f"\nThe highest rate is {rate(one.flops_per_second)}, by {one.result.kernel} on {one.result.name}.\n"
            for one in best.values()
        )

    def plot_variant(self, result: Result) -> str:
        return "/".join(str(result.case.get(key)) for key in ("form", "batch", "layout"))


def _best_by_type(timed: Sequence[Timed]) -> dict[str, Timed]:
    return {str(one.result.case.get("dtype")): one for one in sorted(timed, key=lambda one: one.flops_per_second)}


def _best_rate(timed: Sequence[Timed]) -> Finding:
    # Some hardware multiplies zeros faster than real values, so they count only if nothing else was measured.
    realistic = [one for one in timed if one.result.case.get("fill", "normal") == "normal"] or timed
    best, *others = sorted(_best_by_type(realistic).values(), key=lambda one: -one.flops_per_second)
    text = f"{rate(best.flops_per_second)}, by {best.result.kernel} on gemm {best.result.title}"
    if roofline := best.result.roofline:
        peak = roofline["peak_flops_per_second"]
        text += f", which is {best.flops_per_second / peak:.0%} of the {roofline['source']} ceiling of {rate(peak)}"
    if others:
        text += ". Other types: "
        text += ", ".join(f"{one.result.case.get('dtype')} {rate(one.flops_per_second)}" for one in others)
    return Finding("Best rate", text + ".", best.result.labels)
