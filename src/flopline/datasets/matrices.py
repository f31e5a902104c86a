"""Finding matrices on disk. Each is read whole, so that a damaged one stops a run before it starts."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

from flopline.datasets import layout
from flopline.errors import BadInput

MAX_MATRICES = 20_000  # DLMC has 3,846


@dataclass(frozen=True)
class Matrix:
    name: str  # relative to the collection, or to the folder that the user gave
    path: Path
    rows: int
    cols: int
    nnz: int
    width: int | None  # of the dense operand that the layer meets in its network
    generated: bool

    @property
    def layer(self) -> str:
        return layout.layer_of(self.name)

    @property
    def sparsity(self) -> float:
        return 1 - self.nnz / (self.rows * self.cols)


def matrices_at(path: Path) -> list[Matrix]:
    files = layout.matrix_files(path)
    if not files:
        raise BadInput(f"there is no .smtx file below {path}")
    if len(files) > MAX_MATRICES:
        raise BadInput(f"{path} holds {len(files):,} matrices; the limit is {MAX_MATRICES:,}")
    return _describe(files, path if path.is_dir() else path.parent)


def collection_matrices(root: Path, selection: layout.Selection) -> list[Matrix]:
    files = [
        file
        for folder in selection.folders()
        for file in sorted((root / folder).glob("*"))
        if selection.may_want(file.relative_to(root))
    ]
    return [m for m in _describe(files, root) if selection.wants(m.path.stem, m.rows, m.cols)]


def _describe(files: list[Path], root: Path) -> list[Matrix]:
    from flopline.datasets import smtx  # brings in NumPy, which planning does without

    @cache
    def nearest(folder: Path, name: str) -> Path | None:
        return next((above / name for above in (folder, *folder.parents) if (above / name).is_file()), None)

    widths = cache(_read_widths)
    matrices = []
    for file in files:
        pattern = smtx.read(file)
        path = file.absolute()
        width = widths(nearest(path.parent, layout.WIDTHS)).get(file.stem)
        generated = nearest(path.parent, layout.GENERATED_MARK) is not None
        name = file.relative_to(root).as_posix()
        matrices.append(Matrix(name, path, pattern.rows, pattern.cols, len(pattern.columns), width, generated))
    return matrices


def _read_widths(file: Path | None) -> dict[str, int]:
    widths = {}
    for line in file.read_text(encoding="utf-8-sig", errors="replace").splitlines() if file else []:
        layer, _, width = (part.strip() for part in line.partition(","))
        if width.isdecimal() and int(width):
            widths[layer] = int(width)
        elif layer:
            raise BadInput(f"{file}: expected 'layer,width', not {line[:60]!r}")
    return widths


def count_products(left: Matrix, right: Matrix | None) -> int:
    """The scalar products in left @ right, or in left @ left.T."""
    import numpy as np

    from flopline.datasets import smtx

    per_column = np.bincount(smtx.read(left.path).columns, minlength=left.cols)
    per_row = np.diff(smtx.read(right.path).offsets) if right else per_column
    return int(per_column @ per_row)
