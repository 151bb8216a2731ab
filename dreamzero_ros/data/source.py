"""What `replay` and `evaluate` need from any record of what a robot saw and did."""

from collections.abc import Callable, Generator, Sequence
from typing import Protocol

from dreamzero_ros.data.recording import RecordedSettings
from dreamzero_ros.data.truth import Truth
from dreamzero_ros.robot.binding import Binding
from dreamzero_ros.robot.profile import Profile
from dreamzero_ros.schema import Observation
from dreamzero_ros.sensing.capture import Capture

Notify = Callable[[str], None]
"""Takes a remark for the user."""
Calls = Generator[tuple[Capture, Observation], None, None]
"""The capture for each call of the model, in order, with the observation that is made of it."""


class Source(Protocol):
    """A bag, one of our recordings, or one episode of a data set. It may be read many times."""

    @property
    def name(self) -> str:
        """What the user knows it by."""

    @property
    def seconds(self) -> float:
        """About how long it is."""

    @property
    def settings(self) -> RecordedSettings | None:
        """How the policy was set up, if this is a recording of it."""

    @property
    def sampling_varies(self) -> bool:
        """Whether the policy's sampling was changed while it was recorded."""

    def calls(self, binding: Binding, instruction: str | None, notify: Notify) -> Calls:
        """Yield at least one call, or raise InputError. `instruction` replaces its own."""

    def truth(self, binding: Binding, commands: Sequence[str], notify: Notify) -> Truth:
        """What the robot did. `commands` are the topics that the user has named for that."""

    def urdf(self, profile: Profile) -> str:
        """The robot's description, or ""."""

    def inputs(self, profile: Profile) -> dict[str, dict[str, float | None]]:
        """The rate, longest gap and delay of each camera and joint, where those are known."""
