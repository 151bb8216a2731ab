"""The UniPC solver as a table of weights, so that a GPU only has to add tensors up.

With its noise levels fixed, the solver is linear: the sample after any step is a weighted sum of
the starting noise and the velocities so far. diffusers' scheduler gives those weights when it is
run once, on the host, with a unit vector in place of each.
"""

from collections.abc import Mapping
from functools import lru_cache

import torch
from diffusers import UniPCMultistepScheduler
from torch import Tensor


def to_timesteps(sigmas: Tensor) -> Tensor:
    """The network is told whole numbers."""
    return (1000 * sigmas).long()


def solve(sigmas: Tensor, noise: Tensor, velocities: Mapping[int, Tensor], steps: int) -> Tensor:
    """The sample after so many steps.

    `velocities` has the steps at which the network ran, in order. Each of the others repeats the
    velocity before it.
    """
    of_noise, *of_step = _weights(tuple(sigmas.tolist()))[steps - 1]
    sample = of_noise * noise
    ends = [*velocities, steps][1:]
    for (first, velocity), end in zip(velocities.items(), ends, strict=True):
        sample.add_(velocity, alpha=sum(of_step[first:end]))
    return sample


@lru_cache(maxsize=32)
def _weights(sigmas: tuple[float, ...]) -> list[list[float]]:
    """A row for each step: the weight of the noise, and then that of each step's velocity."""
    solver = UniPCMultistepScheduler(prediction_type="flow_prediction", use_flow_sigmas=True)
    solver.set_timesteps(len(sigmas) - 1)
    # The library's own schedule differs from the reference's, and cannot end above zero.
    solver.sigmas = torch.tensor(sigmas, dtype=torch.float64)
    solver.timesteps = to_timesteps(solver.sigmas[:-1])
    solver.set_begin_index(0)
    sample, *velocities = torch.eye(len(sigmas), dtype=torch.float64)[:, None]
    rows = []
    for timestep, velocity in zip(solver.timesteps, velocities, strict=True):
        sample = solver.step(velocity, timestep, sample).prev_sample
        rows.append(sample[0].tolist())
    return rows
