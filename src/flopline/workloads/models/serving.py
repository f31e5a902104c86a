"""Rewrites the GEMMs of transformers' forward pass into those that inference engines run."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from flopline.workloads.models.fusion import fusions
from flopline.workloads.shapes import Gemm

SCORES, VALUES = " (scores)", " (values)"
EXPANSION = ".kv_b_proj"  # This module of latent attention expands the cache into every head's keys and values.


@dataclass(frozen=True)
class Latent:
    """The widths of multi-head latent attention."""

    rank: int  # Of one token in the compressed cache.
    plain: int  # Of the part of a head's query that carries no position.
    rotary: int  # Of the part that does. Its key is cached beside the compressed token, and all heads share it.
    value: int


@dataclass(frozen=True)
class Architecture:
    """The sizes on one device."""

    sequences: int
    heads: int
    key_heads: int
    logits: int | None  # The width of the output layer, if the model generates text.
    latent: Latent | None  # This is set only for decoding. A prefill expands the latents, in engines too.


def as_served(gemms: Sequence[Gemm], model: Architecture) -> tuple[list[Gemm], list[str]]:
    """Return the GEMMs as they are served, and a description of each change that was made."""
    expansion = sum(gemm.flops for gemm in gemms if gemm.name.endswith(EXPANSION)) / sum(gemm.flops for gemm in gemms)
    group = model.heads // model.key_heads
    steps: dict[str, Callable[[list[Gemm], Architecture], list[Gemm]]] = {
        f"latent attention is absorbed, which spares expanding the cache ({expansion:.1%} of the FLOPs)": _absorbed,
        f"the {group} query heads that share a key head read its cache once, not {group} times": _folded,
        "projections of one input are fused": _fused,
        "only the last token gets logits": _last_logits,
    }
    served, changes = list(gemms), []
    for description, step in steps.items():
        before, served = served, step(served, model)
        if served != before:
            changes.append(description)
    return served, changes


def _absorbed(gemms: list[Gemm], model: Architecture) -> list[Gemm]:
    """Attend over the compressed cache, with the expansion's weights applied to the query and the output instead."""
    latent, heads, sequences = model.latent, model.heads, model.sequences
    if not latent:
        return gemms
    modules = {gemm.name.removesuffix(EXPANSION) for gemm in gemms if gemm.name.endswith(EXPANSION)}
    served = []
    for gemm in gemms:
        if gemm.name.endswith(SCORES) and (module := gemm.name.removesuffix(SCORES)) in modules:
            query = Gemm(f"{module} (absorb keys)", heads, sequences, latent.plain, latent.rank, gemm.count, "nn")
            served += [query, replace(gemm, batch=sequences, m=heads, k=latent.rank + latent.rotary)]
        elif gemm.name.endswith(VALUES) and (module := gemm.name.removesuffix(VALUES)) in modules:
            output = Gemm(f"{module} (absorb values)", heads, sequences, latent.rank, latent.value, gemm.count, "nt")
            served += [replace(gemm, batch=sequences, m=heads, n=latent.rank), output]
        elif not gemm.name.endswith(EXPANSION):
            served.append(gemm)
    return served


def _folded(gemms: list[Gemm], model: Architecture) -> list[Gemm]:
    """Make the query heads that share a key head the rows of one product."""
    group, rest = divmod(model.heads, model.key_heads)
    return [
        replace(gemm, batch=gemm.batch // group, m=gemm.m * group)
        if gemm.name.endswith((SCORES, VALUES)) and gemm.batch == model.sequences * model.heads and group and not rest
        else gemm
        for gemm in gemms
    ]


def _fused(gemms: list[Gemm], model: Architecture) -> list[Gemm]:
    found = [fusion for of_kind in fusions(gemms).values() for fusion in of_kind]
    fused = {fusion.members[0]: fusion.fused for fusion in found}
    dropped = {member for fusion in found for member in fusion.members[1:]}
    return [fused.get(gemm, gemm) for gemm in gemms if gemm not in dropped]


def _last_logits(gemms: list[Gemm], model: Architecture) -> list[Gemm]:
    *layers, last = gemms
    return [*layers, replace(last, m=model.sequences)] if last.n == model.logits and "*" not in last.name else gemms
