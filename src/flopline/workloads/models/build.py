"""The child process: builds a model without weights, runs it, and prints its GEMMs as JSON."""

import inspect
import json
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from typing import Any

import torch
import transformers

from flopline.errors import BadInput
from flopline.workloads.models import config as configs
from flopline.workloads.models import nearby, serving
from flopline.workloads.models.backward import with_backward
from flopline.workloads.models.forward import Layout, Recorder
from flopline.workloads.models.quantization import Quantization, read_quantization
from flopline.workloads.models.spec import Traced, Variant
from flopline.workloads.shapes import Gemm, ModelSettings

USUAL_SEQ = 512
# The name depends on the model and on the version of transformers.
CACHE_NAMES = ("cache", "past_key_values", "cache_params")
DTYPE = torch.bfloat16  # The grouped matmul accepts only this type.

# Building an attention mask may read values, which the meta device lacks. Most models accept a ready-made mask, which
# for a single token fits a cache of any length. For other models, the remaining forms are tried in turn.
Mask = Callable[[int, int, int], torch.Tensor | None]
MASKS: tuple[Mask, ...] = (
    lambda batch, tokens, _: torch.zeros(batch, 1, tokens, tokens, dtype=DTYPE, device="meta"),
    lambda batch, _, context: torch.ones(batch, context, dtype=torch.long, device="meta"),
    lambda *_: None,
)


def main() -> None:
    transformers.logging.set_verbosity_error()
    request = json.load(sys.stdin)
    file, with_variants = request.pop("file"), request.pop("with_variants")
    try:
        traced = _traced(ModelSettings(**request), file, with_variants)
    except BadInput as error:
        sys.exit(" ".join(str(error).split()))
    except Exception as error:  # A model's code may raise any error about its config.
        sys.exit(f"transformers cannot build or run it: {type(error).__name__}: {' '.join(str(error).split())[:400]}")
    print("\n" + json.dumps(asdict(traced)))


def _traced(settings: ModelSettings, file: str | None, with_variants: bool) -> Traced:
    if settings.serving and settings.phase == "train":
        raise BadInput("serving is inference, so it has no train phase; use prefill or decode")
    fields, notes = configs.load(settings.config, file)
    config = configs.make(fields)
    has_experts, nested = configs.check_experts(fields), bool(notes)
    longest = configs.size(config, "max_position_embeddings") or USUAL_SEQ
    seq = settings.seq or min(USUAL_SEQ, longest)
    quantization = read_quantization(fields.get("quantization_config"))
    if quantization and not settings.serving:
        notes.append(f"Its quantization_config ({quantization.title}) is ignored; --serving applies it.")
        quantization = None
    elif quantization:
        notes.append(f"Its layers' weights are quantised to {quantization.title}.")
    model, gemms, more = _run(config, settings, seq, nested, quantization)
    if has_experts and not any("expert" in gemm.name or "moe" in gemm.name for gemm in gemms):
        raise BadInput("the config has experts, but the model that transformers builds from it runs none")
    variants = []
    for what, change in nearby.changes(config, settings.tp) if with_variants else ():
        with suppress(Exception):  # Skip any size that this architecture does not allow.
            _, changed, _ = _run(configs.make({**fields, **change}), settings, seq, nested, quantization)
            words = ", ".join(
                f"{name} {configs.size(config, name) or 'unset'} -> {size}" for name, size in change.items()
            )
            if changed != gemms:
                variants.append(Variant(what, words, changed))
    parameters = sum(weight.numel() for weight in model.parameters())
    return Traced(
        type(model).__name__, parameters, seq, gemms, variants, notes + more + configs.defaults_used(fields, config)
    )


def _build(config: Any) -> Any:
    kind = configs.model_class(config)
    config._attn_implementation = "eager"
    with torch.device("meta"):
        model = kind._from_config(config, dtype=DTYPE, attn_implementation="eager").eval()
    if any("expert" in name for name, _ in model.named_modules()):
        # A model with its own loop over the experts refuses this, and then fails in its forward pass.
        with suppress(ValueError, AttributeError):
            model.set_experts_implementation("grouped_mm")
    if "input_ids" not in inspect.signature(model.forward).parameters:
        raise BadInput(f"{kind.__name__} takes no tokens; only text decoders and encoders are covered")
    return model


