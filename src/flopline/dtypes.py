"""The number types that cases can name."""

from dataclasses import dataclass


@dataclass(frozen=True)
class DType:
    storage: str  # This is torch's name for the type that holds the values.
    bytes: int
    roundoff: float  # This is the largest relative error of rounding to nearest.
    accumulator: str  # Libraries sum products of this type in the accumulator type.


DTYPES = {
    "float64": DType("float64", 8, 2.0**-53, "float64"),
    "float32": DType("float32", 4, 2.0**-24, "float32"),
    "tf32": DType("float32", 4, 2.0**-11, "float32"),
    "float16": DType("float16", 2, 2.0**-11, "float32"),
    "bfloat16": DType("bfloat16", 2, 2.0**-8, "float32"),
}

ALIASES = {
    "fp64": "float64",
    "double": "float64",
    "fp32": "float32",
    "float": "float32",
    "fp16": "float16",
    "half": "float16",
    "bf16": "bfloat16",
}


def canonical(name: str) -> str:
    plain = name.strip().lower().removeprefix("torch.")
    return ALIASES.get(plain, plain)
