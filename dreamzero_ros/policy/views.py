"""From camera pictures to the one canvas that the model sees."""

from collections.abc import Mapping, Sequence
from itertools import groupby

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dreamzero_ros.model.transfers import to_device
from dreamzero_ros.policy.transforms import Transforms
from dreamzero_ros.schema import Embodiment, ProfileError
from dreamzero_ros.schema.embodiment import BLACK
from dreamzero_ros.schema.errors import listing
from dreamzero_ros.schema.pictures import fit

Layout = Sequence[Sequence[str]]


def _trained_layout(embodiment: Embodiment) -> Layout:
    """What DreamZero's training does unless it is changed."""
    first, second, third, *_ = *embodiment.views, BLACK, BLACK
    if second == BLACK:
        return [[first]]
    if embodiment.tag == "oxe_droid":
        return [[third, third], [first, second]]
    return [[first, third], [second, BLACK]]


class Stitcher:
    """Always float32 on the CPU: truncation would turn other rounding into whole levels."""

    def __init__(
        self,
        transforms: Transforms,
        target_size: tuple[int, int] | None,
        layout: Layout | None = None,
    ) -> None:
        self._recipe = transforms
        self._target_size = target_size
        self.layout = [list(row) for row in layout or _trained_layout(transforms.embodiment)]
        views, lengths = transforms.embodiment.views, {len(row) for row in self.layout}
        if {cell for row in self.layout for cell in row} - {BLACK} != set(views) or len(
            lengths
        ) > 1:
            raise ProfileError(
                f"give a layout whose rows are equally long and hold {listing(views)}, and "
                f"otherwise only {BLACK}"
            )
        self.canvas_size = (
            len(self.layout) * transforms.view_size[0],
            max(lengths) * transforms.view_size[1],
        )

    @property
    def network_size(self) -> tuple[int, int]:
        """Height and width of what the encoders are given."""
        return self._target_size or self.canvas_size

    def stitch(self, pictures: Mapping[str, np.ndarray]) -> np.ndarray:
        """One uint8 canvas from one H×W×3 picture of each view."""
        sizes = self._recipe.embodiment.resolutions.items()
        cells = {view: self._prepare(fit(pictures[view], size)) for view, size in sizes}
        cells[BLACK] = np.zeros((*self._recipe.view_size, 3), np.uint8)
        return np.vstack(
            [
                np.hstack([cells[view].repeat(len([*run]), axis=1) for view, run in groupby(row)])
                for row in self.layout
            ]
        )

    def network_input(self, canvases: np.ndarray, device: torch.device) -> Tensor:
        """1 × 3 × pictures × height × width in [-1, 1], from pictures × H × W × 3."""
        pixels = to_device(torch.from_numpy(canvases), device)
        video = pixels.permute(0, 3, 1, 2).float() / 255 * 2 - 1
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
