"""Running a bag through the live node's sensing code, with a model that takes no time."""

import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from dreamzero_ros.engine import Engine
from dreamzero_ros.episodes import recording
from dreamzero_ros.episodes.bag import Bag
from dreamzero_ros.robot.binding import Binding
from dreamzero_ros.schema import InputError, Observation
from dreamzero_ros.schema.chunk import Targets
from dreamzero_ros.schema.errors import listing
from dreamzero_ros.schema.reports import JointChunk
from dreamzero_ros.schema.time import SECOND
from dreamzero_ros.sensing.capture import Capture
from dreamzero_ros.sensing.decoding import FrameError
from dreamzero_ros.sensing.observer import Observer
from dreamzero_ros.sensing.topics import INSTRUCTION, input_topics


class Call(NamedTuple):
    request: Capture
    observation: Observation
    chunk: Targets
    joints: JointChunk

    @property
    def state(self) -> np.ndarray:
        return np.concatenate(list(self.request.binding.state(self.request.positions).values()))


def warn(text: str) -> None:
    tqdm.write(f"warning: {text}", file=sys.stderr)


def replay_bag(
    bag: Bag,
    binding: Binding,
    engine: Callable[[], Engine],
    instruction: str | None,
    notify: Callable[[str], None] = warn,
) -> Iterator[Call]:
    """`engine` is called whenever it is needed. Raises InputError if that is never."""
    for warning in bag.warnings:
        notify(warning)
    source = _recorded if bag.has(recording.SETTINGS) else _sensed
    for request, observation in source(bag, binding, instruction, notify):
        chunk = engine().infer(observation, request.restart)
        assert chunk is not None
        yield Call(request, observation, chunk, request.answer(chunk, 0.0))


def _recorded(
    bag: Bag, binding: Binding, instruction: str | None, notify: Callable[[str], None]
) -> Iterator[tuple[Capture, Observation]]:
    request = None
    for request in tqdm(recording.read_requests(bag, binding), bag.path.name, unit=" chunks"):
        asked = request if instruction is None else replace(request, instruction=instruction)
        yield asked, asked.observation()
    if request is None:
        raise InputError(f"{bag.path} holds no call of the model; record with an instruction")


def _sensed(
    bag: Bag, binding: Binding, instruction: str | None, notify: Callable[[str], None]
) -> Iterator[tuple[Capture, Observation]]:
    observer, topics = Observer(binding, notify), input_topics(binding.profile)
    (start, end), count, trouble = bag.span, 0, ""
    if instruction is not None:
        del topics[INSTRUCTION]
        observer.instruct(instruction, start)
    elif not bag.has(INSTRUCTION):
        raise InputError(
            f"{bag.path} has no {INSTRUCTION} topic; give --instruction, or --namespace"
        )
    reported: set[str] = set()
    layout = "{l_bar}{bar}| {n:.1f}/{total:.1f} s [{elapsed}<{remaining}]"
    with tqdm(desc=bag.path.name, total=(end - start) / SECOND, bar_format=layout) as progress:
        for topic, message, now in bag.messages(topics):
            progress.update((now - start) / SECOND - progress.n)
            troubles = (
                {*observer.inputs.problems(now), *observer.inputs.refusals(now)} if count else set()
            )
            for text in troubles - reported:
                notify(f"at {progress.n:.1f} s, {text}")
            reported = troubles
            if topic == INSTRUCTION:
                observer.instruct(message.data, now)
            else:
                observer.add(topic, message, now)
            if (request := observer.poll(now)) is None:
                continue
            try:
                observation = request.observation()
            except FrameError as error:
                observer.fail(request, error)
                notify(trouble := f"at {progress.n:.1f} s, {error}")
                continue
            observer.complete(request)
            count += 1
            yield request, observation
    if not count:
        cause = observer.report(end).problem or trouble or observer.activity()
        raise InputError(
            f"{bag.path} gave no observation: {cause}. Its topics: {listing(bag.topics, 20)}"
        )
