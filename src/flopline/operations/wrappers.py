"""Pickling the wrappers that kernels are often written with. Each is made again in the worker, from what it wraps."""

import functools
import linecache
from collections.abc import Callable
from types import FunctionType
from typing import Any

JIT_SETTINGS = (
    "version",
    "do_not_specialize",
    "do_not_specialize_on_alignment",
    "debug",
    "noinline",
    "launch_metadata",
)

Reduction = tuple[Callable[..., Any], tuple[Any, ...]]  # A function, and the arguments with which it makes the object.


def reduce_wrapper(value: Any) -> Reduction | None:
    """Say how to make a function of `torch.compile` or `triton.jit` again. Return None for any other value."""
    if isinstance(value, FunctionType) and hasattr(value, "_torchdynamo_orig_callable"):
        return _reduce_compiled(value)
    if type(value).__name__ == "JITFunction" and type(value).__module__.startswith("triton."):
        file = value.fn.__code__.co_filename
        settings = {name: getattr(value, name) for name in JIT_SETTINGS if hasattr(value, name)}
        return _jit_again, (type(value), value.fn, settings, file, linecache.getlines(file))
    return None


def is_cached(value: object) -> bool:
    return isinstance(value, functools._lru_cache_wrapper)


def reduce_cached(function: Any) -> Reduction:
    """Say how to make a function of `functools.cache` again, with an empty cache. It would be pickled as its name."""
    return _cache_again, (function.__wrapped__, function.cache_parameters())


def _cache_again(function: Callable[..., Any], parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def _reduce_compiled(function: Any) -> Reduction | None:
    """torch keeps the arguments of `torch.compile` only in a context object in the wrapper's closure."""
    closure = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    context = closure["self"].cell_contents if "self" in closure else None
    if context is None or type(context).__name__ != "OptimizeContext":
        return None
    backend = context.callback
    while hasattr(backend, "_torchdynamo_orig_backend"):
        backend = backend._torchdynamo_orig_backend
    return _compile_again, (function._torchdynamo_orig_callable, backend, context.fullgraph, context._dynamic)


def _compile_again(function: Callable[..., Any], backend: Any, fullgraph: bool, dynamic: bool | None) -> Any:
    import torch._dynamo

    return torch._dynamo.optimize(backend=backend, nopython=fullgraph, dynamic=dynamic)(function)


def _jit_again(kind: Any, function: Callable[..., Any], settings: dict[str, Any], file: str, lines: list[str]) -> Any:
    # Triton reads a kernel's source, and that of a notebook's cell is in no file.
    linecache.cache[file] = (sum(map(len, lines)), None, lines, file)
    return kind(function, **settings)
