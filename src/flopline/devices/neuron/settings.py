"""The `neuron` config section, and the flags that a user may give to Neuron's compiler."""

import shlex
from collections.abc import Sequence
from itertools import pairwise
from typing import Literal

from flopline.schema import Schema

CASTS = {"bf16": "bfloat16", "fp16": "float16", "tf32": "tf32"}  # This maps the compiler's type names to Flopline's.


class NeuronSettings(Schema):
    """The `neuron` config section. By default, both keys take their values from this host's chip."""

    target: Literal["inf2", "trn1", "trn1n", "trn2", "trn3"] | None = None
    lnc: Literal[1, 2] | None = None


def read_compiler_flags(texts: Sequence[str], cast: str | None) -> tuple[list[str], str | None]:
    """Split the flags into words, and return them with the type in which the compiler will multiply.

    `cast` is the type that was asked for apart from the flags, which override it. Unusable flags raise ValueError.
    """
    flags = [word for text in texts for word in shlex.split(text)]
    values = dict(pairwise(part for flag in flags for part in flag.split("=", 1)))
    for flag in values.keys() & {"--target", "--logical-nc-config", "-lnc", "--lnc"}:
        raise ValueError(f"set {flag} through neuron.target and neuron.lnc, which the runtime needs too")
    cast_type = values.get("--auto-cast-type")
    if cast_type and cast_type not in CASTS:
        raise ValueError(f"a model in {cast_type} cannot be checked; choices: {', '.join(CASTS)}")
    if values.get("--auto-cast", "matmult" if cast else "none") == "none":
        return flags, None
    return flags, CASTS[cast_type] if cast_type else cast or "bfloat16"
