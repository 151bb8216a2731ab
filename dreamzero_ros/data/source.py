"""What a format must offer, so that every command can use it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Sequence

from dreamzero_ros.data.episode import Episode, ReadOptions
from dreamzero_ros.data.recording import RecordedSettings
from dreamzero_ros.robot.binding import Binding
from dreamzero_ros.robot.profile import Profile
from dreamzero_ros.schema import Embodiment, Observation, TrainingData
from dreamzero_ros.sensing.capture import Capture

Notify = Callable[[str], None]
"""Takes a remark for the user."""
Calls = Generator[tuple[Capture, Observation], None, None]
"""The capture for each call of the model, in order, with the observation that is made of it."""


class Source(ABC):
    """A bag, a recording or an episode of a data set, opened and not yet read for any robot."""

    name: str
    """What the user knows it by."""
    collection: str = ""
    """The data set of which it is an episode, if it is one."""
    seconds: float
    """About how long it is."""
    settings: RecordedSettings | None = None
    """How the policy was set up at first, if this is a recording of it."""
    profile_for: Callable[[Embodiment, TrainingData], Profile] | None = None
    """Makes a profile to fit a checkpoint, if this is a data set in the model's units."""

    def sampling_varies(self) -> bool:
        """Whether the policy's sampling was changed while it was recorded."""
        return False

    def parts(self, options: ReadOptions) -> Sequence["Source"]:
        """What is read in its place: one source for each time in which no clock was set."""
        return [self]

    @abstractmethod
    def read(self, options: ReadOptions) -> Episode:
        """Read and check all of it, which may be done many times."""

    @abstractmethod
    def calls(self, episode: Episode, binding: Binding, notify: Notify) -> Calls:
        """Yield at least one call of the model for what `read` gave, or raise InputError."""
