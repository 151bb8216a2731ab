"""Three pinhole cameras that draw the scene as shaded boxes."""

from functools import cache
from itertools import product
from typing import NamedTuple

import cv2
import numpy as np

from dreamzero_ros.sim import scene as world

CAMERAS = ("overhead", "front", "wrist")
WIDTH, HEIGHT = 192, 128
"""The size of each camera's image, in pixels."""

_BLOCK_RGB = {"red": (235, 35, 35), "green": (30, 205, 55), "blue": (40, 75, 245)}
_LINK_RGB = (245, 245, 245)
_FINGER_RGB = (255, 215, 30)
_CORNERS = np.array(list(product((-0.5, 0.5), repeat=3)))
"""8 × 3: the corners of a unit cube."""
_FACES = np.array([(0, 1, 3, 2), (4, 6, 7, 5), (0, 4, 5, 1), (2, 3, 7, 6), (1, 5, 7, 3)])
"""The corners of a cube's four sides and its top. No camera sees its bottom."""
_SHADES = np.array([0.8, 0.8, 0.65, 0.65, 1.0])
"""The brightness of each of `_FACES`."""
_SUBPIXEL_BITS = 4
"""The fractional bits of the coordinates that OpenCV draws with."""
_TEXELS_TO_METRES = np.array([[0.01, 0, -1.0], [0, 0.01, -1.28], [0, 0, 1]])
"""The homography from a pixel of the tablecloth to its x and y on the table."""


class _SceneBox(NamedTuple):
    """An upright box in the scene, in metres."""

    centre: tuple[float, ...]
    size: tuple[float, ...]
    yaw: float
    rgb: tuple[int, ...]


def photograph(scene: world.Scene, joints: np.ndarray) -> dict[str, np.ndarray]:
    """Return each camera's image, as HEIGHT × WIDTH × 3 uint8 RGB, with the arm at `joints`."""
    boxes = _boxes(scene, joints)
    corners = _corners(boxes)
    colours = np.array([box.rgb for box in boxes], float)
    images = {
        name: _draw(table, projection, corners, colours)
        for name, projection, table in _fixed_cameras()
    }
    tip = world.elbow_and_tip(joints)[1]
    heading = joints[0] + joints[1]
    wrist = _projection((*tip, 0.30), (*tip, 0), (np.cos(heading), np.sin(heading), 0), 95)
    seen = len(world.COLOURS) + 1  # The wrist camera sees only the blocks and the finger.
    images["wrist"] = _draw(_table(wrist), wrist, corners[:seen], colours[:seen])
    return images


def _boxes(scene: world.Scene, joints: np.ndarray) -> list[_SceneBox]:
    """List the blocks and the arm, in an order that paints correctly from above and the front."""
    block_size = (world.BLOCK_WIDTH, world.BLOCK_WIDTH, world.BLOCK_HEIGHT)
    blocks = [
        _SceneBox((*xy, world.BLOCK_HEIGHT / 2), block_size, 0, _BLOCK_RGB[colour])
        for xy, colour in sorted(zip(scene.blocks.tolist(), world.COLOURS, strict=True))
    ]
    elbow, tip = world.elbow_and_tip(joints)
    heading = joints[0] + joints[1]
    bottom = world.TIP_HEIGHT - joints[2]
    top = 0.19
    finger = _SceneBox((*tip, (bottom + top) / 2), (0.02, 0.02, top - bottom), heading, _FINGER_RGB)
    base = _SceneBox((0, 0, 0.11), (0.06, 0.06, 0.22), 0, _LINK_RGB)
    forearm_size = (world.FOREARM + 0.02, 0.025, 0.02)
    forearm = _SceneBox((*(elbow + tip) / 2, 0.20), forearm_size, heading, _LINK_RGB)
    upper_arm_size = (world.UPPER_ARM + 0.02, 0.03, 0.03)
    upper_arm = _SceneBox((*elbow / 2, 0.225), upper_arm_size, joints[0], _LINK_RGB)
    return [*blocks, finger, base, forearm, upper_arm]


def _corners(boxes: list[_SceneBox]) -> np.ndarray:
    """Return boxes × 8 × 3: where each corner is in the scene."""
    centres = np.array([box.centre for box in boxes], float)
    sizes = np.array([box.size for box in boxes], float)
    yaws = np.array([[box.yaw] for box in boxes], float)
    x, y, z = (sizes[:, None] * _CORNERS).transpose(2, 0, 1)
    cos, sin = np.cos(yaws), np.sin(yaws)
    return centres[:, None] + np.stack([cos * x - sin * y, sin * x + cos * y, z], axis=2)


def _projection(
    eye: tuple[float, ...], target: tuple[float, ...], up: tuple[float, ...], focal_length: float
) -> np.ndarray:
    """Return the 3 × 4 matrix from points to pixels. `focal_length` is in pixels."""
    forward = np.subtract(target, eye)
    right = np.cross(forward, up)
    axes = np.stack([right, np.cross(forward, right), forward])
    axes /= np.linalg.norm(axes, axis=1, keepdims=True)
    intrinsics = np.array([[focal_length, 0, WIDTH / 2], [0, focal_length, HEIGHT / 2], [0, 0, 1]])
    return intrinsics @ np.column_stack([axes, -axes @ eye])


@cache
def _fixed_cameras() -> list[tuple[str, np.ndarray, np.ndarray]]:
    """List each fixed camera's name, its projection and its image of the empty table."""
    projections = {
        "overhead": _projection((0.28, 0, 1.5), (0.28, 0, 0), (-1, 0, 0), 400),
        "front": _projection((1.1, 0, 0.8), (0.25, 0, 0.10), (0, 0, 1), 270),
    }
    return [(name, matrix, _table(matrix)) for name, matrix in projections.items()]


@cache
def _tablecloth() -> np.ndarray:
    """Make the table's texture, whose gradient is a landmark for a model that sees patches."""
    origin = _TEXELS_TO_METRES[1::-1, 2, None, None]
    y, x = (np.mgrid[:256, :256] * 0.01 + origin).clip(-0.5, 0.7)
    colours = np.stack([90 + 70 * y, 70 + 70 * x, 90 - 70 * y], axis=2)
    return colours.astype(np.uint8)


def _table(projection: np.ndarray) -> np.ndarray:
    """Draw the empty table as a camera sees it."""
    warp = projection[:, [0, 1, 3]] @ _TEXELS_TO_METRES
    return cv2.warpPerspective(
        _tablecloth(), warp, (WIDTH, HEIGHT), borderMode=cv2.BORDER_REPLICATE
    )


def _draw(
    table: np.ndarray, projection: np.ndarray, corners: np.ndarray, colours: np.ndarray
) -> np.ndarray:
    """Paint those faces of the boxes that face the camera over a copy of `table`, in order."""
    image = table.copy()
    points = corners @ projection[:, :3].T + projection[:, 3]
    faces = (points[..., :2] / points[..., 2:] * 2**_SUBPIXEL_BITS)[:, _FACES]
    edge = faces[:, :, 1] - faces[:, :, 0]
    diagonal = faces[:, :, 2] - faces[:, :, 0]
    facing = edge[..., 0] * diagonal[..., 1] < edge[..., 1] * diagonal[..., 0]
    for box, face in zip(*np.nonzero(facing), strict=True):
        outline = faces[box, face].round().astype(np.int32)
        colour = colours[box] * _SHADES[face]
        cv2.fillConvexPoly(image, outline, colour.tolist(), cv2.LINE_AA, _SUBPIXEL_BITS)
    return image
