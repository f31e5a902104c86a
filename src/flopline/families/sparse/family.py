"""The sparse family, as planning and the reports see it."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from flopline import storage
from flopline.errors import BadInput
from flopline.families.sparse.cases import Settings
from flopline.families.sparse.datasets import layout
from flopline.families.sparse.datasets.source import Source
from flopline.operations.family import Context, Family, Resolved, TextReader, as_path, as_text
from flopline.results.record import Result
from flopline.schema import Schema
from flopline.sources import Sources

if TYPE_CHECKING:
    from flopline.display.findings import Findings


class FetchPlan(Schema):
    source: Source
    selection: layout.Selection
    files: str | None = None  # A digest of the source's files, if they are on disk.
    code: str  # A digest of the code that fetches.


class Sparse(Family):
    name = "sparse"
    settings = Settings
    baseline = "dense"
    kernels: ClassVar[Mapping[str, str]] = {
        "dense": "kernels.dense",
        "torch_coo": "kernels.torch_coo",
        "torch_csr": "kernels.torch_csr",
        "scipy": "kernels.scipy_csr",
        "tiled": "kernels.tiled",
        "semi_structured": "kernels.semi_structured",
    }
    shared_keys = ("dataset",)

    def text_keys(self) -> Mapping[str, TextReader]:
        return {"sparse.matrices": as_path, "dataset.source": _as_source, "dataset.sha256": as_text}

    def resolve(self, settings: Settings, context: Context) -> Resolved:
        """Add a digest of the user's matrices, or else a plan to fetch the collection's."""
        resolved = super().resolve(settings.model_copy(update={"dataset": Source()}), context)
        fetch = _plan_fetch(settings.on(context.hardware.kind), context.sources)
        matrices = (
            storage.digest(fetch) if fetch else _own_matrices_digest(Path(settings.matrices or ""), context.sources)
        )
        return replace(resolved, fetch=fetch, depends_on={**resolved.depends_on, "matrices": matrices})

    def fetch(self, plan: Mapping[str, Any], folder: Path) -> None:
        from flopline.families.sparse.datasets.fetch import fetch

        planned = FetchPlan.model_validate(plan)
        fetch(planned.source, planned.selection, folder)

    def overrides_to_store(self, overrides: Sequence[str]) -> list[str]:
        """Keep those that chose the matrices. A URL loses its password and query, as results are shared."""
        from flopline.families.sparse.datasets.download import public_name

        chosen = [x for x in overrides if x.startswith(("sparse", "dataset", "cases=", "dtype="))]
        public = [re.sub(r"\w+://.*", lambda url: public_name(url[0]), override) for override in chosen]
        return [override for override in public if not override.startswith("sparse.kernels")]

    def overrides_for(self, result: Result) -> list[str]:
        return ["family=sparse", *result.origin.get("overrides", []), f"only={result.name}"]

    def findings(self, results: Sequence[Result]) -> "Findings":
        from flopline.families.sparse.findings import SparseFindings

        return SparseFindings(results, self.baseline)


def _as_source(text: str, base: Path) -> str:
    return text if text in ("generated", "dlmc") or "://" in text else as_path(text, base)


def _plan_fetch(settings: Settings, sources: Sources) -> dict[str, Any] | None:
    selection, source = settings.selection(), settings.dataset
    if not selection:
        return None
    if settings.needs_real and source.generated:
        source = source.model_copy(update={"source": "dlmc"})
    files = source.files(selection)
    return FetchPlan(
        source=source,
        selection=selection,
        files=None if files is None else sources.data_digest(Path(source.source), files),
        code=sources.digest([f"{__package__}.datasets.fetch"]),
    ).model_dump(mode="json")


def _own_matrices_digest(place: Path, sources: Sources) -> str:
    try:
        return sources.data_digest(place, layout.matrix_files(place))
    except BadInput as error:
        raise BadInput(f"sparse.matrices: {error}") from None


FAMILY = Sparse()
