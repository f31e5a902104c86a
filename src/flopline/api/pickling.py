"""Sending callables and operations from this process to its workers."""

import hashlib
import io
import pickle
import sys
from collections.abc import Callable
from importlib.machinery import SourceFileLoader
from types import FunctionType, ModuleType
from typing import Any

import cloudpickle

from flopline import storage
from flopline.api.wrappers import reduce_wrapper
from flopline.errors import BadInput
from flopline.operations.code import Code
from flopline.operations.family import Kernel
from flopline.sources import Sources


def name_of(function: Callable[..., Any], sources: Sources) -> str:
    """Name a callable as the command line would, if it could, and otherwise by its own name."""
    function = getattr(function, "func", function)  # A functools.partial goes by its function's name.
    name = getattr(function, "__name__", type(function).__name__)
    module = sys.modules.get(getattr(function, "__module__", None) or "")
    if module and getattr(module, name, None) is function and _is_importable(module, sources):
        return f"{module.__name__}.{name}"
    return name.strip("<>")


def pickled(name: str, value: object, sources: Sources) -> Kernel:
    """Pickle a kernel or an operation, with a digest of its code."""
    try:
        try:
            content, modules = _dumped(value, sources, copies_modules=True)
        except (pickle.PicklingError, TypeError, ValueError, RuntimeError):
            # It refers to something that cannot be copied, such as a loaded library. A worker may still import it.
            content, modules = _dumped(value, sources, copies_modules=False)
    except (pickle.PicklingError, TypeError, ValueError, RuntimeError) as error:
        raise BadInput(
            f"{name} cannot be sent to a worker process ({error}); create that object inside the function, "
            "or define the function in a module of its own and import it"
        ) from None
    digest = storage.digest([hashlib.sha256(content).hexdigest(), sources.digest(modules)])
    return Kernel(name, Code(pickled=content), digest)


def _is_importable(module: ModuleType, sources: Sources) -> bool:
    """Say whether a worker should import a module.

    It should not import a script or a notebook, a test module that pytest has loaded, a module that was loaded by
    its path, or one whose top level is what is calling Flopline.
    """
    spec, file = module.__spec__, getattr(module, "__file__", None) or ""
    if module.__name__ == "__main__" or not spec or getattr(spec, "_initializing", False):
        return False
    if not file.endswith(".py") or "site-packages" in file:
        return True
    found = sources.find(module.__name__)
    return isinstance(spec.loader, SourceFileLoader) and found is not None and found.samefile(file)


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Copies the functions and classes of the modules that a worker should not import, and notes the other modules."""

    def __init__(self, file: io.BytesIO, sources: Sources, copies_modules: bool) -> None:
        super().__init__(file)
        self.sources, self.copies_modules = sources, copies_modules
        self.imported: set[str] = set()
        self.copied: list[ModuleType] = []

    def reducer_override(self, value: Any) -> Any:
        if reduction := reduce_wrapper(value):
            return reduction
        module = value if isinstance(value, ModuleType) else None
        if isinstance(value, FunctionType | type):
            module = sys.modules.get(value.__module__)
        if module and module.__name__ not in ("__main__", *self.imported, *cloudpickle.list_registry_pickle_by_value()):
            is_source = (getattr(module, "__file__", None) or "").endswith(".py")
            if is_source and self.copies_modules and not _is_importable(module, self.sources):
                cloudpickle.register_pickle_by_value(module)
                self.copied.append(module)
            else:
                self.imported.add(module.__name__)
        return super().reducer_override(value)


def _dumped(value: object, sources: Sources, *, copies_modules: bool) -> tuple[bytes, list[str]]:
    """Return the pickle, and the names of the user's modules that loading it imports."""
    file = io.BytesIO()
    pickler = _Pickler(file, sources, copies_modules)
    try:
        pickler.dump(value)
    finally:
        for module in pickler.copied:
            cloudpickle.unregister_pickle_by_value(module)
    not_the_users = {*sys.stdlib_module_names, "cloudpickle", "flopline"}
    return file.getvalue(), sorted(name for name in pickler.imported if name.partition(".")[0] not in not_the_users)
