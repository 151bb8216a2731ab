"""From camera images to the one canvas that the model sees."""

from collections.abc import Mapping, Sequence
from itertools import groupby

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dreamzero_ros.model.device import to_device
from dreamzero_ros.policy.transforms import Transforms
from dreamzero_ros.schema import CheckpointError, Embodiment, ProfileError
from dreamzero_ros.schema.embodiment import BLACK
from dreamzero_ros.schema.errors import listing
from dreamzero_ros.utils.images import fit

Layout = Sequence[Sequence[str]]

MAX_CANVAS_SIDE = 4096


def _trained_layout(embodiment: Embodiment) -> Layout:
    """The rows of views that DreamZero's training uses unless it is changed."""
    first, second, third, *_ = *embodiment.views, BLACK, BLACK
    if second == BLACK:
        return [[first]]
    if embodiment.tag == "oxe_droid":
        return [[third, third], [first, second]]
    return [[first, third], [second, BLACK]]


class Stitcher:
    """Crops and resizes each view as training did, and lays the views out on one canvas.

    It always works in float32 on the CPU. The result is truncated to uint8, which would turn any
    other rounding into errors of whole levels.
    """

    def __init__(
        self,
        transforms: Transforms,
        target_size: tuple[int, int] | None,
        layout: Layout | None = None,
    ) -> None:
        self._transforms = transforms
        self._target_size = target_size
        layout = layout or transforms.layout or _trained_layout(transforms.embodiment)
        self.layout = [list(row) for row in layout]
        views = transforms.embodiment.views
        lengths = {len(row) for row in self.layout}
        shown = {cell for row in self.layout for cell in row} - {BLACK}
        if shown != set(views) or len(lengths) > 1:
            raise ProfileError(
                f"give a layout whose rows are equally long and hold {listing(views)}, and "
                f"otherwise only {BLACK}"
            )
        height, width = transforms.view_size
        self.canvas_size = (len(self.layout) * height, max(lengths) * width)
        if max(self.canvas_size) > MAX_CANVAS_SIDE:
            raise CheckpointError(
                f"views of {width}×{height} make a canvas of over {MAX_CANVAS_SIDE} pixels a side; "
                "check VideoResize in conf.yaml"
            )

    @property
    def network_size(self) -> tuple[int, int]:
        """Height and width of what the encoders are given."""
        return self._target_size or self.canvas_size

    def stitch(self, images: Mapping[str, np.ndarray]) -> np.ndarray:
        """One uint8 canvas from one H×W×3 image of each view."""
        sizes = self._transforms.embodiment.resolutions.items()
        cells = {view: self._prepare(fit(images[view], size)) for view, size in sizes}
        cells[BLACK] = np.zeros((*self._transforms.view_size, 3), np.uint8)
        rows = []
        for row in self.layout:
            # A view that is repeated within a row is stretched over those cells.
            runs = [(view, len(list(run))) for view, run in groupby(row)]
            rows.append(np.hstack([cells[view].repeat(count, axis=1) for view, count in runs]))
        return np.vstack(rows)

    def network_input(
        self, canvases: Sequence[np.ndarray], device: torch.device, dtype: torch.dtype
    ) -> Tensor:
        """The encoders' input for some canvases: 1 × 3 × images × height × width in [-1, 1]."""
        pixels = to_device(torch.from_numpy(np.stack(canvases)), device)
        video = pixels.permute(0, 3, 1, 2).float() / 255 * 2 - 1
        if self._target_size not in (None, video.shape[2:]):
            video = F.interpolate(video, self._target_size, mode="bilinear", align_corners=False)
        return video.transpose(0, 1)[None].contiguous().to(dtype)

    def _prepare(self, image: np.ndarray) -> np.ndarray:
        """Crop one H×W×3 image to its centre, and resize it to a cell of the canvas."""
        if self._target_size is not None:
            image = cv2.resize(image, self._target_size[::-1], interpolation=cv2.INTER_LINEAR)
        height, width = image.shape[:2]
        rows, columns = (int(self._transforms.crop_scale * side) for side in (height, width))
        top, left = round((height - rows) / 2), round((width - columns) / 2)
        centre = image[top : top + rows, left : left + columns].transpose(2, 0, 1)
        x = torch.from_numpy(centre.astype(np.float32, order="C"))[None] / 255
        x = F.interpolate(x, self._transforms.view_size, mode="bilinear", antialias=True)
        return (x[0] * 255).to(torch.uint8).permute(1, 2, 0).numpy()


def to_images(video: Tensor) -> np.ndarray:
    """Images × H × W × 3 in uint8, from 3 × images × H × W in [-1, 1]."""
    return ((video.float() + 1) * 127.5).to(torch.uint8).permute(1, 2, 3, 0).cpu().numpy()
