"""The expert's episodes, as the latents and normalized values that the transformer learns from."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from tqdm import trange

from dreamzero_ros.policy.loading import Checkpoint
from dreamzero_ros.sim.cameras import photograph
from dreamzero_ros.sim.scene import COLOURS, Scene
from training import expert
from training.checkpoint import KEY

FIRST_SEED = 1_000_000
"""Scenes with lower seeds are kept for the demo and the benchmarks."""


class Episodes(NamedTuple):
    """Episodes of equal length. After the episode axis, all but `colour` have one for chunks."""

    colour: Tensor
    observed: Tensor
    """The latent of the image at which a chunk starts."""
    future: Tensor
    """The latents half a chunk and a whole chunk later, had nothing disturbed the arm."""
    state: Tensor
    actions: Tensor


def script(model: Checkpoint, seed: int, chunks: int) -> tuple[int, Tensor, Tensor, Tensor]:
    """One episode's colour, and for each chunk its three images, its state and its actions."""
    scene, generator = Scene.random(seed), np.random.default_rng([seed, 1])
    colour, joints = int(generator.integers(len(COLOURS))), scene.start
    if generator.random() < 0.4:  # A restart of the cache, or a new instruction, in mid-task.
        block = scene.blocks[generator.integers(len(COLOURS))]
        for _ in range(generator.integers(1, 4)):
            joints = expert.plan(joints, block)[generator.integers(8, expert.HORIZON)]
        joints = expert.disturbed(joints, generator)
    config, transforms = model.networks.config, model.transforms
    canvases, states, actions = [], [], []
    for _ in range(chunks):
        rows = expert.plan(joints, scene.blocks[colour])
        poses = (joints, rows[expert.HORIZON // 2 - 1], rows[-1])
        canvases += [model.stitcher.stitch(photograph(scene, pose)) for pose in poses]
        states.append(
            torch.tensor(
                transforms.normalize_state({KEY: joints}, config.max_state_dim)[None]
            ).float()
        )
        offsets = transforms.action[KEY].normalize(rows - joints, clip=False)
        actions.append(np.pad(offsets, ((0, 0), (0, config.action_dim - len(joints)))))
        # Continuous execution observes before a chunk is over.
        reached = rows[generator.integers(8, expert.HORIZON) if generator.random() < 0.5 else -1]
        joints = expert.disturbed(reached, generator)
    images = (
        model.stitcher.network_input(canvases, torch.device("cpu"), torch.float32)[0]
        .transpose(0, 1)
        .unflatten(0, (chunks, 3))
    )
    return colour, images, torch.cat(states), torch.tensor(np.array(actions)).float()


@torch.no_grad()
def record(
    model: Checkpoint, encode: Callable[[Tensor], Tensor], count: int, chunks: int
) -> Episodes:
    episodes = []
    for index in trange(count, desc=f"Episodes of {chunks} chunks", mininterval=10):
        colour, images, state, actions = script(model, chunks * FIRST_SEED + index, chunks)
        latents = encode(images.flatten(0, 1)).unflatten(0, (chunks, 3)).transpose(1, 2).half()
        episodes.append(
            (torch.tensor(colour), latents[:, :, :1], latents[:, :, 1:], state, actions)
        )
    return Episodes(*map(torch.stack, zip(*episodes, strict=True)))
