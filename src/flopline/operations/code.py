"""References to Python objects that a worker can load, without this process importing them."""

import pickle
import pkgutil
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Code:
    """An object that is either imported by its dotted path or unpickled.

    If there are `arguments`, the object is a factory, and what it returns for them is meant.
    """

    path: str = ""
    arguments: tuple["Code | str", ...] = ()
    pickled: bytes | None = None

    @property
    def module(self) -> str:
        return self.path.rpartition(".")[0]

    def load(self) -> Any:
        if self.pickled is not None:
            return pickle.loads(self.pickled)
        found = pkgutil.resolve_name(":".join(self.path.rsplit(".", 1)))
        if not self.arguments:
            return found
        return found(*(argument.load() if isinstance(argument, Code) else argument for argument in self.arguments))


@dataclass(frozen=True)
class LocalCode(Code):
    """An object that is only used in this process, and so need not be importable or picklable."""

    value: Any = None

    def load(self) -> Any:
        return self.value
