"""Finds projections that share their input, so that one wider GEMM can compute them all."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from flopline.workloads.models.backward import with_backward
from flopline.workloads.shapes import Gemm

# The names that transformers gives such siblings, each group with the name of its fused projection.
SIBLINGS = {
    ("q_proj", "k_proj", "v_proj"): "qkv_proj",
    ("query", "key", "value"): "query_key_value",
    ("q_lin", "k_lin", "v_lin"): "qkv_lin",
    ("q", "k", "v"): "qkv",
    ("q_a_proj", "kv_a_proj_with_mqa"): "qkv_a_proj",
    ("gate_proj", "up_proj"): "gate_up_proj",
    ("w1", "w3"): "w13",
    ("wi_0", "wi_1"): "wi",
}
# Here the queries come from the decoder, but the keys and values from the encoder.
CROSS_ATTENTION = re.compile(r"cross|encoder_attn|EncDec", re.IGNORECASE)


@dataclass(frozen=True)
class Fusion:
    members: tuple[Gemm, ...]
    fused: Gemm


def fusions(gemms: Sequence[Gemm]) -> dict[str, list[Fusion]]:
    """Return the possible fusions of a forward pass, under descriptions such as `w1, w3 -> w13`."""
    by_name = defaultdict(list)
    for gemm in gemms:
        by_name[gemm.name].append(gemm)
    found = defaultdict(list)
    for parent in dict.fromkeys(name.rpartition(".")[0] for name in by_name):
        for siblings, name in SIBLINGS.items() if not CROSS_ATTENTION.search(parent) else ():
            shapes = [by_name.get(f"{parent}.{sibling}", []) for sibling in siblings]
            for members in zip(*shapes, strict=False):
                # Siblings fuse only if they differ in nothing but their output widths.
                if len({replace(member, name="", n=0) for member in members}) == 1:
                    fused = replace(members[0], name=f"{parent}.{name}", n=sum(member.n for member in members))
                    found[f"{', '.join(siblings)} -> {name}"].append(Fusion(members, fused))
    return dict(found)


def with_gradients(fusion: Fusion) -> list[Fusion]:
    """Return a fusion with those of its two gradients."""
    passes = zip(*(with_backward([gemm]) for gemm in (*fusion.members, fusion.fused)), strict=True)
    return [Fusion(tuple(members), fused) for *members, fused in passes]
