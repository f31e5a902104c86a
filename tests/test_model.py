"""`flopline model`. FLOPs are held against formulas, in this process, which spares importing transformers again."""

import json
from pathlib import Path

import pytest

from flopline.errors import BadInput
from flopline.results.verdicts import Interval
from flopline.workloads.models import advice, build
from flopline.workloads.models.spec import Gemm
from flopline.workloads.shapes import ModelSettings

SIZES = {
    "hidden_size": 2560,
    "num_hidden_layers": 2,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "vocab_size": 1001,
}
QWEN = {"model_type": "qwen3", **SIZES, "head_dim": 128, "intermediate_size": 9728}
MIXTRAL = {
    "model_type": "mixtral",
    **SIZES,
    "intermediate_size": 1024,
    "num_local_experts": 8,
    "num_experts_per_tok": 2,
}
TINY = {"model_type": "gpt2", "n_embd": 128, "n_layer": 2, "n_head": 2, "vocab_size": 1001}


@pytest.fixture
def traced(tmp_path):
    def go(config, variants=False, **settings):
        (tmp_path / "config.json").write_text(json.dumps(config))
        return build._traced(ModelSettings(config="c", **settings), str(tmp_path / "config.json"), variants)

    return go


def flops(found):
    return sum(gemm.flops for gemm in found.gemms)


def shapes(found):
    return {gemm.name.rpartition(".")[2]: (gemm.batch, gemm.m, gemm.k, gemm.n) for gemm in found.gemms}


def grouped_query(tokens, context, head, mlp_weights, h=2560):
    """Of two layers with 32 heads and 8 key heads, and of the output layer."""
    return (
        2 * tokens * (2 * (h * (32 + 8 + 8) * head + 32 * head * h + 2 * 32 * context * head + mlp_weights) + h * 1001)
    )


def test_gpt2(traced):
    b, s, h = 2, 100, 768
    found = traced({"model_type": "gpt2"}, batch=b, seq=s)
    assert flops(found) == 12 * (24 * b * s * h * h + 4 * b * s * s * h) + 2 * b * s * h * 50257
    assert flops(traced({"model_type": "gpt2"}, batch=b, seq=s, phase="train")) == 3 * flops(found)
    assert shapes(found)["attn (scores)"] == (24, s, 64, s) and found.parameters == 124_439_808


def test_bert(traced):
    s, h = 128, 768
    layers = 12 * (24 * s * h * h + 4 * s * s * h)
    assert flops(traced({"model_type": "bert"}, seq=s)) == layers + 2 * s * h * (h + 30522)
    assert flops(traced({"model_type": "bert", "architectures": ["BertModel"]}, seq=s)) == layers + 2 * h * h
    with pytest.raises(BadInput, match="no decode phase"):
        traced({"model_type": "bert"}, phase="decode")


def test_grouped_queries_and_a_head_size_of_their_own(traced):
    found = traced(QWEN, seq=64)
    assert flops(found) == grouped_query(64, 64, 128, 3 * 2560 * 9728)
    assert sum(shapes(found)[f"{x}_proj"][3] for x in "qkv") == 6144 and shapes(found)["o_proj"][2] == 4096
    assert flops(traced(QWEN, batch=3, seq=500, phase="decode")) == grouped_query(3, 500, 128, 3 * 2560 * 9728)


@pytest.mark.parametrize(("tokens", "phase"), [(64, "prefill"), (37, "prefill"), (1, "decode")])
def test_experts_share_the_tokens(traced, tokens, phase):
    seq = 9 if phase == "decode" else tokens
    found = traced({"model_type": "unknown_wrapper", "text_config": MIXTRAL}, seq=seq, phase=phase)
    assert flops(found) == grouped_query(tokens, seq, 80, 2560 * 8 + 2 * 3 * 2560 * 1024)
    assert {g.m for g in found.gemms if "experts" in g.name} == {64: {16}, 37: {9, 10}, 1: {1}}[tokens]


def test_experts_under_other_names(traced):
    inner = {**SIZES, "enable_moe_block": True, "num_experts": 16, "top_k_experts": 4, "moe_intermediate_size": 96}
    found = traced({"model_type": "gemma4", "text_config": {"model_type": "gemma4_text", **inner}}, seq=32)
    assert [shapes(found)[f"experts ({part})"] for part in ("up", "down")] == [(1, 8, 2560, 192), (1, 8, 96, 2560)]
    every_token_everywhere = {"model_type": "llama4_text", **SIZES, "num_local_experts": 16, "num_experts_per_tok": 1}
    assert shapes(traced(every_token_everywhere, seq=32))["experts (up)"][:2] == (1, 2)


