"""chain's settings and counts."""

import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise, product
from pathlib import Path
from typing import Annotated, Self

from pydantic import Field

from flopline.dtypes import DTYPES
from flopline.errors import BadInput
from flopline.operations.base import Case, FamilySettings, Point, written_as
from flopline.schema import Many, Model, Size, Text, dtype_among

# Beyond this the error that a correct bfloat16 chain may make is too large for a check to mean much.
MAX_LAYERS = 10_000
CASTS = {"bf16": "bfloat16", "fp16": "float16", "tf32": "tf32"}  # by the compiler's names


@dataclass(frozen=True, kw_only=True)
class ChainCase(Case):
    batch: int
    n: int
    layers: int
    bias: bool
    cast: str | None = None  # the narrower type in which Neuron's compiler is told to multiply

    @property
    def name(self) -> str:
        dtype = f"{self.dtype}-as-{self.cast}" if self.cast else self.dtype
        return f"{dtype}/{self.batch}x{self.n}x{self.layers}/{'bias' if self.bias else 'no-bias'}"

    @property
    def arithmetic(self) -> str:
        return self.cast or self.dtype

    @property
    def flops(self) -> int:
        return 2 * self.batch * self.n**3 * self.layers

    @property
    def bytes(self) -> int:
        return DTYPES[self.dtype].bytes * ((2 * self.batch + 1) * self.n**2 + self.bias * self.n)

    @property
    def memory_bytes(self) -> int:
        # The weight is orthogonalised in float64, and the reference holds it so.
        return super().memory_bytes + 32 * self.n**2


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
    cast: Annotated[str, dtype_among(*CASTS.values())] | None = None
    compiler_flags: Many[Text] | None = None

    def on(self, kind: str) -> Self:
        """Casting and compiler flags are Neuron's. Flags that cast decide the limits and the peak, as `cast` does."""
        if kind != "neuron":
            return super().on(kind).model_copy(update={"cast": None, "compiler_flags": None})
        try:
            flags = [word for text in self.compiler_flags or () for word in shlex.split(text)]
        except ValueError as error:
            raise BadInput(f"chain.compiler_flags: {error}") from None
        words = [part for flag in flags for part in flag.split("=", 1)]
        given = dict(pairwise(words))
        for flag in given.keys() & {"--target", "--logical-nc-config", "-lnc", "--lnc"}:
            raise BadInput(
                f"chain.compiler_flags: set {flag} through neuron.target and neuron.lnc, which the runtime needs too"
            )
        if (named := given.get("--auto-cast-type", "bf16")) not in CASTS:
            raise BadInput(f"chain.compiler_flags: a chain in {named} cannot be checked; choices: {', '.join(CASTS)}")
        casts = given.get("--auto-cast", "matmult" if self.cast else "none") != "none"
        cast = (CASTS[named] if "--auto-cast-type" in given else self.cast or "bfloat16") if casts else None
        options = {**self.options, **({"compiler_flags": flags} if flags else {})}
        return super().on(kind).model_copy(update={"cast": cast, "compiler_flags": None, "options": options})

    def expand(self, data: Path) -> Iterator[ChainCase]:
        for dtype, shape in product(self.dtype, self.cases):
            for bias in self.bias or [shape.bias]:
                point = Point(f"n, at {shape.layers} layers", shape.n)
                sizes = {"batch": shape.batch, "n": shape.n, "layers": shape.layers}
                cast = self.cast if dtype == "float32" else None
                yield ChainCase(dtype=dtype, bias=bias, cast=cast, sweep=point, **sizes)
