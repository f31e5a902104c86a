"""The `dataset` settings: where the collection comes from."""

from pathlib import Path
from typing import Annotated

from pydantic import Field

from flopline.errors import BadInput
from flopline.families.sparse.datasets import layout
from flopline.schema import Schema, Text


class Source(Schema):
    source: Text = "generated"  # The alternatives are "dlmc", a folder, an archive or a URL.
    sha256: Annotated[Text, Field(pattern="^[0-9a-fA-F]{64}$")] | None = None

    @property
    def generated(self) -> bool:
        return self.source == "generated"

    @property
    def url(self) -> str | None:
        if self.source == "dlmc":
            return layout.URL
        return self.source if self.source.lower().startswith(("http://", "https://")) else None

    def files(self, selection: layout.Selection) -> list[Path] | None:
        """Return the files that would be read from a source on disk, or None for any other source."""
        if self.generated or self.url:
            return None
        path = Path(self.source)
        if not path.exists():
            raise BadInput(
                f"dataset.source: {path} does not exist; give generated, dlmc, a folder, an archive or an http(s) URL"
            )
        if path.is_dir() and self.sha256:
            raise BadInput(f"dataset.sha256 is for an archive, but {path} is a folder")
        return layout.folder_files(path, selection) if path.is_dir() else [path]
