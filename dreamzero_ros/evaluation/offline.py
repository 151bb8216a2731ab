"""Running a bag through the live node's sensing code, with a model that takes no time."""

import sys
from collections.abc import Callable, Iterator
from dataclasses import replace

from tqdm import tqdm

from dreamzero_ros.engine import Engine
from dreamzero_ros.episodes import recording
from dreamzero_ros.episodes.bag import Bag
from dreamzero_ros.robot.binding import Binding
from dreamzero_ros.schema import Chunk, InputError, Observation
from dreamzero_ros.schema.chunk import RemoteChunk
from dreamzero_ros.schema.errors import listing
from dreamzero_ros.schema.time import SECOND
from dreamzero_ros.sensing.capture import Capture
from dreamzero_ros.sensing.decoding import FrameError
from dreamzero_ros.sensing.observer import Observer
from dreamzero_ros.sensing.topics import INSTRUCTION, input_topics


def warn(text: str) -> None:
    tqdm.write(f"warning: {text}", file=sys.stderr)


def replay_bag(
    bag: Bag,
    binding: Binding,
    engine: Callable[[], Engine],
    instruction: str | None,
    notify: Callable[[str], None] = warn,
) -> Iterator[tuple[Capture, Observation, Chunk | RemoteChunk]]:
    """Yield each capture in a bag, with the observation made of it and the model's chunk.

    `engine` is called whenever it is needed. Raises InputError if that is never.
    """
    for warning in bag.warnings:
        notify(warning)
    source = _recorded if bag.has(recording.SETTINGS) else _sensed
    for capture, observation in source(bag, binding, instruction, notify):
        chunk = engine().infer(observation, capture.restart)
        assert chunk is not None
        yield capture, observation, chunk


def _recorded(
    bag: Bag, binding: Binding, instruction: str | None, notify: Callable[[str], None]
) -> Iterator[tuple[Capture, Observation]]:
    """The captures that one of our recordings holds."""
    capture = None
    for capture in tqdm(recording.read_captures(bag, binding), bag.path.name, unit=" chunks"):
        asked = capture if instruction is None else replace(capture, instruction=instruction)
        yield asked, asked.observation()
    if capture is None:
        raise InputError(f"{bag.path} holds no call of the model; record with an instruction")


def _sensed(
    bag: Bag, binding: Binding, instruction: str | None, notify: Callable[[str], None]
) -> Iterator[tuple[Capture, Observation]]:
    """The captures that the policy node would have made of a bag's messages."""
    observer = Observer(binding, notify)
    topics = input_topics(binding.profile)
    (start, end) = bag.span
    count = 0
    trouble = ""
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
            if (capture := observer.poll(now)) is None:
                continue
            try:
                observation = capture.observation()
            except FrameError as error:
                observer.fail(capture, error)
                notify(trouble := f"at {progress.n:.1f} s, {error}")
                continue
            observer.complete(capture)
            count += 1
            yield capture, observation
    if not count:
        cause = observer.report(end).problem or trouble or observer.activity()
        raise InputError(
            f"{bag.path} gave no observation: {cause}. Its topics: {listing(bag.topics, 20)}"
        )
