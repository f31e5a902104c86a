"""Results as a table, with the rates and ratios that follow from them."""

from collections.abc import Sequence

import pandas as pd

from flopline.results.record import Result
from flopline.results.speedups import speedups


def timed_frame(results: Sequence[Result]) -> pd.DataFrame:
    """One row for each `ok` result."""
    return pd.DataFrame(
        {
            "family": result.family,
            "name": result.title,
            "kernel": result.kernel,
            "threads": f"threads={result.threads}",
            "dtype": result.case["dtype"],
            "op": result.case.get("op"),
            "backward": bool(result.case.get("backward")),
            "sparsity": result.case.get("sparsity"),
            "sweep": (result.sweep or {}).get("name", "cases"),
            "x": (result.sweep or {}).get("x", result.flops),
            "labels": " ".join(result.labels),
            "microseconds": result.seconds * 1e6,
            "gflops": result.flops / result.seconds / 1e9,
            "gb_per_s": result.bytes / result.seconds / 1e9,
            "speedup": speedup,
            "cache_resident": bool(result.details.get("cache_resident")),
            "compile_seconds": result.details.get("compile_seconds"),
            "quantization": result.details.get("quantization"),
            "quantization_error": result.details.get("quantization_error"),
            "variant": "/".join(
                str(result.case.get(key)) for key in ("form", "batch", "layout") if result.family == "gemm"
            ),
        }
        for result, speedup in zip(results, speedups(results), strict=True)
        if result.seconds
    )
