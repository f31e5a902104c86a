"""chain's settings and counts."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Annotated

from pydantic import Field

from flopline.dtypes import DTYPES
from flopline.families.base import Case, FamilySettings, Point, written_as
from flopline.schema import Many, Model, Size, Text, dtype_among

# Beyond this the error that a correct bfloat16 chain may make is too large for a check to mean much.
MAX_LAYERS = 10_000


@dataclass(frozen=True, kw_only=True)
class ChainCase(Case):
    batch: int
    n: int
    layers: int
    bias: bool

    @property
    def name(self) -> str:
        return f"{self.dtype}/{self.batch}x{self.n}x{self.layers}/{'bias' if self.bias else 'no-bias'}"

    @property
    def flops(self) -> int:
        return 2 * self.batch * self.n**3 * self.layers

    @property
    def bytes(self) -> int:
        return DTYPES[self.dtype].bytes * ((2 * self.batch + 1) * self.n**2 + self.bias * self.n)

    @property
    def memory_bytes(self) -> int:
        # The weight is orthogonalised in float32, and the reference holds it in float64.
        return super().memory_bytes + 16 * self.n**2


class Shape(Model):
    batch: Size = 1
    n: Size
    layers: Annotated[Size, Field(le=MAX_LAYERS)]
    bias: bool = True


class Settings(FamilySettings):
    kernels: Many[Text] = ("eager", "traced")
    dtype: Many[Annotated[str, dtype_among("float32", "tf32", "float16", "bfloat16")]] = ("float32",)
    bias: Many[bool] | None = None
    cases: Many[Annotated[Shape, written_as("batch", "n", "layers")]]

    def expand(self, data: Path) -> Iterator[ChainCase]:
        for dtype, shape in product(self.dtype, self.cases):
            for bias in self.bias or [shape.bias]:
                point = Point(f"n, at {shape.layers} layers", shape.n)
                yield ChainCase(dtype=dtype, batch=shape.batch, n=shape.n, layers=shape.layers, bias=bias, sweep=point)
