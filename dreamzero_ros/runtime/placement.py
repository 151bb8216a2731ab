"""Carrying out a plan: the weights onto their device, the kernels, and a runner for each branch."""

from collections.abc import Mapping

import torch
from torch import Tensor

from dreamzero_ros.model.cache import Branch
from dreamzero_ros.model.loading import fill
from dreamzero_ros.model.networks import Networks
from dreamzero_ros.model.shards import Stored
from dreamzero_ros.model.transformer import Transformer
from dreamzero_ros.runtime.attention import sage_attention
from dreamzero_ros.runtime.card import close_allocator_gaps, current
from dreamzero_ros.runtime.compilation import compile_networks
from dreamzero_ros.runtime.graphs import GraphPool
from dreamzero_ros.runtime.planning import RunPlan
from dreamzero_ros.runtime.runners import GraphRunner, LocalRunner


def install(
    networks: Networks,
    tensors: Mapping[str, Stored],
    device: torch.device,
    plan: RunPlan,
    encoders: bool = True,
) -> Tensor:
    """Make a skeleton ready to run. Returns what `fill` does."""
    if device.type == "cuda" and plan.memory.offload:
        close_allocator_gaps()
    with current(device):
        samples = fill(networks, tensors, device, plan.memory, encoders)
        torch.cuda.empty_cache()  # Of the largest tensors' way to the device.
    if plan.attention == "sage":
        for block in networks.transformer.layers:
            block.self_attn.kernel = sage_attention
    if plan.compile != "none":
        compile_networks(networks, plan.memory.weights)
    return samples


def new_runner(
    transformer: Transformer, frame_tokens: int, plan: RunPlan, graphs: GraphPool
) -> LocalRunner:
    """With an empty KV cache."""
    branch = Branch(transformer.new_cache(frame_tokens, plan.memory.cache8))
    if plan.compile == "graphs":
        return GraphRunner(transformer, branch, plan.attention, graphs)
    return LocalRunner(transformer, branch, plan.attention)
