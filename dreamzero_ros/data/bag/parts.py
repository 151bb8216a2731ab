"""Dividing a bag wherever a clock was set, so that each part can be read as a bag of its own."""

from collections.abc import Iterator
from typing import NamedTuple

from dreamzero_ros.data.bag import Bag
from dreamzero_ros.data.bag.storage.stretches import JITTER
from dreamzero_ros.robot.profile import Profile
from dreamzero_ros.schema.time import SECOND, stamp_of
from dreamzero_ros.sensing.topics import INSTRUCTION, input_topics

_LEAP = SECOND
"""A smaller step forward cannot be told from messages that were lost, and counts as a gap."""


class Part(NamedTuple):
    """A time in which no clock was set."""

    bag: Bag
    cause: str
    """What ended the part before it."""
    instruction: str
    """The one that was in force when it began."""
    is_instructed: bool
    """Whether it has an instruction at any time."""


class _Heard(NamedTuple):
    """One message of an input."""

    arrival: int
    stamp: int

    @property
    def delay(self) -> int:
        return self.arrival - self.stamp


def parts_of(bag: Bag, profile: Profile) -> Iterator[Part]:
    """The parts in the order in which they were recorded. A sound bag has one."""
    instruction = ""
    for stretch in bag.stretches(input_topics(profile)):
        cuts = [(stretch.span[0], "the recorder's clock was set back")]
        cuts += _cuts(stretch, profile)
        ends = [*(start - 1 for start, _ in cuts[1:]), stretch.span[1]]
        for (start, cause), end in zip(cuts, ends, strict=True):
            part = stretch.between(start, end)
            texts = [instruction, *(text.strip() for text in part.texts(INSTRUCTION))]
            yield Part(part, cause, instruction, any(texts))
            instruction = texts[-1]


def _cuts(bag: Bag, profile: Profile) -> Iterator[tuple[int, str]]:
    """The times of recording at which an input's stamps, or those of all, begin anew."""
    kinds = input_topics(profile, bag.kind)
    types = {t: kind for t, kind in kinds.items() if bag.kind(t) == kind and t != INSTRUCTION}
    ours = set(profile.joint_names)
    recent: dict[tuple[str, str], list[_Heard]] = {}
    previous = None
    for topic, message, arrival in bag.messages(types):
        names = ours.intersection(getattr(message, "name", ()))
        if hasattr(message, "name") and not names:
            continue
        stamp = stamp_of(message.header.stamp) if profile.stamps == "header" else 0
        heard = _Heard(arrival, stamp or arrival)
        publisher = topic, min(names, default="")
        own = [*recent.get(publisher, ())[-2:], heard]
        # The stamps of a paused simulator go on from where they were.
        has_leapt = len(own) < 2 or abs(heard.stamp - own[-2].stamp) > _LEAP
        if previous is not None and arrival - previous > _LEAP and has_leapt:
            seconds = (arrival - previous) / SECOND
            yield arrival, f"the clock leapt by {seconds:.1f} s, or nothing was recorded"
            recent.clear()
            own = [heard]
        elif len(own) == 3 and _was_set(*own):
            yield _cut(topic, *own[:2])
            recent.clear()
            own = own[1:]
        elif len(own) == 3 and _was_set(own[0], own[1], own[1]):
            del own[1]  # One wrong stamp, from which the return would look like a jump too.
        recent[publisher] = own
        previous = arrival
    # A jump in a publisher's last message has no other to bear it out.
    ends = ((topic, own[-2], own[-1]) for (topic, _), own in recent.items() if len(own) > 1)
    cuts = (
        _cut(topic, before, last) for topic, before, last in ends if _was_set(before, last, last)
    )
    yield from sorted(cuts)[:1]


def _cut(topic: str, before: _Heard, first: _Heard) -> tuple[int, str]:
    step = (before.delay - first.delay) / SECOND
    return first.arrival, f"the clock of {topic} was set by {step:+.1f} s"


def _was_set(before: _Heard, first: _Heard, second: _Heard) -> bool:
    """Whether a publisher's stamps jumped and went on from there, unlike one that is wrong."""
    step = before.delay - first.delay
    advance = first.stamp - before.stamp
    jumped = advance < -JITTER or min(step, advance) > _LEAP
    return jumped and abs(second.delay - first.delay) < abs(step) / 2