def test_tensor_parallel(traced):
    split = shapes(traced(QWEN, seq=8, tp=16))
    assert [split[name][2:] for name in ("q_proj", "k_proj", "o_proj", "up_proj", "down_proj", "lm_head")] == [
        *((2560, 256), (2560, 128), (256, 2560), (2560, 608), (608, 2560), (2560, 63))
    ]
    assert split["self_attn (scores)"][0] == 2
    experts = shapes(traced(MIXTRAL, seq=8, tp=2))
    assert [experts[name][2:] for name in ("gate", "experts (up)", "experts (down)")] == [
        (2560, 8),
        (2560, 1024),
        (512, 2560),
    ]
    with pytest.raises(BadInput, match="32 attention heads"):
        traced(QWEN, tp=3)


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ({**QWEN, "num_experts": 8, "top_k_experts": 2}, "has no experts"),
        ({**MIXTRAL, "num_experts_per_tok": None, "top_k_experts": 2}, "lacks num_experts_per_tok"),
        ({"hidden_size": 8}, "no model_type"),
        ({"model_type": "mine", "auto_map": {"AutoConfig": "code.Config"}}, "never runs"),
        ({"model_type": "resnet"}, "takes no tokens"),
    ],
)
def test_a_config_that_cannot_be_trusted_is_refused(traced, config, words):
    with pytest.raises(BadInput, match=words):
        traced({name: value for name, value in config.items() if value is not None})


def test_nearby_sizes_never_shrink_the_model(traced):
    found = traced({**TINY, "n_inner": 500}, variants=True, seq=8)
    changes = [variant.change for variant in found.variants]
    assert changes == ["vocab_size 1001 -> 1024", "n_inner 500 -> 512", "n_head 2 -> 1"]
    [(old, new)] = advice.changed_pairs(found.gemms, found.variants[0].gemms)
    assert (old.name, old.n, new.n) == ("lm_head", 1001, 1024)


def test_advice_needs_confirming_and_counts_over_all_gemms():
    head, rest = Gemm("head", 1, 1, 1, 1, 1, "nt"), Gemm("rest", 1, 1, 1, 1, 3, "nt")
    sure, unsure = (advice.gain([(head, Interval(0.6, 0.5, high))], {head: 1.0, rest: 1.0}) for high in (0.8, 1.1))
    assert (sure.share, sure.low, sure.confirmed, unsure.confirmed) == (0.1, pytest.approx(0.05), True, False)


def test_the_command_measures_advises_and_is_a_preset(flopline):
    Path("my model").mkdir()
    Path("my model/config.json").write_text(json.dumps({**TINY, "auto_map": {"AutoConfig": "code.Config"}}))
    Path("my model/code.py").write_text("raise SystemExit('it ran')")
    Path("picky.py").write_text(
        "import time\ndef kernel(a, b):\n"
        "    return lambda: (time.sleep(0.03 if b.shape[-1] % 2 else 0.001), a @ b)[1]\n"
    )
    settings = ["my model", "--seq", "8", "device=cpu", "threads=1", "protocol.calls=2"]
    outcome = flopline("model", *settings, "gemm.kernels=picky.kernel")
    assert outcome.status == 0 and "Advice: change vocab_size 1001 -> 1024" in outcome.stdout, outcome
    listed = flopline("model", *settings, "--list", "--json").json
    assert listed[-1] == {"name": "lm_head", "batch": 1, "m": 8, "k": 128, "n": 1001, "count": 1}
    preset = flopline.listed("gemm", "gemm=model", "gemm.model.config=my model", "gemm.model.seq=8")
    assert [row["flops"] for row in preset] == [2 * row["batch"] * row["m"] * row["k"] * row["n"] for row in listed]


def test_a_gemm_that_is_too_large_is_named(flopline):
    Path("c.json").write_text(json.dumps({**TINY, "vocab_size": 2 * 10**9}))
    text = flopline("model", "c.json", "--seq", "8", "--no-advice", "device=cpu", "protocol.calls=1").stdout
    assert "total is incomplete" in text and "lm_head, 8 x 128 x 2000000000: out_of_memory" in text


def test_messages(flopline, monkeypatch):
    Path("broken.json").write_text(json.dumps({**TINY, "n_head": 3}))
    flopline("model", "broken.json", "--list").refused("broken.json", "divisible")
    flopline("model", "absent.json").refused("absent.json does not exist")
    monkeypatch.setattr("flopline.workloads.models.spec.find_spec", lambda _: None)
    flopline("model", "broken.json").refused("pip install '.[models]'")
