"""Muon for the inner matrices and AdamW for the rest, on one schedule."""

from collections.abc import Collection

import torch
from torch import Tensor, nn


class Optimizer:
    def __init__(
        self, module: nn.Module, steps: int, rate: float, matrices: Collection[Tensor] = ()
    ) -> None:
        self._parameters = [p for p in module.parameters() if p.requires_grad]
        rest = [p for p in self._parameters if not any(p is matrix for matrix in matrices)]
        self._optimizers: list[torch.optim.Optimizer] = [
            torch.optim.AdamW(rest, rate, betas=(0.9, 0.98), weight_decay=0, fused=True)
        ]
        if matrices:
            self._optimizers.append(
                torch.optim.Muon(matrices, rate, weight_decay=0.03, adjust_lr_fn="match_rms_adamw")
            )

        def factor(step: int) -> float:
            return min((step + 1) / 100, 1.0, 2 * (1 - step / steps))

        self._schedules = [torch.optim.lr_scheduler.LambdaLR(o, factor) for o in self._optimizers]

    def step(self, loss: Tensor) -> None:
        loss.backward()
        nn.utils.clip_grad_norm_(self._parameters, 1.0, foreach=True)
        for optimizer, schedule in zip(self._optimizers, self._schedules, strict=True):
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()
