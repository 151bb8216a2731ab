"""Which instruction a session follows now, and which it will follow later."""

from dataclasses import dataclass, field
from typing import NamedTuple

from dreamzero_ros.policy.prompt import Prompt
from dreamzero_ros.schema import InputError

MAX_EVENTS = 16
MAX_DELAY = 100_000


class Instruction(NamedTuple):
    id: int
    prompt: Prompt


@dataclass
class Instructions:
    last_id: int = 0
    current: Instruction | None = None
    """That of the last chunk."""
    events: dict[int, Instruction] = field(default_factory=dict)
    """Each under the number of chunks that come before it."""

    def schedule(self, prompt: Prompt, after_chunks: int) -> int:
        if type(after_chunks) is not int or not 0 <= after_chunks <= MAX_DELAY:
            raise InputError(f"after_chunks must be a whole number from 0 to {MAX_DELAY}")
        if after_chunks not in self.events and len(self.events) >= MAX_EVENTS:
            raise InputError(f"{MAX_EVENTS} instructions are waiting already; add this one later")
        self.events[after_chunks] = self._new(prompt)
        return self.last_id

    def choose(self, given: Prompt | None) -> Instruction:
        """For the next chunk, whose observation has the prompt `given`."""
        if given is None:
            if chosen := self.events.get(0, self.current):
                return chosen
            raise InputError("there is no instruction; give one with the observation, or before it")
        if self.events:
            raise InputError("an instruction change is waiting; leave the observation's own out")
        return self.current if self.current and self.current.prompt == given else self._new(given)

    def count_chunk(self, followed: Instruction) -> None:
        self.current = followed
        self.events = {delay - 1: event for delay, event in self.events.items() if delay}

    def _new(self, prompt: Prompt) -> Instruction:
        self.last_id += 1
        return Instruction(self.last_id, prompt)
