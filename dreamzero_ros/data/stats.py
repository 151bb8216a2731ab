"""What was heard of each camera and joint. Stamps and arrivals are nanoseconds, uncorrected."""

from array import array
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from dreamzero_ros.data.series import Samples
from dreamzero_ros.schema.time import SECOND
from dreamzero_ros.sensing.colour import ColourCheck

Code = Literal[
    "clock_jump", "bad_position", "two_sources", "bad_image", "old_stamp", "grey", "frozen_or_black"
]


@dataclass
class Finding:
    """Something that is wrong with one input, as it was first seen."""

    code: Code
    subject: str
    text: str
    time: float
    count: int = 0
    """How many samples were left out for it."""


@dataclass
class InputStats:
    """The messages of one camera topic, or of one joint."""

    stamps: "array[int]" = field(default_factory=lambda: array("q"))
    arrivals: "array[int]" = field(default_factory=lambda: array("q"))
    ages: "array[float]" = field(default_factory=lambda: array("f"))
    """The seconds from each measurement to its arrival, on the robot's clock."""
    samples: Samples = field(default_factory=Samples)
    """A joint's sound positions, or the places of a camera's sound images among its messages."""
    problems: dict[Code, Finding] = field(default_factory=dict)
    size: tuple[int, int] | None = None
    """The width and height of a camera's first image."""
    raw_bytes: int = 0
    """The size of its last image, or 0 if that was compressed."""
    colour: ColourCheck = field(default_factory=ColourCheck)

    @property
    def rate(self) -> float:
        """The mean rate at which messages arrived, in Hz."""
        span = self.arrivals[-1] - self.arrivals[0]
        return (len(self.arrivals) - 1) * SECOND / span if span > 0 else 0.0

    @property
    def delay(self) -> float | None:
        """The median time from stamp to arrival in seconds, or None if all stamps are zero."""
        delays = np.subtract(self.arrivals, self.stamps)
        return float(np.median(delays)) / SECOND if any(self.stamps) else None

    def longest_gap(self, end: int) -> float:
        """Return the longest silence in seconds, including that from the last message to `end`."""
        return float(np.diff(self.arrivals, append=end).max()) / SECOND


@dataclass
class Inputs:
    """The cameras' topics and the joints of a profile, as far as they were heard."""

    cameras: dict[str, InputStats] = field(default_factory=dict)
    joints: dict[str, InputStats] = field(default_factory=dict)
    end: int = 0
    """When the last message arrived."""
