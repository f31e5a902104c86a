"""A vendor's stated peaks for dense arithmetic."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Sheet:
    teraflops: dict[str, float]
    terabytes_per_second: float

    def peaks(self, units: float = 1) -> dict[str, float]:
        return {name: rate * 1e12 * units for name, rate in self.teraflops.items()}


def sheet(float32: float, tf32: float, half: float, float8: float | None, bandwidth: float) -> Sheet:
    rates = {"float32": float32, "tf32": tf32, "float16": half, "bfloat16": half, "float8": float8}
    return Sheet({name: rate for name, rate in rates.items() if rate}, bandwidth)
