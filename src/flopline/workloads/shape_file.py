"""`gemm.file`: the user's own shapes, from a table, another tool's log or a profiler trace."""

from collections.abc import Sequence
from pathlib import Path

from flopline.errors import BadInput
from flopline.operations.base import MAX_CASES
from flopline.workloads import blas_logs, columns, profiler_trace, table
from flopline.workloads.shapes import ShapeFile


def holds_shapes(path: Path) -> bool:
    """Tell a file of shapes from a model's config, which is a folder, a name on the Hub, or JSON but no trace."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        is_json = path.suffix.lower() == ".json" or file.read(100).lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"{")
    return not is_json or profiler_trace.is_trace(path)


def read_shapes(path: Path, ignore: Sequence[str] = ()) -> ShapeFile:
    """Read a file of any known format, which its content decides. `ignore` names columns that are not read."""
    if profiler_trace.is_trace(path):
        title, found = "a torch profiler trace", profiler_trace.read_trace(path)
    else:
        title, found = _read_text(path, ignore)
    if not 0 < len(found.shapes) <= MAX_CASES:
        raise BadInput(f"{path} must list from 1 to {MAX_CASES:,} shapes, but has {len(found.shapes):,}")
    heading = f"{path.name} is {title} with {len(found.shapes):,} shape(s)"
    if any(shape.count for shape in found.shapes):
        heading += f" and {sum(shape.count or 1 for shape in found.shapes):,} call(s)"
    return ShapeFile(found.shapes, [f"{heading}.", *(f"  {note}" for note in found.notes)])


def _read_text(path: Path, ignore: Sequence[str]) -> tuple[str, ShapeFile]:
    if path.suffix.lower() in (".py", ".ipynb"):
        raise BadInput(
            f"{path} is a program, which Flopline does not run. Put its work inside `with flopline.record() as "
            "shapes:`, call shapes.save('shapes.csv'), and give that file"
        )
    text = table.read_text(path)
    if log := blas_logs.format_of(text):
        return log.title, columns.shapes_of(log.rows(text, path), ignore, blas_logs.CALL_DETAILS)
    parsed = table.parse_table(text, path, ("m", "k", "n"), columns.KNOWN, MAX_CASES)
    found = columns.shapes_of(parsed.rows, ignore)
    return "a table", ShapeFile(found.shapes, [*found.notes, *parsed.notes])
