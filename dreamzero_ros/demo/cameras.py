"""Three pinhole cameras that draw the scene as shaded boxes."""

from functools import cache
from itertools import product

import cv2
import numpy as np

from dreamzero_ros.demo import scene as world
from dreamzero_ros.demo.scene import Scene

CAMERAS = ("overhead", "front", "wrist")
WIDTH, HEIGHT = 192, 128

_PAINTS = {"red": (235, 35, 35), "green": (30, 205, 55), "blue": (40, 75, 245)}
_LINK, _FINGER = (245, 245, 245), (255, 215, 30)
_CORNERS = np.array(list(product((-0.5, 0.5), repeat=3)))
_FACES = np.array([(0, 1, 3, 2), (4, 6, 7, 5), (0, 4, 5, 1), (2, 3, 7, 6), (1, 5, 7, 3)])
_SHADES = np.array([0.8, 0.8, 0.65, 0.65, 1.0])
_SUBPIXEL_BITS = 4
_TEXELS_TO_METRES = np.array([[0.01, 0, -1.0], [0, 0.01, -1.28], [0, 0, 1]])


def photograph(scene: Scene, joints: np.ndarray) -> dict[str, np.ndarray]:
    """An RGB picture from each camera."""
    corners, paints = _boxes(scene, joints)
    tip, heading = world.elbow_and_tip(joints)[1], joints[0] + joints[1]
    wrist = _projection((*tip, 0.30), (*tip, 0), (np.cos(heading), np.sin(heading), 0), 95)
    below_wrist = len(world.COLOURS) + 1
    pictures = {name: _draw(table, lens, corners, paints) for name, lens, table in _fixed_cameras()}
    pictures["wrist"] = _draw(_table(wrist), wrist, corners[:below_wrist], paints[:below_wrist])
    return pictures


def _boxes(scene: Scene, joints: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Corners and colours, in an order that paints correctly from above and from the front."""
    elbow, tip = world.elbow_and_tip(joints)
    block = (world.BLOCK_WIDTH, world.BLOCK_WIDTH, world.BLOCK_HEIGHT)
    finger_height, heading = world.TIP_HEIGHT - joints[2], joints[0] + joints[1]
    blocks = sorted(zip(scene.blocks.tolist(), world.COLOURS, strict=True))
    boxes = [
        *(((*xy, block[2] / 2), block, 0, _PAINTS[colour]) for xy, colour in blocks),
        ((*tip, (finger_height + 0.19) / 2), (0.02, 0.02, 0.19 - finger_height), heading, _FINGER),
        ((0, 0, 0.11), (0.06, 0.06, 0.22), 0, _LINK),
        ((*(elbow + tip) / 2, 0.20), (world.FOREARM + 0.02, 0.025, 0.02), heading, _LINK),
        ((*elbow / 2, 0.225), (world.UPPER_ARM + 0.02, 0.03, 0.03), joints[0], _LINK),
    ]
    centres, sizes, turns, paints = (np.array(part, float) for part in zip(*boxes, strict=True))
    x, y, z = (sizes[:, None] * _CORNERS).transpose(2, 0, 1)
    cos, sin = np.cos(turns)[:, None], np.sin(turns)[:, None]
    return centres[:, None] + np.stack([cos * x - sin * y, sin * x + cos * y, z], axis=2), paints


def _projection(
    eye: tuple[float, ...], target: tuple[float, ...], up: tuple[float, ...], focal_length: float
) -> np.ndarray:
    """The 3 × 4 matrix from points to pixels."""
    forward = np.subtract(target, eye)
    right = np.cross(forward, up)
    axes = np.stack([right, np.cross(forward, right), forward])
    axes /= np.linalg.norm(axes, axis=1, keepdims=True)
    lens = np.array([[focal_length, 0, WIDTH / 2], [0, focal_length, HEIGHT / 2], [0, 0, 1]])
    return lens @ np.column_stack([axes, -axes @ eye])


@cache
def _fixed_cameras() -> list[tuple[str, np.ndarray, np.ndarray]]:
    lenses = {
        "overhead": _projection((0.28, 0, 1.5), (0.28, 0, 0), (-1, 0, 0), 400),
        "front": _projection((1.1, 0, 0.8), (0.25, 0, 0.10), (0, 0, 1), 270),
    }
    return [(name, lens, _table(lens)) for name, lens in lenses.items()]


@cache
def _tablecloth() -> np.ndarray:
    """Its colour changes from place to place: a landmark for a model that sees small patches."""
    y, x = (np.mgrid[:256, :256] * 0.01 + _TEXELS_TO_METRES[1::-1, 2, None, None]).clip(-0.5, 0.7)
    colours = np.stack([90 + 70 * y, 70 + 70 * x, 90 - 70 * y], axis=2)
    return colours.astype(np.uint8)


def _table(projection: np.ndarray) -> np.ndarray:
    warp = projection[:, [0, 1, 3]] @ _TEXELS_TO_METRES
    return cv2.warpPerspective(
        _tablecloth(), warp, (WIDTH, HEIGHT), borderMode=cv2.BORDER_REPLICATE
    )


def _draw(
    table: np.ndarray, projection: np.ndarray, corners: np.ndarray, paints: np.ndarray
) -> np.ndarray:
    picture = table.copy()
    points = corners @ projection[:, :3].T + projection[:, 3]
    faces = (points[..., :2] / points[..., 2:] * 2**_SUBPIXEL_BITS)[:, _FACES]
    first, second = faces[:, :, 1] - faces[:, :, 0], faces[:, :, 2] - faces[:, :, 0]
    facing = first[..., 0] * second[..., 1] < first[..., 1] * second[..., 0]
    for box, face in zip(*np.nonzero(facing), strict=True):
        outline, paint = faces[box, face].round().astype(np.int32), paints[box] * _SHADES[face]
        cv2.fillConvexPoly(picture, outline, paint.tolist(), cv2.LINE_AA, _SUBPIXEL_BITS)
    return picture
