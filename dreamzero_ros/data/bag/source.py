"""A bag of a robot's drivers as a source. Its calls come from the live node's sensing code."""

import math
from collections.abc import Sequence
from itertools import islice

from dreamzero_ros.data.bag import Bag
from dreamzero_ros.data.bag.commands import CommandReader
from dreamzero_ros.data.bag.cursor import Cursor, camera_of
from dreamzero_ros.data.bag.parts import Part, parts_of
from dreamzero_ros.data.bag.playback import Playback
from dreamzero_ros.data.checks import Checks
from dreamzero_ros.data.episode import Episode, ReadOptions, Trial
from dreamzero_ros.data.series import ROUNDING
from dreamzero_ros.data.source import Calls, Notify, Source
from dreamzero_ros.data.stats import Finding
from dreamzero_ros.robot.binding import Binding
from dreamzero_ros.schema.errors import InputError, listing
from dreamzero_ros.schema.time import SECOND
from dreamzero_ros.sensing.decoding import FrameError
from dreamzero_ros.sensing.observer import Observer
from dreamzero_ros.sensing.topics import INSTRUCTION, JOINT_STATE, input_topics

_SHORTEST_PART = SECOND
"""Publishers do not all jump at one instant, so a shorter part may have two clocks."""


class BagSource(Source):
    """Any bag that is no recording of ours."""

    def __init__(self, bag: Bag, whole: Bag | None = None, instruction: str = "") -> None:
        """A part of a `whole` bag may begin with the `instruction` of an earlier one."""
        self.bag = bag
        self.name = str(bag.path)
        self.seconds = (bag.span[1] - bag.span[0]) / SECOND
        self.cuts: list[str] = []
        """If it is a part, why the bag was cut, and what is left out."""
        self._whole = whole or bag
        self._instruction = instruction
        self._parts: dict[tuple[int, tuple[int, int]], BagSource] = {}

    def parts(self, options: ReadOptions) -> Sequence["BagSource"]:
        found = list(parts_of(self.bag, options.profile))
        if len(found) < 2:
            return [self]
        # Before its first instruction and after its last, a robot has nothing to do.
        needs_task = options.instruction is None and any(part.is_instructed for part in found)
        kept = [
            self._source_of(number, part)
            for number, part in enumerate(found, 1)
            if part.bag.span[1] - part.bag.span[0] >= _SHORTEST_PART
            and (part.is_instructed or not needs_task)
        ]
        causes = listing(dict.fromkeys(part.cause for part in found[1:]), 3)
        if not kept:
            raise InputError(
                f"{self.name} has no second on one clock, since {causes}; give each input one "
                "publisher and a steady clock, or set `stamps: arrival` in the profile"
            )
        cuts = [f"the bag is cut into {len(found)} parts, since {causes}"]
        if left_out := len(found) - len(kept):
            cuts += [f"{left_out} of its parts are left out, as under a second or without a task"]
        for source in kept:
            source.cuts = cuts
        return kept

    def _source_of(self, number: int, part: Part) -> "BagSource":
        """The same object each time, since variants are compared by their sources."""
        source = BagSource(part.bag, self.bag, part.instruction)
        source.name = f"{self.name}, part {number}"
        return self._parts.setdefault((number, part.bag.span), source)

    def read(self, options: ReadOptions) -> Episode:
        """A topic of the wrong type is passed over, unless every image is needed."""
        bag = self.bag
        profile = options.profile
        playback = Playback(bag, profile)
        checks = Checks(profile, playback.span[0], decode_all=options.decode_all)
        commands = CommandReader(bag, options, checks)
        inputs = input_topics(profile, bag.kind)
        if not options.decode_all:
            inputs = {topic: kind for topic, kind in inputs.items() if bag.kind(topic) == kind}
        # The joints come with the least delay, so the first of them sets a foreign clock's offset.
        joints = {topic: kind for topic, kind in inputs.items() if kind == JOINT_STATE}
        for topic, message, arrival in islice(bag.messages(joints), 1):
            checks.localize(topic, message, playback.retimed(arrival))
        trials = [Trial(options.instruction or self._instruction, 0, math.inf)]
        for topic, message, arrival in bag.messages(inputs | commands.topics):
            now = playback.retimed(arrival)
            if topic == INSTRUCTION:
                if options.instruction is None and message.data.strip() != trials[-1].instruction:
                    trials[-1].end = checks.seconds(now) - 2 * ROUNDING
                    trials.append(Trial(message.data.strip(), checks.seconds(now), math.inf))
            elif topic in inputs:
                checks.add(topic, message, now, arrival)
            if topic in commands.topics:
                commands.add(topic, message, now)
        checks.finish()
        # A task that is in force at the end of a part goes on in the next.
        for trial in (trials[0], trials[-1]) if self.cuts else ():
            trial.cut = self.cuts[0]
        cameras = checks.inputs.cameras
        urdfs = map(self._whole.first_text, (profile.description_topic, "robot_description"))
        return Episode(
            name=self.name,
            options=options,
            origin=playback.span[0],
            longest_gap=profile.timeouts.sensing,
            measured=checks.measured(),
            commanded=commands.series(),
            cameras={
                view: camera_of(Cursor([(bag, t)]), cameras[t], profile.orientation(view))
                for view, t in checks.used_topics().items()
            },
            trials=[trial for trial in trials if trial.instruction],
            findings=checks.findings(),
            remarks=[*self.cuts, *commands.remarks, *bag.warnings],
            urdf=next(filter(None, urdfs), ""),
            inputs=checks.inputs,
        )

    def calls(self, episode: Episode, binding: Binding, notify: Notify) -> Calls:
        """Those that the policy node would have made, with a model that takes no time."""
        bag = self.bag
        observer = Observer(episode.described(binding), notify)
        topics = input_topics(binding.profile, bag.kind)
        playback = Playback(bag, binding.profile)
        if playback.speed != 1:
            notify(f"the robot's clock ran at {playback.speed:.2g} × real time, and is followed")
        start, end = playback.span
        if episode.options.instruction is not None:
            del topics[INSTRUCTION]
            observer.instruct(episode.options.instruction, start)
        elif not bag.has(INSTRUCTION):
            raise InputError(
                f"{self.name} has no {INSTRUCTION} topic; give --instruction, or --namespace"
            )
        else:
            observer.instruct(self._instruction, start)
        # The nodes would stop the arm for these.
        for finding in episode.findings:
            if finding.code == "two_sources":
                raise self._refusal(finding)
        stops = [finding for finding in episode.findings if finding.code == "frozen_or_black"]
        stop = min(stops, key=lambda finding: finding.time, default=None)
        count = 0
        trouble = ""
        reported: set[str] = set()
        for topic, message, arrival in bag.messages(topics):
            now = playback.retimed(arrival)
            seconds = (now - start) / SECOND
            if stop and stop.time <= seconds and binding.profile.driven_arms:
                raise self._refusal(stop)
            if count:
                problems = set(map(str, observer.inputs.problems(now)))
                for text in problems - reported:
                    notify(f"at {seconds:.1f} s, {text}")
                reported = problems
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
                notify(trouble := f"at {seconds:.1f} s, {error}")
                continue
            observer.complete(capture)
            count += 1
            yield capture, observation
        if not count:
            cause = observer.report(end).problem or trouble or observer.activity()
            raise InputError(
                f"{self.name} gave no observation: {cause}. Its topics: {listing(bag.topics, 20)}"
            )

    def _refusal(self, finding: Finding) -> InputError:
        return InputError(
            f"{self.name}, at {finding.time:.1f} s, {finding.subject}: {finding.text}"
        )
