"""Showing a table of rows to the model as training does: one call in each chunk's duration."""

import math

import numpy as np

from dreamzero_ros.data.episode import Camera, Episode
from dreamzero_ros.data.series import ROUNDING, nearest
from dreamzero_ros.data.source import Calls, Notify
from dreamzero_ros.robot.binding import Binding
from dreamzero_ros.schema import InputError, Observation
from dreamzero_ros.schema.observation import FRAMES_PER_OBSERVATION
from dreamzero_ros.schema.time import SECOND
from dreamzero_ros.sensing.capture import Capture
from dreamzero_ros.utils.images import fit, same_aspect


def calls_as_in_training(episode: Episode, rate: float, binding: Binding, notify: Notify) -> Calls:
    """A change of the instruction restarts the model, and the rows without one are passed over."""
    control_rate = binding.profile.control_rate
    if not math.isclose(rate, control_rate, rel_tol=0.01):
        notify(f"the data set has {rate:g} rows a second, and a chunk {control_rate:g}")
    rows_per_chunk = binding.embodiment.horizon * rate / control_rate
    end = max((trial.end for trial in episode.trials), default=0)
    moments = np.arange(0, round(end * rate) + 0.5, rows_per_chunk)
    instructions = [
        next((t.instruction for t in episode.trials if t.start <= time <= t.end), "")
        for time in moments.round() / rate
    ]
    if not any(instructions):
        raise InputError(f"{episode.name} has no task; give --instruction")
    for sequence, (moment, instruction) in enumerate(zip(moments, instructions, strict=True)):
        if not instruction:
            continue
        restart = sequence == 0 or instruction != instructions[sequence - 1]
        rows = np.linspace(moment - rows_per_chunk, moment, FRAMES_PER_OBSERVATION).round()
        times = (rows[-1:] if restart else rows) / rate
        positions = {}
        for name in (name for own in binding.profile.keys.values() for name in own):
            known, values = episode.measured.get(name, np.empty((2, 0)))
            first, end = np.searchsorted(known, [times[-1] - ROUNDING, times[-1] + ROUNDING])
            if not len(found := values[first:end]):
                raise InputError(f"{episode.name}: {name} is not finite, in row {round(moment)}")
            positions[name] = float(found[0])
        videos = {
            view: _video(view, episode.cameras.get(view), times, size, notify)
            for view, size in binding.embodiment.resolutions.items()
        }
        stamp = episode.origin + round(times[-1] * SECOND)
        capture = Capture(
            binding=binding,
            moment=stamp,
            stamp=stamp,
            episode_id=1,
            sequence=sequence,
            instruction_id=1,
            instruction=instruction,
            restart=restart,
            positions=positions,
            frames={},
        )
        yield capture, Observation(videos, binding.state(positions), instruction)


def _video(
    view: str, camera: Camera | None, times: np.ndarray, size: tuple[int, int], notify: Notify
) -> np.ndarray:
    """The images nearest to these times, at the size of training. Without a camera, black."""
    video = np.zeros((len(times), size[1], size[0], 3), np.uint8)
    images = map(camera.image, nearest(camera.times, times).tolist()) if camera else ()
    for index, image in enumerate(images):
        if not same_aspect(image.shape[1::-1], size):
            notify(f"{view} has another aspect ratio than in training, so it is cropped")
        video[index] = fit(image, size)
    return video
