"""Ratios between kernels."""

from collections.abc import Hashable, Sequence

from flopline.results import Result

BASELINES = {"sparse": "dense", "fp8": "unquantized", "mhc": "torch", "chain": "eager", "gemm": "torch"}


def speedups(results: Sequence[Result]) -> list[float | None]:
    """For each result, its family's baseline's time over its own, where the two were timed alike."""

    def setting(result: Result) -> Hashable:
        return result.key[:-1], result.job, result.protocol.get("timer"), result.protocol.get("cache")

    baselines = {setting(r): r.seconds for r in results if r.kernel == BASELINES.get(r.family)}
    return [base / r.seconds if r.seconds and (base := baselines.get(setting(r))) else None for r in results]
