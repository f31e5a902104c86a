"""Proposes nearby sizes that are worth timing. None makes the model smaller, which would be trivially quicker."""

from collections.abc import Iterator
from typing import Any

from flopline.workloads.models.config import size as size_of

MLP_FIELDS = ("intermediate_size", "moe_intermediate_size", "n_inner", "ffn_dim", "d_ff", "hidden_dim")
MAX_GROWTH = 1.1
HEAD_SIZES = (64, 128)


def changes(config: Any, degree: int) -> Iterator[tuple[str, dict[str, int]]]:
    """Yield the name of each change, with the config fields that make it."""
    fields, aliases = config.to_dict(), getattr(config, "attribute_map", {})
    hidden, heads = (size_of(config, name) for name in ("hidden_size", "num_attention_heads"))
    if isinstance(vocabulary := fields.get("vocab_size"), int):
        for size in _above(vocabulary, (64 * degree, 128 * degree)):
            yield "vocabulary", {"vocab_size": size}
    for name in MLP_FIELDS:
        width = fields.get(name) or (4 * hidden if name in fields and hidden else None)
        if isinstance(width, int):
            for size in _above(width, (64 * degree, 256 * degree)):
                yield "MLP width", {name: size}
    if not (isinstance(hidden, int) and isinstance(heads, int)):
        return
    size = fields.get("head_dim") or hidden // heads
    if "head_dim" in fields and size % 32:
        yield "head size", {"head_dim": -(-size // 32) * 32}
    # Also try the same total width, divided into heads of another size.
    shared = heads // (fields.get("num_key_value_heads") or heads)
    for other in HEAD_SIZES:
        count, rest = divmod(heads * size, other)
        if other != size and not rest and count % shared == 0 and count % degree == 0:
            regrouped = {"num_key_value_heads": count // shared, "head_dim": other}
            named = {name: value for name, value in regrouped.items() if name in fields}
            yield "head size", {aliases.get("num_attention_heads", "num_attention_heads"): count, **named}


def _above(size: int, multiples: tuple[int, ...]) -> list[int]:
    """Round the size up to each multiple. If it is already a multiple of all, step up by the smallest."""
    rounded = {-(-size // multiple) * multiple for multiple in multiples} - {size} or {size + multiples[0]}
    return sorted(other for other in rounded if other <= MAX_GROWTH * size)
