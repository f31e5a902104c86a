"""Pruned matrices in the shapes and layout of DLMC, for running without its download."""

import zlib
from collections.abc import Iterator
from itertools import product
from pathlib import Path

import numpy as np

from flopline.families.sparse.datasets import layout, smtx

Layer = tuple[str, int, int, int | None]  # The fields are the name, rows, columns and the dense operand's width.


def rn50_layers() -> Iterator[Layer]:
    """Yield ResNet-50's convolutions, flattened for im2col, under the names that DLMC uses."""
    yield "initial_conv", 64, 147, 112**2
    channels_in, side_in = 64, 56
    for group, (blocks, inner, side) in enumerate([(3, 64, 56), (4, 128, 28), (6, 256, 14), (3, 512, 7)], 1):
        first = f"block_group_projection_block_group{group}"
        yield f"bottleneck_projection_{first}", 4 * inner, channels_in, side**2
        for block in [first, *(f"block_group{group}_{index}_1" for index in range(1, blocks))]:
            yield f"bottleneck_1_{block}", inner, channels_in, side_in**2
            yield f"bottleneck_2_{block}", inner, 9 * inner, side**2
            yield f"bottleneck_3_{block}", 4 * inner, inner, side**2
            channels_in, side_in = 4 * inner, side
    yield "final_dense", 1000, 2048, 1


def transformer_layers(method: str) -> Iterator[Layer]:
    suffix = "_fully_connected" if method in ("magnitude_pruning", "random_pruning") else ""
    for (stack, kinds), index in product([("encoder", ["self"]), ("decoder", ["self", "encdec"])], range(6)):
        body = f"body_{stack}_layer_{index}"
        for kind, part in product(kinds, ["q", "k", "v", "output_transform"]):
            yield f"{body}_{kind}_attention_multihead_attention_{part}{suffix}", 512, 512, None
        yield f"{body}_ffn_conv1{suffix}", 2048, 512, None
        yield f"{body}_ffn_conv2{suffix}", 512, 2048, None
    embedding = "symbol_modality_33288_512_shared_" + ("" if suffix else "weights_0_aux")
    yield embedding, 33288, 512, None


def generate(folder: Path, selection: layout.Selection) -> None:
    (folder / layout.GENERATED_MARK).write_text("Generated in the shapes of DLMC; not the real matrices.\n")
    (folder / layout.WIDTHS).write_text("".join(f"{name},{width}\n" for name, _, _, width in rn50_layers()))
    layers = rn50_layers() if selection.model == "rn50" else transformer_layers(selection.method)
    for name, rows, cols, _ in layers:
        if not selection.wants(name, rows, cols):
            continue
        random = np.random.default_rng(zlib.crc32(name.encode()))
        magnitudes = np.abs(random.standard_normal((rows, cols), np.float32))
        if selection.method != "random_pruning":
            # Trained layers have strong and weak channels, so pruning by magnitude leaves uneven rows.
            magnitudes *= random.lognormal(0, 0.25, (rows, 1)) * random.lognormal(0, 0.15, cols)
        largest_first = np.argsort(-magnitudes, axis=None, kind="stable")
        for sparsity, place in zip(dict.fromkeys(selection.sparsities), selection.folders(), strict=True):
            kept = np.sort(largest_first[: int(rows * cols * (1 - sparsity))])
            offsets = np.searchsorted(kept, np.arange(rows + 1) * cols).astype(np.int32)
            pattern = smtx.Pattern(rows, cols, offsets, (kept % cols).astype(np.int32))
            smtx.write(folder / place / f"{name}.smtx", pattern)
