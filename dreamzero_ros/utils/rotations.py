"""The ways in which data sets write a rotation. Arrays may have any leading axes.

`euler_xyz` turns about the fixed x, y and z in that order, and `intrinsic_xyz` about the moving
ones. `rotation_6d` is a matrix's first two rows, as in PyTorch3D, and `matrix` has all three.
"""

import math
import warnings
from itertools import product

import numpy as np
from scipy.spatial.transform import Rotation

_ORDERS = ["".join(axes) for axes in product("xyz", repeat=3) if axes[0] != axes[1] != axes[2]]
_SCIPY_ORDERS = {f"euler_{order}": order for order in _ORDERS}
_SCIPY_ORDERS |= {f"intrinsic_{order}": order.upper() for order in _ORDERS}

COMPONENTS: dict[str, list[str]] = {
    **{form: ["r1", "r2", "r3"] for form in _SCIPY_ORDERS},
    "axis_angle": ["rx", "ry", "rz"],
    "quaternion_xyzw": ["qx", "qy", "qz", "qw"],
    "quaternion_wxyz": ["qw", "qx", "qy", "qz"],
    "rotation_6d": [f"m{row}{column}" for row in "12" for column in "123"],
    "rotation_6d_columns": [f"m{row}{column}" for column in "12" for row in "123"],
    "matrix": [f"m{row}{column}" for row in "123" for column in "123"],
}
"""The names of each form's values."""

FORM_OF_TYPE = {
    "axis_angle": "axis_angle",
    "quaternion": "quaternion_wxyz",
    "rotation_6d": "rotation_6d",
    "matrix": "matrix",
    **{
        f"euler_angles_{order.translate(str.maketrans('xyz', 'rpy'))}": f"intrinsic_{order}"
        for order in _ORDERS
        if len(set(order)) == 3
    },
}
"""How NVIDIA's code reads each `rotation_type` of a checkpoint's metadata."""

_TURN = 2 * math.pi
_LEAST_NORM = 1e-6


def size_of(form: str) -> int:
    return len(COMPONENTS[form])


def family_of(form: str) -> str:
    """Forms of one family differ only in the order of their axes or values."""
    if form in _SCIPY_ORDERS:
        return "Euler angles"
    return form.removesuffix("_columns").removesuffix("_xyzw").removesuffix("_wxyz")


def to_matrices(values: np.ndarray, form: str) -> np.ndarray:
    """The 3 × 3 matrix of each rotation. It is NaN for values that stand for none."""
    rows = np.array(values, float).reshape(-1, size_of(form))
    sound = np.isfinite(rows).all(axis=1)
    if form.startswith("quaternion"):
        sound &= np.linalg.norm(rows, axis=1) > _LEAST_NORM
    matrices = np.full((len(rows), 3, 3), np.nan)
    if sound.any():
        matrices[sound] = _matrices(rows[sound], form)
    return matrices.reshape(*np.shape(values)[:-1], 3, 3)


def from_matrices(matrices: np.ndarray, form: str) -> np.ndarray:
    """The usual values of each rotation: angles within ±π, and a quaternion with w ≥ 0."""
    flat = matrices.reshape(-1, 3, 3)
    sound = np.isfinite(flat).all(axis=(1, 2))
    values = np.full((len(flat), size_of(form)), np.nan)
    if sound.any():
        values[sound] = _values(flat[sound], form)
    return values.reshape(*matrices.shape[:-2], size_of(form))


def nearest_twin(values: np.ndarray, form: str, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Of all values that mean the same as these, those that lie nearest to a range."""

    def gaps(candidates: np.ndarray) -> np.ndarray:
        return abs(candidates - candidates.clip(low, high))

    twins = [values]
    if form.startswith("quaternion"):
        twins.append(-values)
    elif form == "axis_angle" and (angle := np.linalg.norm(values)) > _LEAST_NORM:
        twins.append(values * (1 - _TURN / angle))
    elif order := _SCIPY_ORDERS.get(form):
        middle = -values[1] if order[0] == order[2] else math.pi - values[1]
        twins.append(np.array([values[0] + math.pi, middle, values[2] + math.pi]))
        for index, twin in enumerate(twins):
            turned = twin + _TURN * np.round(((low + high) / 2 - twin) / _TURN)
            twins[index] = np.where(gaps(turned) < gaps(twin), turned, twin)
    return twins[int(gaps(np.array(twins)).sum(axis=1).argmin())]


def unwrapped(values: np.ndarray, form: str) -> np.ndarray:
    """Rows of the same rotations, in which no angle wraps and no quaternion changes its sign."""
    rows = [values[0]]
    for row in values[1:]:
        rows.append(nearest_twin(row, form, rows[-1], rows[-1]))
    return np.array(rows)


def angles_between(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The radians by which each pair of matrices differs."""
    chords = np.linalg.norm(first - second, axis=(-2, -1)) / math.sqrt(8)
    return 2 * np.arcsin(chords.clip(max=1))


def _matrices(rows: np.ndarray, form: str) -> np.ndarray:
    if form in _SCIPY_ORDERS:
        return Rotation.from_euler(_SCIPY_ORDERS[form], rows).as_matrix()
    if form == "axis_angle":
        return Rotation.from_rotvec(rows).as_matrix()
    if form.startswith("quaternion"):
        return Rotation.from_quat(np.roll(rows, -(form == "quaternion_wxyz"), axis=1)).as_matrix()
    first = _unit(rows[:, :3])
    second = _unit(rows[:, 3:6] - (rows[:, 3:6] * first).sum(axis=1, keepdims=True) * first)
    axes = [first, second, np.cross(first, second)]
    return np.stack(axes, axis=2 if form == "rotation_6d_columns" else 1)


def _values(matrices: np.ndarray, form: str) -> np.ndarray:
    if size_of(form) >= 6:
        vectors = matrices.swapaxes(1, 2) if form == "rotation_6d_columns" else matrices
        return vectors.reshape(-1, 9)[:, : size_of(form)]
    rotations = Rotation.from_matrix(matrices)
    if form == "axis_angle":
        return rotations.as_rotvec()
    if form in _SCIPY_ORDERS:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Gimbal lock")  # The angles are right all the same.
            return rotations.as_euler(_SCIPY_ORDERS[form])
    quaternions = rotations.as_quat()
    quaternions *= np.where(quaternions[:, 3:] < 0, -1, 1)
    return np.roll(quaternions, int(form == "quaternion_wxyz"), axis=1)


def _unit(vectors: np.ndarray) -> np.ndarray:
    norms = np.linalg.norm(vectors, axis=1, keepdims=True)
    return vectors / np.where(norms > _LEAST_NORM, norms, np.nan)
