"""Reads which type a config's `quantization_config` gives to which modules."""

import re
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

from flopline.errors import BadInput

# Each method has its own key for the modules that it leaves alone.
SKIP_KEYS = ("modules_to_not_convert", "ignore", "ignored_layers", "exclude_modules", "llm_int8_skip_modules")


@dataclass(frozen=True)
class Quantization:
    method: str
    dtype: str  # This is "float8", "int8", or a description of a type that gemm does not support.
    skipped: tuple[str, ...]

    @property
    def title(self) -> str:
        return f"{self.dtype}, by the method {self.method}"

    def weight_type(self, module: str) -> str | None:
        return None if any(_names(pattern, module) for pattern in self.skipped) else self.dtype


def read_quantization(fields: Any) -> Quantization | None:
    if not fields:
        return None
    if not isinstance(fields, dict):
        raise BadInput("its quantization_config should be a JSON object")
    method = str(fields.get("quant_method") or ("bitsandbytes" if "load_in_8bit" in fields else "unnamed")).lower()
    skipped = tuple(str(pattern) for key in SKIP_KEYS for pattern in fields.get(key) or ())
    return Quantization(method, _dtype(method, fields), skipped)


def _dtype(method: str, fields: dict[str, Any]) -> str:
    """Name the type. It is one of gemm's only if the activations are quantised as the weights are."""
    if groups := fields.get("config_groups"):
        return " and ".join(sorted({_group_dtype(group) for group in groups.values()}))
    if method in ("fp8", "fbgemm_fp8") or str(fields.get("quant_algo")).upper() == "FP8":
        variant = str(fields.get("fmt") or "e4m3")
        return "float8" if variant == "e4m3" else f"float8_{variant}"
    if method == "bitsandbytes":
        return "int8" if fields.get("load_in_8bit") else f"{fields.get('bnb_4bit_quant_type', 'fp4')} weights"
    if bits := fields.get("bits"):
        return f"int{bits} weights"
    return f"{str(fields.get('quant_algo') or method).lower()} weights"


def _group_dtype(group: Any) -> str:
    """Name the type of one group of compressed-tensors, which describes weights and activations separately."""
    if not isinstance(group, dict):
        return "a preset of compressed-tensors"
    weights, activations = (
        f"{scheme.get('type', 'int')}{scheme.get('num_bits', 8)}" if scheme else "unquantised"
        for scheme in (group.get("weights"), group.get("input_activations"))
    )
    return weights if weights == activations else f"{weights} weights with {activations} activations"


def _names(pattern: str, module: str) -> bool:
    """Say whether a pattern names a module or one of its parents. It is a name, a glob, or re: and an expression."""
    if pattern.startswith("re:"):
        return re.match(pattern.removeprefix("re:"), module) is not None
    return fnmatchcase(f".{module}.", f"*.{pattern}.*")
