"""From camera pictures to the one canvas that the model sees."""

from collections.abc import Mapping

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dreamzero_ros.policy.recipe import Recipe
from dreamzero_ros.schema.pictures import fit


class Stitcher:
    """Always float32 on the CPU: truncation would turn other rounding into whole levels."""

    def __init__(self, recipe: Recipe, target_size: tuple[int, int] | None) -> None:
        self._recipe, self._target_size = recipe, target_size

    @property
    def network_size(self) -> tuple[int, int]:
        """Height and width of what the encoders are given."""
        height, width = self._recipe.view_size
        single = len(self._recipe.embodiment.views) == 1
        return self._target_size or ((height, width) if single else (2 * height, 2 * width))

    def stitch(self, pictures: Mapping[str, np.ndarray]) -> np.ndarray:
        """One uint8 canvas from one H×W×3 picture of each view."""
        embodiment = self._recipe.embodiment
        views = [
            self._prepare(fit(pictures[v], embodiment.resolutions[v])) for v in embodiment.views
        ]
        if len(views) == 1:
            return views[0]
        black = np.zeros_like(views[0])
        first, second, third = (*views, black)[:3]
        if embodiment.tag == "oxe_droid":
            return np.vstack([third.repeat(2, axis=1), np.hstack([first, second])])
        return np.vstack([np.hstack([first, third]), np.hstack([second, black])])

    def network_input(self, canvases: np.ndarray, device: torch.device) -> Tensor:
        """1 × 3 × pictures × height × width in [-1, 1], from pictures × H × W × 3."""
        video = torch.from_numpy(canvases).to(device).permute(0, 3, 1, 2).float() / 255 * 2 - 1
        if self._target_size not in (None, video.shape[2:]):
            video = F.interpolate(video, self._target_size, mode="bilinear", align_corners=False)
        return video.transpose(0, 1)[None].contiguous()

    def _prepare(self, picture: np.ndarray) -> np.ndarray:
        if self._target_size is not None:
            picture = cv2.resize(picture, self._target_size[::-1], interpolation=cv2.INTER_LINEAR)
        height, width = picture.shape[:2]
        rows, columns = (int(self._recipe.crop_scale * side) for side in (height, width))
        top, left = round((height - rows) / 2), round((width - columns) / 2)
        centre = picture[top : top + rows, left : left + columns].transpose(2, 0, 1)
        x = torch.from_numpy(centre.astype(np.float32, order="C"))[None] / 255
        x = F.interpolate(x, self._recipe.view_size, mode="bilinear", antialias=True)
        return (x[0] * 255).to(torch.uint8).permute(1, 2, 0).numpy()


def to_pictures(video: Tensor) -> np.ndarray:
    """Pictures × H × W × 3 in uint8, from 3 × pictures × H × W in [-1, 1]."""
    return ((video.float() + 1) * 127.5).to(torch.uint8).permute(1, 2, 3, 0).cpu().numpy()
