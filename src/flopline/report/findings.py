"""The few plain sentences that open the report."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import geometric_mean

from flopline.display.tables import figure, rate
from flopline.families.gemm.cliffs import Cliff
from flopline.families.gemm.sweeps import Curve
from flopline.families.sparse.pruning import Pruned
from flopline.results.record import Result
from flopline.results.speedups import BASELINES, speedups

WORST_CLIFFS = 3


@dataclass(frozen=True)
class Finding:
    topic: str
    text: str
    labels: Sequence[str] = ()


def findings(
    results: Sequence[Result], cliffs: Sequence[tuple[Curve, Cliff]], networks: Sequence[Pruned]
) -> list[Finding]:
    """Of one machine."""
    timed = [(r, gain) for r, gain in zip(results, speedups(results), strict=True) if r.seconds]
    of = {family: [pair for pair in timed if pair[0].family == family] for family in BASELINES}
    dense = [result for result, _ in of["gemm"] + of["chain"]]
    return [
        *_best(dense),
        *_cliffs([result for result, _ in of["gemm"]], cliffs),
        *_pruning(networks),
        *_fp8(of["fp8"]),
        *_mhc(of["mhc"]),
    ]


def _rate(result: Result) -> float:
    return result.flops / (result.seconds or 1)


def _best(results: Sequence[Result]) -> Iterator[Finding]:
    # All-zero operands run faster on some hardware than any real ones.
    honest = [result for result in results if result.case.get("fill", "normal") == "normal"] or results
    by_type = {result.case.get("dtype"): result for result in sorted(honest, key=_rate)}
    if not by_type:
        return
    best, *others = sorted(by_type.values(), key=_rate, reverse=True)
    share = ""
    if best.roofline:
        peak = best.roofline["peak_flops_per_second"]
        share = f", which is {_rate(best) / peak:.0%} of the {best.roofline['source']} ceiling of {rate(peak)}"
    rest = ", ".join(f"{result.case.get('dtype')} {rate(_rate(result))}" for result in others)
    text = (
        f"{rate(_rate(best))}, by {best.kernel} on {best.family} {best.title}{share}."
        + f" Other types: {rest}." * bool(rest)
    )
    yield Finding("Best rate", text, best.labels)


def _cliffs(results: Sequence[Result], cliffs: Sequence[tuple[Curve, Cliff]]) -> Iterator[Finding]:
    for curve, cliff in cliffs[:WORST_CLIFFS]:
        fall = f"falls by {cliff.drop:.0%}, from {rate(cliff.before)} to {rate(cliff.after)}, {cliff.where}"
        cause = "It is unexplained." if cliff.cause == "unexplained" else f"Cause: {cliff.cause}; {cliff.why}."
        yield Finding("Cliff", f"On the sweep {curve.sweep}, {curve.series} {fall}. {cause}", curve.points[0][1].labels)
    if not cliffs and len(results) > 2:
        yield Finding("Cliffs", "No drop along a sweep stands out from the noise.")


def _pruning(networks: Sequence[Pruned]) -> Iterator[Finding]:
    groups = defaultdict(list)
    for row in networks:
        if "backward" not in row.operation:
            groups[row.operation, row.subject, row.labels].append(row)
    for (operation, network, labels), rows in groups.items():
        rows.sort(key=lambda row: 2 if row.break_even is None else row.break_even)
        answers = "; ".join(f"{r.kernel} {'never' if r.break_even is None else 'from ' + r.answer}" for r in rows)
        top, layers = max(rows[0].speedups), f"{rows[0].layers} layer{'s' * (rows[0].layers > 1)}"
        gain = f"At {100 * top:.3g}%, {rows[0].kernel} is {figure(rows[0].speedups[top].ratio)}x as fast as dense."
        text = f"For {operation}, over {layers} of {network}, sparse beats dense: {answers}. {gain}"
        yield Finding("Break-even", text, labels)


def _fp8(timed: Sequence[tuple[Result, float | None]]) -> Iterator[Finding]:
    by_kernel = defaultdict(list)
    for result, gain in timed:
        if "quantization_error" in result.details:
            by_kernel[result.kernel].append((result, gain))
    plain = [result.details["quantization_error"] for result, _ in by_kernel.pop(BASELINES["fp8"], [])]
    for kernel, pairs in by_kernel.items():
        best, gains = max((result for result, _ in pairs), key=_rate), [gain for _, gain in pairs if gain]
        error = f"errs by {max(result.details['quantization_error'] for result, _ in pairs):.2%}"
        error += f", against {max(plain):.2%} without quantising" if plain else ""
        speed = f"reaches {rate(_rate(best))}"
        speed += f", {figure(geometric_mean(gains))}x the unquantised kernel's speed" if gains else ""
        if best.imitated:
            speed += f"; but it is {best.labels[-1]}, so only the error says anything about FP8 hardware"
        yield Finding("FP8", f"{kernel} {error}. It {speed}.", best.labels)


def _mhc(timed: Sequence[tuple[Result, float | None]]) -> Iterator[Finding]:
    if not timed:
        return
    largest = max(result.bytes for result, _ in timed)
    best, gain = min((pair for pair in timed if pair[0].bytes == largest), key=lambda pair: pair[0].seconds or 0)
    text = f"On {best.title}, {best.kernel} moves {figure(best.bytes / (best.seconds or 1) / 1e9)} GB/s"
    if best.roofline and best.roofline["bound"] in ("memory", "cache"):
        text += f", {best.roofline['share']:.0%} of the {best.roofline['bound']}'s bandwidth"
    text += f", and is {figure(gain)}x as fast as plain torch" if gain and best.kernel != BASELINES["mhc"] else ""
    yield Finding("mHC", text + ".", best.labels)
