"""Files of numba's cache that end in their own digest. numba by itself would load whatever a damaged file holds."""

import hashlib
import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from numba.core import caching

DIGEST_BYTES = hashlib.sha256().digest_size


def _is_intact(path: str) -> bool:
    try:
        content = Path(path).read_bytes()
    except OSError:
        return False
    return hashlib.sha256(content[:-DIGEST_BYTES]).digest() == content[-DIGEST_BYTES:]


class _VerifiedFiles(caching.IndexDataCacheFile):  # type: ignore[misc]
    """A damaged file counts as missing, so its function is compiled again. pickle ignores the digest after its data."""

    def _load_index(self) -> Any:
        return super()._load_index() if _is_intact(self._index_path) else {}

    def _load_data(self, name: str) -> Any:
        return super()._load_data(name) if _is_intact(self._data_path(name)) else None

    @contextmanager
    def _open_for_write(self, filepath: str) -> Iterator[io.BytesIO]:
        content = io.BytesIO()
        yield content
        with super()._open_for_write(filepath) as file:
            file.write(content.getvalue() + hashlib.sha256(content.getvalue()).digest())


@contextmanager
def verified_files() -> Iterator[None]:
    """Have the functions that are decorated within this context verify their cache files."""
    theirs, caching.IndexDataCacheFile = caching.IndexDataCacheFile, _VerifiedFiles
    try:
        yield
    finally:
        caching.IndexDataCacheFile = theirs
