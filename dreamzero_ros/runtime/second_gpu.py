"""The program that `Peer` starts. It holds the transformer alone, under the first GPU's plan."""

import sys
from functools import partial
from pathlib import Path

import torch
from pydantic import TypeAdapter

from dreamzero_ros.model.config import Config
from dreamzero_ros.model.device import current
from dreamzero_ros.model.loading import choose_dtype, fitting_skeleton, list_shapes
from dreamzero_ros.model.lora import complete_tensors
from dreamzero_ros.runtime.graphs import GraphPool
from dreamzero_ros.runtime.peer import Assignment, serve
from dreamzero_ros.runtime.placement import install, new_runner


def main(store: str, assignment: Assignment) -> None:
    folder = Path(assignment.folder)
    device = torch.device(assignment.device)
    plan = assignment.plan
    config = Config.read(folder)
    # The first process has checked that the base is the right one.
    tensors = complete_tensors(folder, config, assignment.base, trained_from=None)
    networks = fitting_skeleton(
        config, list_shapes(tensors), choose_dtype(assignment.dtype, device)
    )
    install(networks, tensors, device, plan, encoders=False)
    transformer = networks.transformer
    make_runner = partial(new_runner, transformer, assignment.frame_tokens, plan, GraphPool())
    with current(device):
        serve(store, transformer, make_runner, device)


if __name__ == "__main__":
    main(sys.argv[1], TypeAdapter(Assignment).validate_json(sys.argv[2]))