def _run(
    config: Any, settings: ModelSettings, seq: int, needs_head: bool, quantization: Quantization | None
) -> tuple[Any, list[Gemm], list[str]]:
    heads = configs.size(config, "num_attention_heads") or settings.tp
    if heads % settings.tp:
        raise BadInput(f"its {heads} attention heads cannot be split over {settings.tp} devices")
    head_size = configs.size(config, "head_dim") or getattr(config, "hidden_size", 0) // heads
    vocabulary, key_heads = getattr(config, "vocab_size", 0), configs.size(config, "num_key_value_heads") or heads
    model, chosen = _build(config), configs.size(config, "num_experts_per_tok") or 1
    layout = Layout(settings.tp, vocabulary, key_heads * head_size, head_size, chosen)
    recorder = Recorder(model, layout, quantization.weight_type if quantization else lambda _: None)
    decoding = settings.phase == "decode"
    errors = []
    for mask in MASKS:
        try:
            with torch.no_grad():
                cache = _cache_of(model, settings.batch, seq - 1, mask) if decoding else None
                recorder.reset()
                with recorder:
                    tokens = 1 if decoding else seq
                    _forward(model, settings.batch, tokens, seq, mask, cache=cache, use_cache=decoding)
            if decoding and recorder.gemms()[0].m != settings.batch:
                raise ValueError("the mask was taken for the input, so more than one token ran")
            break
        except (RuntimeError, ValueError, IndexError) as error:
            errors.append(error)
    else:
        raise errors[0]
    gemms = recorder.gemms()
    if needs_head and model.get_output_embeddings() is None:
        tokens *= settings.batch
        gemms.append(Gemm("lm_head", 1, tokens, config.hidden_size, -(-vocabulary // settings.tp), 1, "nt"))
    if not gemms:
        raise BadInput("the model multiplies no matrices")
    notes = ["Its convolutions are not counted."] if recorder.convolutions else []
    if settings.phase == "train":
        return model, with_backward(gemms), notes
    served, changes = serving.as_served(gemms, _architecture(config, settings, needs_head or model.can_generate()))
    if settings.serving:
        notes.append(f"As inference engines run it: {'; '.join(changes) or 'no shape differs'}.")
        return model, served, notes
    if changes:
        notes.append(f"Inference engines run other shapes, which --serving lists: {'; '.join(changes)}.")
    return model, gemms, notes


def _architecture(config: Any, settings: ModelSettings, generates: bool) -> serving.Architecture:
    """Collect the sizes that decide how a model is served, for one device of the tensor-parallel group."""
    heads = configs.size(config, "num_attention_heads") or settings.tp
    key_heads = configs.size(config, "num_key_value_heads") or heads
    if configs.size(config, "multi_query") and not configs.size(config, "new_decoder_architecture"):
        key_heads = 1
    latent = [
        configs.size(config, name) for name in ("kv_lora_rank", "qk_nope_head_dim", "qk_rope_head_dim", "v_head_dim")
    ]
    return serving.Architecture(
        sequences=settings.batch,
        heads=heads // settings.tp,
        key_heads=max(1, key_heads // settings.tp),
        logits=-(-getattr(config, "vocab_size", 0) // settings.tp) if generates else None,
        latent=serving.Latent(*latent) if settings.phase == "decode" and None not in latent else None,
    )


def _cache_of(model: Any, batch: int, tokens: int, mask: Mask) -> Any:
    if getattr(model.config, "is_encoder_decoder", False):
        raise BadInput("decode is covered only for models that are a decoder alone; use prefill or train")
    output = _forward(model, batch, tokens or 1, tokens or 1, mask, use_cache=True)
    cache = next((output[name] for name in CACHE_NAMES if output.get(name) is not None), None)
    if cache is None:
        raise BadInput(f"{type(model).__name__} keeps no cache, so it has no decode phase; use prefill or train")
    return cache if tokens else None


def _forward(
    model: Any, batch: int, tokens: int, context: int, make_mask: Mask, cache: Any = None, **given: Any
) -> Any:
    ids = torch.zeros(batch, tokens, dtype=torch.long, device="meta")
    mask = make_mask(batch, tokens, context)
    given |= {"input_ids": ids, "attention_mask": mask}
    if getattr(model.config, "is_encoder_decoder", False):
        given |= {"decoder_input_ids": ids, "decoder_attention_mask": mask}
    accepted = inspect.signature(model.forward).parameters
    if cache is not None:
        if not (names := [name for name in CACHE_NAMES if name in accepted]):
            raise BadInput(f"{type(model).__name__} takes its cache under an unknown name; use prefill or train")
        given[names[0]] = cache
    return model(
        **{name: value for name, value in given.items() if name in accepted or (name == "use_cache" and value)}
    )
