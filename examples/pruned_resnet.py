"""A whole pruned ResNet-50 against its dense self, and how far pruning moved its output.

python examples/pruned_resnet.py [--sparsity 0.9] [--weights model.safetensors]
flopline run family=examples.pruned_resnet.pruned_resnet 'kernels=[reference,examples.pruned_resnet.sparsified]'
"""

import argparse
import copy
import functools
from collections import OrderedDict

import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

import flopline

RESNET_50 = (3, 4, 6, 3)  # These are the numbers of blocks in the four stages.


class Bottleneck(nn.Module):
    def __init__(self, channels, inner, stride):
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(channels, inner, 1, bias=False), nn.BatchNorm2d(inner)
        self.conv2, self.bn2 = nn.Conv2d(inner, inner, 3, stride, padding=1, bias=False), nn.BatchNorm2d(inner)
        self.conv3, self.bn3 = nn.Conv2d(inner, 4 * inner, 1, bias=False), nn.BatchNorm2d(4 * inner)
        self.downsample = nn.Identity()
        if channels != 4 * inner:
            projection = nn.Conv2d(channels, 4 * inner, 1, stride, bias=False)
            self.downsample = nn.Sequential(projection, nn.BatchNorm2d(4 * inner))

    def forward(self, x):
        out = self.bn1(self.conv1(x)).relu_()
        out = self.bn2(self.conv2(out)).relu_()
        return self.bn3(self.conv3(out)).add_(self.downsample(x)).relu_()


def resnet(blocks):
    """The layers have the names that torchvision and timm give them, so that their checkpoints load."""
    layers = OrderedDict(
        conv1=nn.Conv2d(3, 64, 7, stride=2, padding=3, bias=False),
        bn1=nn.BatchNorm2d(64),
        relu=nn.ReLU(inplace=True),
        maxpool=nn.MaxPool2d(3, stride=2, padding=1),
    )
    channels = 64
    for stage, count in enumerate(blocks):
        inner = 64 * 2**stage
        first = Bottleneck(channels, inner, stride=2 if stage else 1)
        channels = 4 * inner
        others = [Bottleneck(channels, inner, stride=1) for _ in range(count - 1)]
        layers[f"layer{stage + 1}"] = nn.Sequential(first, *others)
    layers.update(avgpool=nn.AdaptiveAvgPool2d(1), flatten=nn.Flatten(), fc=nn.Linear(channels, 1000))
    return nn.Sequential(layers)


def weights_of(model):
    return [layer.weight for layer in model.modules() if isinstance(layer, nn.Conv2d | nn.Linear)]


@functools.cache  # The reference is called many times, and must not build its model in each.
def pruned_model(sparsity, blocks, weights, dtype):
    with torch.device("cpu"):  # Flopline first tries the reference with torch's meta device as the default.
        return new_pruned_model(sparsity, blocks, weights, dtype)


def new_pruned_model(sparsity, blocks, weights, dtype):
    """Prune every layer by magnitude. Without a checkpoint, the weights are seeded random numbers."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        model = resnet(blocks).eval().requires_grad_(False)
        if weights:
            from safetensors.torch import load_file

            model.load_state_dict(load_file(weights))
        else:
            for weight in weights_of(model):
                nn.init.kaiming_normal_(weight)
    for weight in weights_of(model):
        if zeros := round(sparsity * weight.numel()):
            weight[weight.abs() <= weight.abs().flatten().kthvalue(zeros).values] = 0
    return model.to(dtype)


def inputs(*, batch, side, dtype):
    return [torch.randn(batch, 3, side, side, dtype=dtype)]


def reference(images, *, sparsity, dtype, blocks=RESNET_50, weights=None):
    """The pruned model in torch's dense layers, which multiply its zeros too."""
    return pruned_model(sparsity, blocks, weights, dtype)(images)


def flops(*, batch, side, sparsity, blocks=RESNET_50):
    """Only the non-zeros count, for the dense kernels too."""
    with torch.device("meta"), FlopCounterMode(display=False) as counter:
        resnet(blocks).eval()(torch.empty(batch, 3, side, side))
    return (1 - sparsity) * counter.get_total_flops()


CASE = {"batch": 1, "side": 224, "sparsity": 0.9}
pruned_resnet = flopline.Operation(inputs, reference, cases=[CASE], name="pruned_resnet", flops=flops)


def sparsified(images, *, sparsity, dtype, blocks=RESNET_50, weights=None):
    model = flopline.sparsify(pruned_model(sparsity, blocks, weights, dtype))
    model(images)  # In its first call, each layer packs its weight and chooses its kernel.
    return lambda: model(images)


def channels_last(images, *, sparsity, dtype, blocks=RESNET_50, weights=None):
    """The dense model in the memory format that torch's convolutions prefer, which makes it a stronger rival."""
    model = copy.deepcopy(pruned_model(sparsity, blocks, weights, dtype)).to(memory_format=torch.channels_last)
    return lambda: model(images.contiguous(memory_format=torch.channels_last))


def output_change(*, batch, side, sparsity, blocks=RESNET_50, weights=None):
    """Return the relative distance of the pruned model's logits from the unpruned one's, on random images."""
    images = torch.randn(batch, 3, side, side, generator=torch.Generator().manual_seed(0))
    before, after = (pruned_model(level, blocks, weights, torch.float32)(images) for level in (0, sparsity))
    return float((after - before).norm() / before.norm())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--sparsity", type=float, default=CASE["sparsity"])
    parser.add_argument("--weights", help="a ResNet-50 checkpoint of torchvision or timm, as .safetensors")
    case = {**CASE, **{name: value for name, value in vars(parser.parse_args()).items() if value is not None}}
    print(flopline.run(pruned_resnet, ["reference", channels_last, sparsified], [case], device="cpu"))
    print(f"Pruning moved the logits by {output_change(**case):.0%} of their norm.")
    print("The check holds each kernel to the pruned model. Whether that model is still accurate is for you to test.")
