"""Joints over time, drawn by Matplotlib, for the pages of `evaluate` and `review`."""

import io
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import matplotlib as mpl
import numpy as np
from matplotlib.figure import Figure

from dreamzero_ros.evaluation.html import data_url
from dreamzero_ros.robot.profile import Profile
from dreamzero_ros.robot.urdf.description import Description
from dreamzero_ros.schema import ProfileError
from dreamzero_ros.utils.text import printable

LEFT, RIGHT = 0.075, 0.99
"""Where the time axis begins and ends, as shares of a plot's width."""
OWN_UNIT = "as recorded"
"""In place of a unit that is not known."""
SURPRISE = "surprise: how far the next frames were from the prediction"
"""The title of that panel."""

_WIDTH = 11.0
_PANEL_HEIGHT = 1.25
"""In inches, like the width."""
_LETTERS_ACROSS = 160
_STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "dreamzero_ros",
    "font.size": 9,
    "text.parse_math": False,
    "axes.formatter.useoffset": False,
    "axes.grid": True,
    "grid.color": "#e4e6ea",
}
_UNITS = {"revolute": "rad", "continuous": "rad", "prismatic": "m"}
_MOST_RADIANS = 4 * np.pi
"""A joint with a wider range has a driver that speaks degrees or steps."""


class LineStyle(NamedTuple):
    """How a curve is drawn. Curves that coincide stay apart by their widths and dashes."""

    colour: str
    width: float = 1.5
    dashes: tuple[float, ...] = ()
    """The lengths of dashes and of the spaces between them, in widths."""
    marker: str = ""
    """Matplotlib's name for what is drawn at each point."""


MEASURED = LineStyle("#aab1ba", 4)


class Panel(NamedTuple):
    """One joint's plot. Each curve is times and values, with NaN where it is broken."""

    unit: str
    curves: Sequence[tuple[LineStyle, np.ndarray]]
    from_zero: bool = False


class Band(NamedTuple):
    """A stretch of time that is shaded, and labelled where there is room."""

    start: float
    end: float
    label: str
    colour: str


def plot(
    panels: Mapping[str, Panel],
    span: tuple[float, float] | None = None,
    moments: Sequence[tuple[float, str]] = (),
    bands: Sequence[Band] = (),
) -> str:
    """An SVG's data URL, with one panel under another. `moments` are times, each with a colour."""
    height = _PANEL_HEIGHT * len(panels) + 0.3
    with mpl.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # The browser has fonts that we lack.
        figure = Figure((_WIDTH, height))
        figure.subplots_adjust(LEFT, 0.45 / height, RIGHT, 1 - 0.25 / height, hspace=0.62)
        column = figure.subplots(len(panels), sharex=True, squeeze=False)[:, 0]
        for axes, (name, panel) in zip(column, panels.items(), strict=True):
            axes.set_title(printable(name), loc="left", y=1, pad=3, fontsize=9, fontweight="bold")
            axes.set_ylabel(panel.unit)
            axes.locator_params("y", nbins=3)
            axes.tick_params(labelbottom=True)
            for line, curve in panel.curves:
                dashes = (0, line.dashes) if line.dashes else "-"
                axes.plot(*curve, color=line.colour, lw=line.width, ls=dashes, marker=line.marker)
            if panel.from_zero:
                axes.set_ylim(0, 1.25 * axes.get_ylim()[1])
            across = axes.get_xaxis_transform()
            if bands:
                stretches = [(band.start, band.end - band.start) for band in bands]
                shades = [band.colour for band in bands]
                axes.broken_barh(stretches, (0, 1), color=shades, alpha=0.5, transform=across)
            if moments:
                times, colours = zip(*moments, strict=True)
                axes.vlines(times, 0, 1, colours, linewidth=0.8, transform=across)
        column[-1].set_xlabel("time, s")
        if span:
            column[-1].set_xlim(span)
        _label(column[0], bands)
        content = io.BytesIO()
        figure.savefig(content, format="svg", metadata={"Date": None})
    return data_url("image/svg+xml", content.getvalue())


def _label(axes: Any, bands: Sequence[Band]) -> None:
    letter = np.ptp(axes.get_xlim()) / _LETTERS_ACROSS
    for start, end, label, _ in bands:
        if end - start > letter * len(label):
            place = {"ha": "center", "va": "top", "transform": axes.get_xaxis_transform()}
            axes.text((start + end) / 2, 0.95, printable(label), **place)


def joined(curves: Iterable[np.ndarray]) -> np.ndarray:
    """Several curves as one, which is broken between them."""
    gap = np.full((2, 1), np.nan)
    return np.hstack([gap, *(part for curve in curves for part in (curve, gap))])


def broken_at_gaps(series: np.ndarray, longest_gap: float) -> np.ndarray:
    """A series as a curve that draws no line where nothing is known."""
    return joined(np.split(series, np.flatnonzero(np.diff(series[0]) > longest_gap) + 1, axis=1))


def units_of(profile: Profile, urdf: str) -> dict[str, str]:
    """Each joint's unit. Only a URDF tells radians from metres."""
    try:
        described = Description(urdf).joints if urdf else {}
    except ProfileError:
        described = {}
    units = dict.fromkeys(profile.joint_names, OWN_UNIT)
    for name, joint in profile.driven_joints.items():
        if max(map(abs, joint.range or ())) <= _MOST_RADIANS:
            kind = described[name].kind if name in described else ""
            units[name] = _UNITS.get(kind, "rad or m")
    return units
