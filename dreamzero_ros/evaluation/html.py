"""What the pages of `evaluate` and `review` share. Each is one file, which fetches nothing."""

import base64
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import cv2
import jinja2
import numpy as np

from dreamzero_ros import __version__

TEMPLATES = Path(__file__).with_name("templates")

_ENVIRONMENT = jinja2.Environment(
    loader=jinja2.FileSystemLoader(TEMPLATES),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_ENVIRONMENT.filters["number"] = lambda value: "–" if value is None else f"{value:.3g}"
_ENVIRONMENT.globals["release"] = __version__


def render(template: str, **values: Any) -> str:
    """Fill in one of `TEMPLATES`. All text is escaped."""
    return _ENVIRONMENT.get_template(template).render(values)


def data_url(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"


def jpeg_url(images: Iterable[np.ndarray | None], width: int) -> str:
    """The images that exist, side by side and each at this width, or "" if none does."""
    row = []
    for image in (image for image in images if image is not None):
        height = max(1, round(width * image.shape[0] / image.shape[1]))
        row.append(cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA))
    if not row:
        return ""
    return data_url("image/jpeg", cv2.imencode(".jpg", np.hstack(row)[..., ::-1])[1].tobytes())
