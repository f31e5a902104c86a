"""Reading a model's config through transformers, without ever running its repository's code."""

import json
import re
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any

import transformers
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import GatedRepoError, RepositoryNotFoundError
from transformers.models.auto import modeling_auto
from transformers.models.auto.configuration_auto import CONFIG_MAPPING

from flopline.errors import BadInput

MAX_BYTES = 2**24
MAX_LAYERS = 2000
EXPERT_COUNT = re.compile(r"(moe_)?(n|num)_(local_|routed_)?experts")
EXPERTS_CHOSEN = re.compile(r"(num_)?experts_per_tok(en)?|top_k_experts|moe_(top_?)?k")
# A multimodal model keeps its language model's config under one of these keys, or under several in turn.
INNER_CONFIGS = ("text_config", "thinker_config", "llm_config", "language_config")
SIZES = ("hidden_size", "num_hidden_layers", "num_attention_heads", "vocab_size", "intermediate_size")


def load(name: str, file: str | None) -> tuple[dict[str, Any], list[str]]:
    """Return the config fields of the text model, and notes for the user."""
    path = Path(file) if file else _download(name)
    if path.stat().st_size > MAX_BYTES:
        raise BadInput("this is too large for a config.json")
    try:
        fields = json.loads(path.read_bytes())
    except ValueError as error:
        raise BadInput(f"this is not JSON: {error}") from None
    if not isinstance(fields, dict):
        raise BadInput("this is not a model's config: it should be a JSON object")
    keys = []
    while key := next((key for key in INNER_CONFIGS if isinstance(fields.get(key), dict)), None):
        keys.append(key)
        fields = _inner_fields(fields, key)
    return fields, [f"Only the text model, under {'.'.join(keys)}, is counted."] if keys else []


def _download(name: str) -> Path:
    try:
        return Path(hf_hub_download(name, "config.json"))
    except GatedRepoError:
        raise BadInput(
            "this model is gated; accept its terms on its Hugging Face page, then run `hf auth login` or set HF_TOKEN"
        ) from None
    except RepositoryNotFoundError:
        raise BadInput(
            "there is no such file or folder, and the Hugging Face Hub shows no model of this name; check its "
            "spelling, or for a private model run `hf auth login` or set HF_TOKEN"
        ) from None
    except Exception as error:  # The Hub's client raises errors from several libraries.
        cause = " ".join(str(error).split())[:400]
        raise BadInput(
            f"it is neither a file nor a folder, and the Hugging Face Hub did not give it: {cause}"
        ) from None


def _inner_fields(outer: dict[str, Any], key: str) -> dict[str, Any]:
    inner = {name: value for name, value in outer[key].items() if name != "architectures"}
    if "model_type" not in inner and outer.get("model_type") in CONFIG_MAPPING:
        config = transformers.AutoConfig.for_model(**outer)
        inner["model_type"] = (getattr(config, key, None) or config.get_text_config()).model_type
    if outer.get("quantization_config"):
        inner.setdefault("quantization_config", outer["quantization_config"])
    return inner


def make(fields: dict[str, Any]) -> Any:
    kind = fields.get("model_type")
    if not isinstance(kind, str):
        raise BadInput("the config has no model_type, which names the architecture")
    if kind not in CONFIG_MAPPING:
        own = "; it needs its repository's own code, which Flopline never runs" if "auto_map" in fields else ""
        raise BadInput(f"transformers {transformers.__version__} does not know the model_type '{kind}'{own}")
    # Quantisation changes no shape. The other fields could make transformers fetch and run code.
    unwanted = re.compile(r"auto_map|quantization_config|_?(attn|experts)_implementation.*")
    config = transformers.AutoConfig.for_model(**{k: v for k, v in fields.items() if not unwanted.fullmatch(k)})
    if getattr(config, "num_hidden_layers", 0) > MAX_LAYERS:
        raise BadInput(f"the model has more than {MAX_LAYERS:,} layers")
    return config


def size(config: Any, name: str) -> Any:
    """Return a config field, or None if it is missing or differs between layers (transformers then raises an error)."""
    with suppress(Exception):
        return getattr(config, name)
    return None


def check_experts(fields: dict[str, Any]) -> bool:
    """Return whether the model has experts, and refuse expert fields that its model type does not read.

    transformers would silently ignore such fields and fill in its defaults.
    """
    default = CONFIG_MAPPING[fields["model_type"]]()
    aliases: dict[str, str] = getattr(default, "attribute_map", {})
    given = {aliases.get(name, name) for name in fields}
    counts = [
        name for name, value in fields.items() if EXPERT_COUNT.fullmatch(name) and isinstance(value, int) and value > 1
    ]
    for pattern in (EXPERT_COUNT, EXPERTS_CHOSEN) if counts else ():
        needed = [name for name in default.to_dict() if pattern.fullmatch(name)]
        if not needed and pattern is EXPERT_COUNT and not hasattr(default, counts[0]):
            raise BadInput(f"the config has {counts[0]}, but model_type '{fields['model_type']}' has no experts")
        if needed and not any(aliases.get(name, name) in given for name in needed):
            raise BadInput(f"the config has {counts[0]}, but lacks {needed[0]}, which this model_type reads")
    return bool(counts) and fields.get("enable_moe_block") is not False


def defaults_used(fields: dict[str, Any], config: Any) -> list[str]:
    aliases: dict[str, str] = getattr(config, "attribute_map", {})
    names = [
        *SIZES,
        *(name for name in config.to_dict() if EXPERT_COUNT.fullmatch(name) or name == "moe_intermediate_size"),
    ]
    missing = [name for name in names if not {name, aliases.get(name)} & fields.keys() and size(config, name)]
    used = ", ".join(f"{aliases.get(name, name)} = {getattr(config, name)}" for name in missing)
    return [f"The config leaves these to transformers' defaults: {used}."] if missing else []


def model_class(config: Any) -> Any:
    """Return the class that the config names, or else the model with its language head, if it has one."""
    for name in getattr(config, "architectures", None) or []:
        named = getattr(transformers, name, None)
        if getattr(named, "config_class", None) is type(config):
            return named
    heads = [modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING, modeling_auto.MODEL_MAPPING]
    if not getattr(config, "is_decoder", False):
        heads.insert(0, modeling_auto.MODEL_FOR_MASKED_LM_MAPPING)
    if getattr(config, "is_encoder_decoder", False):
        heads.insert(0, modeling_auto.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING)
    for mapping in heads:
        if type(config) in mapping:
            found = mapping[type(config)]
            return found[0] if isinstance(found, tuple) else found
    # The text part of some vision-language models is not registered under any task.
    stem = type(config).__name__.removesuffix("Config")
    if bare := getattr(transformers, f"{stem}Model", None):
        return bare
    with suppress(ImportError):
        code = import_module(type(config).__module__.replace(".configuration_", ".modeling_"))
        for name, found in vars(code).items():
            if name.endswith("TextModel") and getattr(found, "config_class", None) is type(config):
                return found
    raise BadInput(f"transformers has no text model for the model_type '{config.model_type}'")
