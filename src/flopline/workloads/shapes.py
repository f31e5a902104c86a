"""A GEMM's shape as a user gives it, and the settings that name a model's GEMMs."""

from typing import Annotated, Literal

from flopline.dtypes import DTYPES
from flopline.schema import Schema, Size, Text, dtype_among

Form = Literal["mm", "linear", "concat", "bmm"]
Layout = Literal["nn", "nt", "tn", "tt"]  # One letter for each operand: n is row-major, and t is a transposed view.
Fill = Literal["normal", "zeros"]
DType = Annotated[str, dtype_among(*DTYPES)]


class Shape(Schema):
    m: Size
    k: Size
    n: Size
    batch: Size | None = None
    form: Form | None = None
    layout: Layout | None = None
    dtype: DType | None = None
    fill: Fill | None = None
    name: Text | None = None


class ModelSettings(Schema):
    config: Text
    batch: Size = 1
    seq: Size | None = None
    phase: Literal["prefill", "decode", "train"] = "prefill"
    tp: Size = 1
