"""Where Flopline keeps files, how it replaces them safely, and how it names content."""

import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path


def cache_folder() -> Path:
    """The user's cache of downloads, matrices and compiled models."""
    from platformdirs import user_cache_path  # not needed by a rerun with nothing to do

    return Path(os.environ.get("FLOPLINE_CACHE") or user_cache_path("flopline")).expanduser().absolute()


def digest(value: object) -> str:
    """A short, stable name for anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def stat_digest(paths: Iterable[Path]) -> str:
    """Stands for files too large to read on every run: their names, sizes and modification times."""
    stats = ((str(path), path.stat()) for path in paths)
    return digest(sorted((name, stat.st_size, stat.st_mtime_ns) for name, stat in stats))


def _scratch_beside(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.tmp")


def write_text(path: Path, text: str) -> None:
    """Replace a file in one step, so that an interruption leaves the old one whole."""
    scratch = _scratch_beside(path)
    try:
        scratch.write_text(text, encoding="utf-8")
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_json(path: Path, value: object) -> None:
    write_text(path, json_text(value))


def json_text(value: object) -> str:
    return json.dumps(value, indent=2, allow_nan=False) + "\n"


@contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """Yield a scratch folder that replaces `path` only once it is complete."""
    scratch = _scratch_beside(path)
    scratch.mkdir()
    try:
        yield scratch
        shutil.rmtree(path, ignore_errors=True)
        scratch.rename(path)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
