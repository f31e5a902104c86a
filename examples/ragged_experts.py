"""The experts of a mixture: each multiplies its own number of tokens, which may be none, by its own weight.

flopline run family=examples.ragged_experts.ragged_experts 'kernels=[reference,examples.ragged_experts.padded]'
"""

import torch

import flopline


def inputs(*, tokens, width, hidden, dtype):
    """`tokens` has one count for each expert. Both operands are lists of tensors."""
    groups = [torch.randn(count, width, dtype=dtype) for count in tokens]
    weights = [torch.randn(width, hidden, dtype=dtype) for _ in tokens]
    return groups, weights


def reference(groups, weights):
    return torch.cat([group @ weight for group, weight in zip(groups, weights, strict=True)])


ragged_experts = flopline.Operation(
    inputs,
    reference,
    cases=[
        {"tokens": [33, 0, 7, 64, 1, 23], "width": 128, "hidden": 256},
        {"tokens": [2, 1, 0, 0, 3, 17, 1, 1], "width": 256, "hidden": 128},
    ],
    static=["weights"],
)


def padded(groups, weights):
    """Pad every group to the longest, and make one batched product. Padding earns no FLOPs."""
    stacked = torch.stack(weights)

    def call():
        products = torch.bmm(torch.nn.utils.rnn.pad_sequence(groups, batch_first=True), stacked)
        return torch.cat([product[: len(group)] for product, group in zip(products, groups, strict=True)])

    return call


# Flopline calls each of the following kernels `wrong`.


def loses_count_at_an_empty_expert(groups, weights):
    """The groups after an empty one meet the weight of the expert before their own."""
    with_tokens = [group for group in groups if len(group)]
    return reference(with_tokens, weights[: len(with_tokens)])


def misses_one_token_beyond_a_tile(groups, weights):
    """A group that is one token longer than its whole tiles of 16 gets zeros for that token."""
    products = [group @ weight for group, weight in zip(groups, weights, strict=True)]
    for product in products:
        if len(product) > 16 and len(product) % 16 == 1:
            product[-1] = 0
    return torch.cat(products)
