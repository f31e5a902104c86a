"""Operations that train."""

from pathlib import Path

import pytest
import torch
from torch import nn

import flopline as api

QUICK = {"device": "cpu", "threads": 1, "protocol": {"seconds": 0.003, "warmup_seconds": 0}}


def inputs(*, rows=24, dtype):
    return torch.randn(rows, 16, dtype=dtype, requires_grad=True), torch.randn(16, dtype=dtype, requires_grad=True)


def scaled(x, weight):
    return x * weight


scale = api.Operation(inputs, scaled)


def with_backward(backward, forward=scaled):
    class Function(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, weight):
            ctx.save_for_backward(x, weight)
            return forward(x, weight)

        @staticmethod
        def backward(ctx, incoming):
            return backward(incoming, *ctx.saved_tensors)

    return lambda x, weight: Function.apply(x, weight)


def right(g, x, weight):
    return g * weight, (g * x).sum(0)


def as_if_contiguous(g):
    return g.as_strided(g.shape, (g.shape[1], 1))


def with_a_global():
    last = {}

    def forward(x, weight):
        last["x"] = x
        return x * weight

    return with_backward(lambda g, x, weight: right(g, last["x"], weight), forward)


def overwriting(g, x, weight):
    of_weight = (g * x).sum(0)
    return g.contiguous().mul_(weight), of_weight


FAULTS = [
    (with_backward(lambda g, x, w: (1.02 * g * w, (g * x).sum(0))), "the gradient of x has"),
    (with_backward(lambda g, x, w: (g * w, None)), "the gradient of weight is missing"),
    (lambda x, weight: (x * weight).detach(), "the gradient of x is missing"),
    (lambda x, weight: x.detach().numpy() * weight.detach().numpy(), "the gradient of x is missing"),
    (with_backward(lambda g, *saved: right(as_if_contiguous(g), *saved)), "check: expanded gradient"),
    (with_backward(lambda g, *saved: right(as_if_contiguous(g) if g.stride(1) else g, *saved)), "transposed gradient"),
    (with_a_global(), "check: two forward passes"),
    (with_backward(overwriting), "changed an incoming gradient"),
    (with_backward(right, lambda x, weight: x.data.mul_(weight).clone()), r"changed an operand .*\(x\)"),
]


@pytest.mark.parametrize("dtype", ["float64", "float32", "bfloat16", "float16"])
def test_a_right_backward_pass_passes(dtype):
    api.check(scale, with_backward(right), dtype=dtype, backward=[False, True], **QUICK)


@pytest.mark.parametrize("backward", [False, True])
@pytest.mark.parametrize(("kernel", "words"), FAULTS)
def test_a_fault_of_the_backward_pass_is_named(kernel, words, backward):
    with pytest.raises(api.WrongOutput, match=words):
        api.check(scale, kernel, backward=backward, **QUICK)


@pytest.mark.slow
def test_one_token_among_thousands_is_missed_in_a_weights_gradient():
    kernel = with_backward(lambda g, x, w: (g * w, (g * x)[:-1].float().sum(0).to(w.dtype)))
    with pytest.raises(api.WrongOutput, match=r"the gradient of weight .*check: gradient of one row"):
        api.check(scale, kernel, [{"rows": 32768}], dtype="bfloat16", **QUICK)


@pytest.mark.slow
def test_the_incoming_gradients_may_be_scratch():
    [result] = api.run(scale.replace(scratch="grad"), with_backward(overwriting), backward=True, **QUICK)
    assert result.status == "ok", result.reason


def test_a_gradient_that_is_zero_by_its_mathematics_is_held_to_the_references_noise():
    shifted = api.Operation(inputs, lambda x, shift: (x + shift.sum()).softmax(-1))
    api.check(shifted, lambda x, shift: (x + shift.sum()).log_softmax(-1).exp(), **QUICK)
    with pytest.raises(api.WrongOutput, match="the gradient of shift"):
        api.check(shifted, lambda x, shift: x.softmax(-1) + 1e-3 * (shift.sum() - shift.sum().detach()), **QUICK)


