"""The program that `Peer` starts. It holds the transformer alone, under the first GPU's plan."""

import sys
from pathlib import Path

import torch
from pydantic import TypeAdapter

from dreamzero_ros.model.config import Config
from dreamzero_ros.model.device import device_guard
from dreamzero_ros.model.loading import checked_skeleton, choose_dtype, list_shapes
from dreamzero_ros.model.lora import complete_tensors
from dreamzero_ros.runtime.peer import PeerConfig, serve
from dreamzero_ros.runtime.placement import load_networks
from dreamzero_ros.runtime.pool import RunnerPool


def main(store: str, peer_config: PeerConfig) -> None:
    folder = Path(peer_config.folder)
    device = torch.device(peer_config.device)
    plan = peer_config.plan
    config = Config.read(folder)
    # The first process has checked that the base is the right one.
    tensors = complete_tensors(folder, config, peer_config.base, trained_from=None)
    networks = checked_skeleton(
        config, list_shapes(tensors), choose_dtype(peer_config.dtype, device)
    )
    load_networks(networks, tensors, device, plan, encoders=False)
    transformer = networks.transformer
    pool = RunnerPool(transformer, peer_config.frame_tokens, plan)
    with device_guard(device):
        serve(store, transformer, pool.new_runner, device)


if __name__ == "__main__":
    main(sys.argv[1], TypeAdapter(PeerConfig).validate_json(sys.argv[2]))
