"""What every family's settings and cases have in common."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, field, fields
from fnmatch import fnmatchcase
from itertools import islice
from pathlib import Path
from typing import Any, ClassVar, Literal, Self, get_args

from pydantic import BeforeValidator, Field, JsonValue

from flopline.errors import BadInput, suggest
from flopline.schema import Many, Model, Text

Kind = Literal["cpu", "cuda", "neuron"]
KINDS = get_args(Kind)
MAX_CASES = 100_000
CHECK_BYTES = 128 * 2**20  # the float64 blocks that a check holds at once


@dataclass(frozen=True)
class Point:
    """A case's place on a named sweep."""

    name: str
    x: float


@dataclass(frozen=True, kw_only=True)
class Case(ABC):
    """One problem to time. Fields with `compare=False` are no part of its identity."""

    dtype: str
    sweep: Point | None = field(default=None, compare=False)
    latency_limit_us: float | None = field(default=None, compare=False)

    moves_all_bytes: ClassVar[bool] = True  # whether every correct kernel must touch all of `bytes`

    def identity(self) -> dict[str, Any]:
        values = {f.name: getattr(self, f.name) for f in fields(self) if f.compare}
        return {name: list(value) if isinstance(value, tuple) else value for name, value in values.items()}

    @property
    @abstractmethod
    def name(self) -> str: ...

    @property
    @abstractmethod
    def flops(self) -> int:
        """Useful operations of one call."""

    @property
    @abstractmethod
    def bytes(self) -> int:
        """Each operand and the output, once."""

    @property
    def memory_bytes(self) -> int:
        """What one worker needs: operands, output, room for a temporary of like size, and the check."""
        return 2 * self.bytes + min(CHECK_BYTES, 16 * self.bytes)

    @property
    def arithmetic(self) -> str:
        """The type in which the products are formed."""
        return self.dtype

    @property
    def labels(self) -> tuple[str, ...]:
        return ()

    def neighbours(self, step: int) -> Iterable["Case"]:
        """The cases that a search tries after this one, closer with each step."""
        return ()


class FamilySettings(Model):
    kernels: Many[Text]
    options: dict[str, JsonValue] = Field(default_factory=dict)

    def on(self, kind: str) -> Self:
        """The settings for one kind of device. A kernel written as name@kind is meant for that kind alone."""
        entries = [kernel.partition("@") for kernel in self.kernels]
        for name, _, meant in entries:
            if meant not in ("", *KINDS):
                raise BadInput(f"kernel {name}@{meant}: there is no such kind of device; {suggest(meant, KINDS)}")
        kept = tuple(name for name, _, meant in entries if meant in ("", kind))
        if not kept:
            raise BadInput(f"none of the kernels {', '.join(self.kernels)} is meant for {kind}")
        return self.model_copy(update={"kernels": kept})

    @abstractmethod
    def expand(self, data: Path) -> Iterable[Case]:
        """Every case, lazily. `data` is the folder that `fetch` filled."""


def select_cases(settings: FamilySettings, data: Path, only: str | None = None) -> list[Case]:
    """The distinct cases that are named `only`, or else whose names contain it; * and ? are wildcards."""
    cases = list(islice(settings.expand(data), MAX_CASES + 1))
    if len(cases) > MAX_CASES:
        raise BadInput(f"the settings give more than {MAX_CASES:,} cases; split them over several runs")
    distinct = dict.fromkeys(cases)
    exact = [case for case in distinct if case.name == only]
    return exact or [case for case in distinct if not only or only in case.name or fnmatchcase(case.name, f"*{only}*")]


def written_as(*names: str) -> BeforeValidator:
    """Lets a shape be typed as its sizes joined by x, such as 64x128x32."""

    def parse(value: Any) -> Any:
        if isinstance(value, dict | Model):
            return value
        sizes = re.split(r"\s*[xX\u00d7]\s*", str(value).strip())
        if len(sizes) != len(names):
            keys = ",".join(f"{name}:64" for name in names)
            raise ValueError(f"'{value}' is not a shape; write {' x '.join(names)} or {{{keys}}}")
        return dict(zip(names, sizes, strict=True))

    return BeforeValidator(parse)