def counts_backward_passes(a, b):
    call = lambda: (output := a @ b).register_hook(note) and output  # noqa: E731

    def note(_):
        call.info["passes"] += 1

    call.info = {"passes": 0}
    return call


@pytest.mark.slow
def test_backward_true_times_and_counts_both_passes():
    product = api.Operation(lambda: (torch.randn(8, 4), torch.randn(4, 2)), lambda a, b: a @ b)
    settings = {**QUICK, "protocol": {"calls": 50, "warmup_calls": 0}}
    [forward] = api.run(product, "reference", **settings)
    [both] = api.run(product, counts_backward_passes, backward=True, **settings)
    assert (forward.flops, both.flops) == (128, 3 * 128) and both.info["passes"] >= 50
    assert "backward" not in forward.case and both.case["backward"] is True and both.details["gradients"] == ["a", "b"]
    assert api.run(product.replace(flops=lambda: 10), backward=True, **settings)[0].flops == 30


@pytest.mark.slow
def test_by_default_only_the_forward_pass_is_timed():
    trained = api.Operation(lambda: [torch.randn(4, 4, requires_grad=True) for _ in "ab"], lambda a, b: a @ b)
    [result] = api.run(trained, counts_backward_passes, **{**QUICK, "protocol": {"calls": 50, "warmup_calls": 0}})
    assert result.status == "ok" and 0 < result.info["passes"] < 5


@pytest.mark.slow
def test_a_wrong_backward_pass_gets_no_time_anywhere():
    kernel = with_backward(lambda g, x, w: (g * w, (g * x).mean(0)))

    def tunable(x, weight, *, block=1):
        return kernel(x, weight)

    assert api.run(scale, tunable, **QUICK)[0].status == "wrong"
    assert api.ab(scale, "reference", tunable, **QUICK)[0].verdict == "broke"
    assert api.tune(scale, tunable, {"block": [1, 2]}, **QUICK)[0]["best"] is None


def test_an_operation_may_have_its_own_field_named_backward():
    own = api.Operation(lambda: torch.randn(8), lambda x, *, backward: x.flip(0) if backward else x)
    api.check(own, lambda x: x.numpy()[::-1].copy(), [{"backward": True}], **QUICK)


KERNELBENCH = """
import torch

class Model(torch.nn.Linear):
    pass

get_inputs, get_init_inputs = lambda: [torch.randn(8, 16)], lambda: [16, 4]
"""
SOLUTION = """
class ModelNew(Model):
    def forward(self, x):
        return x @ self.weight.T + self.bias{}
"""


@pytest.mark.slow
def test_a_kernelbench_problem_has_the_gradients_of_its_weights_checked(flopline):
    for name, text in {"p": KERNELBENCH, "right": SOLUTION.format(""), "wrong": SOLUTION.format(".detach()")}.items():
        Path(f"{name}.py").write_text(text)
    results = flopline.run("p.py", "kernels=[reference,right.py,wrong.py]", "backward=[false,true]").json
    assert [one["status"] for one in results] == ["ok"] * 5 + ["wrong"] and "gradient of bias" in results[5]["reason"]
    assert results[3]["flops"] == 3 * results[0]["flops"]


def test_a_modules_weights_are_matched_by_name_or_else_by_order():
    torch.manual_seed(0)
    layer, renamed = nn.Linear(16, 8), nn.Sequential(nn.Linear(16, 8))
    renamed[0].load_state_dict(layer.state_dict())
    operation = api.Operation.from_call(layer, torch.randn(4, 16, requires_grad=True))
    for kernel in (renamed, lambda x: layer(x)):
        api.check(operation, kernel, **QUICK)
    renamed[0].bias.register_hook(lambda gradient: 2 * gradient)
    with pytest.raises(api.WrongOutput, match="the gradient of bias"):
        api.check(operation, renamed, **QUICK)
    assert layer.weight.grad is None
