"""Carrying out a plan: the weights onto their device, and the kernels into the networks."""

from collections.abc import Mapping

import torch

from dreamzero_ros.model.device import device_guard
from dreamzero_ros.model.loading import WeightFingerprint, load_weights
from dreamzero_ros.model.networks import Networks
from dreamzero_ros.model.shards import LazyTensor
from dreamzero_ros.runtime.attention import sage_attention
from dreamzero_ros.runtime.compilation import compile_networks
from dreamzero_ros.runtime.gpu_info import enable_expandable_segments
from dreamzero_ros.runtime.planning import RunPlan


def load_networks(
    networks: Networks,
    tensors: Mapping[str, LazyTensor],
    device: torch.device,
    plan: RunPlan,
    encoders: bool = True,
) -> WeightFingerprint:
    """Give a skeleton its weights and kernels."""
    if device.type == "cuda" and plan.memory.offload:
        enable_expandable_segments()
    with device_guard(device):
        fingerprint = load_weights(networks, tensors, device, plan.memory, encoders)
        torch.cuda.empty_cache()  # Frees what the largest tensors took on their way.
    if plan.attention == "sage":
        for block in networks.transformer.layers:
            block.self_attn.kernel = sage_attention
    if plan.compile != "none":
        compile_networks(networks, plan.memory.weights)
    return fingerprint
