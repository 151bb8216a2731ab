"""What rviz2 needs of our markers."""

import unicodedata

from geometry_msgs.msg import Vector3
from visualization_msgs.msg import Marker

REDRAW_SECONDS = 1.0
"""Unchanged markers are sent again so often. Reset and a change of frame make rviz2 forget them."""


def write_on(marker: Marker, text: str, height: float) -> None:
    """Give a marker its text, with lines that are `height` metres high."""
    # rviz2 takes x for the width of a space. At 0 it keeps one that suits letters a metre high.
    marker.scale = Vector3(x=height / 2, z=height)
    # It also looks each byte up in its font, so any letter beyond ASCII is garbled.
    letters = (c for c in unicodedata.normalize("NFKD", text) if not unicodedata.combining(c))
    marker.text = "".join(c if " " <= c <= "~" or c == "\n" else "?" for c in letters)
