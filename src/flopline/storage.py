"""Where Flopline keeps files, how it replaces them safely, and how it names content."""

import hashlib
import json
import os
import re
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path


def cache_folder() -> Path:
    """Return the folder of the user's cache of downloads, matrices and compiled models."""
    from platformdirs import user_cache_path  # A rerun with nothing to do does not need it.

    return Path(os.environ.get("FLOPLINE_CACHE") or user_cache_path("flopline")).expanduser().absolute()


def file_name(text: str) -> str:
    """Turn a user's name for something into a plain name for a file."""
    return re.sub(r"[^\w-]", "_", text)[:100]


def digest(value: object) -> str:
    """Return a short, stable name for anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def stat_digest(paths: Iterable[Path]) -> str:
    """Hash the names, sizes and modification times of files that are too large to read on every run."""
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
