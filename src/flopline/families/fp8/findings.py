"""What summaries and reports say about FP8: its speed, beside what quantising loses."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from flopline.display.findings import Finding, Findings, Section, Timed, by_kernel, typical
from flopline.display.tables import figure, marked, rate
from flopline.results.record import Result


class Fp8Findings(Findings):
    def headlines(self) -> dict[str, Any]:
        plain = [one for one in self.timed if one.result.detail("quantization") == "none"]
        quantized = [one for one in self.timed if one.result.detail("quantization") != "none"]
        on_hardware = [one for one in quantized if not one.result.is_emulated_or_simulated]
        return {
            "gflops" if on_hardware else "emulated_gflops": _best_gflops(on_hardware or quantized),
            "error_percent": _worst_error_percent(on_hardware or quantized),
            "unquantized_gflops": _best_gflops(plain),
            "unquantized_error_percent": _worst_error_percent(plain),
        }

    def statements(self, place: str) -> Iterator[Finding]:
        kernels = by_kernel(one for one in self.timed_at(place) if _loss(one.result) is not None)
        plain_error = _worst_error_percent(kernels.pop(self.baseline, []))
        for kernel, own in kernels.items():
            best = max(own, key=lambda one: one.flops_per_second)
            error = f"errs by {_worst_error_percent(own):.2f}%"
            if plain_error is not None:
                error += f", against {plain_error:.2f}% without quantising"
            speed = f"reaches {rate(best.flops_per_second)}"
            if speedup := typical(one.speedup for one in own):
                speed += f", {figure(speedup)}x the unquantised kernel's speed"
            if best.result.is_emulated_or_simulated:
                speed += f"; but it is {best.result.labels[-1]}, so only the error says anything about FP8 hardware"
            yield Finding("FP8", f"{kernel} {error}. It {speed}.", best.result.labels)

    def sections(self, several_places: bool) -> Iterator[Section]:
        from flopline.display import charts

        curves = charts.curves_spec("error against the unquantised product (%)", "GFLOP/s", "linear")
        error_bars, _, points, *_ = curves["layer"]
        spec = {**curves, "layer": [error_bars, points], "width": 460}
        by_place = defaultdict(list)
        for result, _, _ in self.timed:
            if loss := _loss(result):
                row = {"x": 100 * loss, "series": marked(result.kernel, result.labels)}
                by_place[result.place].append(row | charts.rate_row(result, result.flops))
        drawn = [
            charts.Chart(place, charts.labels_of([one.result for one in self.timed_at(place)]), spec, rows)
            for place, rows in by_place.items()
        ]
        about = "The error is the relative Frobenius distance from the exact product of the unquantised operands."
        yield Section("fp8", "FP8: speed beside error", about, drawn)

    def terminal_columns(self) -> dict[str, list[str]]:
        return {">lost to FP8": [f"{loss:.2%}" if (loss := _loss(result)) else "" for result in self.results]}


def _loss(result: Result) -> float | None:
    """Return the result's relative distance from the product of the unquantised operands."""
    loss: float | None = result.detail("quantization_error")
    return loss


def _best_gflops(timed: Sequence[Timed]) -> float | None:
    return max((one.flops_per_second / 1e9 for one in timed), default=None)


def _worst_error_percent(timed: Sequence[Timed]) -> float | None:
    return max((100 * loss for one in timed if (loss := _loss(one.result)) is not None), default=None)
