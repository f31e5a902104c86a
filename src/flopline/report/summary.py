"""The few numbers that `dvc metrics diff` shows."""

from collections.abc import Callable, Sequence
from statistics import geometric_mean
from typing import Any

import pandas as pd

from flopline.report.frame import timed_frame
from flopline.results import drift
from flopline.results.record import Result
from flopline.results.speedups import BASELINES

Numbers = dict[str, Any]


def summarise(results: Sequence[Result]) -> dict[str, Numbers]:
    """By family. No key has a dot and no value is a list, null or NaN, as DVC mishandles all of those."""
    frame = timed_frame(results)
    summary = {}
    for family, headline in HEADLINES.items():
        if len(frame) and len(rows := frame[frame.family == family]):
            numbers = {"score": drift.score([r for r in results if r.family == family]), **headline(rows)}
            summary[family] = {key: _readable(value) for key, value in numbers.items() if pd.notna(value)}
    failed = sum(result.failed for result in results)
    ok = sum(result.status == "ok" and not result.failed for result in results)
    summary["results"] = {"ok": ok, "failed": failed, "not_run": len(results) - ok - failed}
    return summary


def _readable(value: Any) -> Any:
    return value if isinstance(value, str) else float(f"{value:.3g}")


def _typical(values: "pd.Series[float]") -> float | None:
    positive = values.dropna()[lambda x: x > 0]
    return geometric_mean(positive) if len(positive) else None


def _gemm(rows: pd.DataFrame) -> Numbers:
    best = {f"best_{dtype}_gflops": value for dtype, value in rows.groupby("dtype").gflops.max().items()}
    return {**best, "best_shape": rows.name.iloc[int(rows.gflops.argmax())]}


def _sparse(rows: pd.DataFrame) -> Numbers:
    rivals = rows[(rows.kernel != BASELINES["sparse"]) & ~rows.backward]
    best = rivals.groupby(["op", "name"]).agg({"speedup": "max", "sparsity": "first"}).reset_index()
    numbers: Numbers = {"matrices": "generated" if rows.labels.str.contains("generated").any() else "real"}
    for op, levels in {"spmm": (50, 90, 98), "spmv": (90,), "spgemm": (90, 98)}.items():
        for level in levels:
            near = best[(best.op == op) & ((100 * best.sparsity - level).abs() <= 1)]
            numbers[f"{op}_s{level}_vs_dense"] = _typical(near.speedup)
    return numbers


def _chain(rows: pd.DataFrame) -> Numbers:
    return {
        "best_gflops": rows.gflops.max(),
        "compile_seconds": rows.compile_seconds.astype(float).sum(min_count=1),
    }


def _fp8(rows: pd.DataFrame) -> Numbers:
    quantized, plain = rows[rows.quantization != "none"], rows[rows.quantization == "none"]
    real = quantized[~quantized.labels.str.contains("emulated|simulated")]
    prefix = "" if len(real) else "emulated_"
    quantized = real if len(real) else quantized
    return {
        f"{prefix}gflops": quantized.gflops.max(),
        "error_percent": 100 * quantized.quantization_error.max(),
        "unquantized_gflops": plain.gflops.max(),
        "unquantized_error_percent": 100 * plain.quantization_error.max(),
    }


def _mhc(rows: pd.DataFrame) -> Numbers:
    # A case that fits in the cache says nothing about the bandwidth of memory.
    return {
        "shortest_call_us": rows.microseconds.min(),
        "memory_gb_per_s": rows[~rows.cache_resident].gb_per_s.max(),
    }


HEADLINES: dict[str, Callable[[pd.DataFrame], Numbers]] = {
    "gemm": _gemm,
    "sparse": _sparse,
    "chain": _chain,
    "fp8": _fp8,
    "mhc": _mhc,
}
