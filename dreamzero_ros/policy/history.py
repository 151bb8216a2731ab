"""A session's state from one chunk to the next, which is also what an export holds."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from torch import Tensor

from dreamzero_ros.policy.predicted_video import KEPT_WINDOWS, WindowLatents
from dreamzero_ros.policy.prompt import Prompt
from dreamzero_ros.policy.window import Window
from dreamzero_ros.schema import InputError

MAX_EVENTS = 16
"""How many changes of the instruction may wait."""
MAX_DELAY = 100_000
"""For how many chunks one may wait."""


class Instruction(NamedTuple):
    """A prompt, and the `instruction_id` of the chunks that follow it."""

    id: int
    prompt: Prompt


@dataclass
class Instructions:
    """Which instruction a session follows now, and which it will follow later."""

    last_id: int = 0
    current: Instruction | None = None
    """The instruction that the last chunk followed."""
    events: dict[int, Instruction] = field(default_factory=dict)
    """The changes that wait, each under the number of chunks that come before it."""

    def schedule(self, prompt: Prompt, after_chunks: int) -> int:
        """Follow `prompt` after so many more chunks. Returns its id."""
        if type(after_chunks) is not int or not 0 <= after_chunks <= MAX_DELAY:
            raise InputError(f"after_chunks must be a whole number from 0 to {MAX_DELAY}")
        if after_chunks not in self.events and len(self.events) >= MAX_EVENTS:
            raise InputError(f"{MAX_EVENTS} instructions are waiting already; add this one later")
        self.events[after_chunks] = self._new(prompt)
        return self.last_id

    def choose(self, given: Prompt | None) -> Instruction:
        """The instruction for the next chunk, whose observation has the prompt `given`, or none."""
        if given is None:
            if chosen := self.events.get(0, self.current):
                return chosen
            raise InputError("there is no instruction; give one with the observation, or before it")
        if self.events:
            raise InputError("an instruction change is waiting; leave the observation's own out")
        return self.current if self.current and self.current.prompt == given else self._new(given)

    def count_chunk(self, followed: Instruction) -> None:
        """Note that a chunk was completed, which brings each waiting change one nearer."""
        self.current = followed
        self.events = {delay - 1: event for delay, event in self.events.items() if delay}

    def _new(self, prompt: Prompt) -> Instruction:
        self.last_id += 1
        return Instruction(self.last_id, prompt)


@dataclass(frozen=True)
class History:
    """What a session has been told, has seen and has predicted. The KV caches follow from it."""

    instructions: Instructions = field(default_factory=Instructions)
    canvases: Sequence[np.ndarray] = ()
    """The newest four, from which a call that gives other than nine frames is filled up."""
    window: Window | None = None
    """None when the next chunk must restart."""
    predicted: tuple[WindowLatents, ...] = ()
    """The predicted video of the last windows, oldest first."""

    def extended(self, canvases: Sequence[np.ndarray], window: Window, video: Tensor) -> "History":
        """The history after a chunk that observed `window`, and predicted the latents `video`."""
        if len(window.observed) == 1:
            first_frame = window.observed[0].float()
            predicted = (*self.predicted, (first_frame, video))[-KEPT_WINDOWS:]
        else:
            predicted = (*self.predicted[:-1], (*self.predicted[-1], video))
        return History(self.instructions, canvases, window, predicted)
