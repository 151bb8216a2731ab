"""What the pages of `evaluate` and `review` share. Each is one file, which fetches nothing."""

import base64
from functools import cache
from pathlib import Path
from typing import Any

import cv2
import jinja2
import numpy as np

from dreamzero_ros import __version__

TEMPLATES = Path(__file__).with_name("templates")


def render(template: str, **values: Any) -> str:
    """Fill in one of `TEMPLATES`. All text is escaped."""
    return _environment().get_template(template).render(values)


def data_url(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"


def jpeg(image: np.ndarray) -> bytes:
    return cv2.imencode(".jpg", image[..., ::-1])[1].tobytes()


def jpeg_url(image: np.ndarray) -> str:
    return data_url("image/jpeg", jpeg(image))


def at_width(image: np.ndarray, width: int) -> np.ndarray:
    height = max(1, round(width * image.shape[0] / image.shape[1]))
    return cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA)


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(TEMPLATES),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["number"] = lambda value: "–" if value is None else f"{value:.3g}"
    environment.globals["release"] = __version__
    return environment
