"""`gemm.file`: the user's own shapes, as a table."""

from itertools import islice
from pathlib import Path

from flopline.errors import BadInput
from flopline.operations.base import MAX_CASES
from flopline.schema import validate
from flopline.workloads.shapes import Shape
from flopline.workloads.table import Row, read_rows

SIZES = ("m", "k", "n", "batch")


def read_shapes(path: Path) -> list[Shape]:
    rows = islice(read_rows(path, SIZES[:3], ("batch", "dtype", "name")), MAX_CASES + 1)
    shapes = [_shape(row) for row in rows]
    if not 0 < len(shapes) <= MAX_CASES:
        raise BadInput(f"{path} must list from 1 to {MAX_CASES:,} shapes below its header")
    return shapes


def _shape(row: Row) -> Shape:
    fields = {name: row.whole(name) if name in SIZES else cell for name, cell in row.cells.items()}
    try:
        return validate(Shape, fields)
    except BadInput as error:
        raise row.refuse(str(error)) from None
