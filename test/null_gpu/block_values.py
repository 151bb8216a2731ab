"""Runs on the null GPU with values: one compiled block in each number format, against float32."""

import json
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from dreamzero_ros.model.block import ForwardContext, LayerContext
from dreamzero_ros.model.cache import KeysValues
from dreamzero_ros.model.rope import rotation
from dreamzero_ros.policy.loading import read_checkpoint
from dreamzero_ros.policy.pipeline import Pipeline
from dreamzero_ros.runtime.planning import RunPlan
from dreamzero_ros.schema.options import ModelOptions
from dreamzero_ros.schema.runtime import MemoryPlan
from support.wide import BACKBONE, write_wide_checkpoint

GRID = (6, 11)
"""A denoising pass then has 157 tokens, which end inside the second tile of NVFP4's scales."""
FRAME_TOKENS = GRID[0] * GRID[1]
ACTIONS = 24
HEADS = (BACKBONE.num_heads, BACKBONE.head_dim)
PASSES = ((0, 1, True), (1, 2, False), (1, 2, True), (3, 2, False))
"""The start frame, the number of frames, and whether it is a prefill, as in two chunks."""


def load(folder, device, memory):
    """The DiT as the product holds and compiles it."""
    checkpoint = read_checkpoint(ModelOptions(checkpoint=folder, device=device))
    plan = RunPlan(MemoryPlan.parse(memory), "blocks" if device == "cuda" else "none")
    return Pipeline.from_checkpoint(checkpoint, [torch.device(device)], plan).networks.transformer


@torch.no_grad()
def run_block(transformer, memory):
    """What the first block adds to its tokens, in all passes."""
    block, like = transformer.layers[0], transformer.patch_embedding.weight
    generator = torch.Generator().manual_seed(0)

    def draw(*shape):
        return torch.randn(shape, generator=generator).bfloat16().to(like)

    cache = transformer.new_cache(FRAME_TOKENS, MemoryPlan.parse(memory).cache8)[0]
    text, image = (KeysValues(draw(1, rows, *HEADS), draw(1, rows, *HEADS)) for rows in (128, 257))
    added = []
    for start_frame, frames, prefill in PASSES:
        actions = 0 if prefill else ACTIONS
        tables = rotation(BACKBONE.head_dim, start_frame, (frames, *GRID), actions, like.device)
        tokens = torch.arange(len(tables.cos), device=like.device)
        is_robot = tokens[:, None] >= frames * FRAME_TOKENS
        context = ForwardContext(draw(1, 2, 6, BACKBONE.dim), tables, is_robot, prefill)
        x = draw(1, len(tokens), BACKBONE.dim)
        y = block(x, context, [LayerContext(cache, start_frame * FRAME_TOKENS, text, image)])
        added.append((y.cpu().float() - x.cpu().float())[0])
    return torch.cat(added)


def misplace_scales(transformer):
    """A planted fault: in one matrix, each scale moves to its neighbour's place."""
    scales = transformer.layers[0].ffn[2].weight.scale
    codes = scales.view(torch.uint8) if scales.itemsize == 1 else scales
    codes.copy_(codes.roll(1))


def measure(folder, memory, exact):
    """Relative errors: of the compiled block, of the CPU's emulation, and with the fault."""

    def error(transformer):
        return float((run_block(transformer, memory) - exact).norm() / exact.norm())

    compiled = load(folder, "cuda", memory)
    errors = {"compiled": error(compiled), "emulated": error(load(folder, "cpu", memory))}
    if MemoryPlan.parse(memory).weights:
        misplace_scales(compiled)
        errors["faulty"] = error(compiled)
    return errors


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        # Sharper attention would magnify each format's rounding, behind which a fault can hide.
        folder = write_wide_checkpoint(Path(scratch, "wide"), layers=1, query_gain=1)
        exact = run_block(load(folder, "cpu", "resident"), "resident")
        print(json.dumps({memory: measure(folder, memory, exact) for memory in sys.argv[1:]}))
