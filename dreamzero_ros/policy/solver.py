"""The UniPC solver as a table of weights, so that a GPU only has to add tensors up.

With its noise levels fixed, the solver is linear: the sample after any step is a weighted sum of
the starting noise and the velocities so far. diffusers' scheduler gives those weights when it is
run once, on the host, with a unit vector in place of each.
"""

from functools import lru_cache

import torch
from diffusers import UniPCMultistepScheduler

TRAINING_TIMESTEPS = 1000


@lru_cache(maxsize=32)
def step_weights(sigmas: tuple[float, ...]) -> list[list[float]]:
    """A row for each step: the weight of the noise, and then that of each step's velocity."""
    solver = UniPCMultistepScheduler(prediction_type="flow_prediction", use_flow_sigmas=True)
    solver.set_timesteps(len(sigmas) - 1)
    # The library's own schedule differs from NVIDIA's, and cannot end above zero.
    solver.sigmas = torch.tensor(sigmas, dtype=torch.float64)
    solver.timesteps = (TRAINING_TIMESTEPS * solver.sigmas[:-1]).long()
    solver.set_begin_index(0)
    sample, *velocities = torch.eye(len(sigmas), dtype=torch.float64)[:, None]
    rows = []
    for timestep, velocity in zip(solver.timesteps, velocities, strict=True):
        sample = solver.step(velocity, timestep, sample).prev_sample
        rows.append(sample[0].tolist())
    return rows
