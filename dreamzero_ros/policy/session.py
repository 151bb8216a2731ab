"""One robot's use of a policy: the public calls, and the few more that engines need."""

from collections.abc import Callable, Generator, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from dreamzero_ros.policy import export
from dreamzero_ros.policy.caches import NegativeBranch
from dreamzero_ros.policy.episode import Episode
from dreamzero_ros.policy.frames import Views, checked_frames
from dreamzero_ros.policy.job import Job, advance
from dreamzero_ros.policy.noise import Noise, checked_noise
from dreamzero_ros.policy.sampler import check_sampling, final_noise_level, noise_levels
from dreamzero_ros.schema import Chunk, DreamZeroError, Observation, Sampling

if TYPE_CHECKING:
    from dreamzero_ros.policy.policy import Policy


class Session:
    """A sequence of chunks for one robot. `Policy.session` makes one.

    The model assumes one chunk of motion between two steps. A session holds a KV cache from its
    first step until it is reset or closed.
    """

    def __init__(self, policy: "Policy", sampling: Sampling, noise: Noise | None) -> None:
        if policy.runners.peer and sampling.guidance == 1:
            raise DreamZeroError("a second device has nothing to do at guidance 1; give only one")
        policy.prompter.negative_prompt(sampling.negative_prompt)
        _check_sampling(sampling, policy)
        self.policy = policy
        self.sampling = sampling
        self._noise = None if noise is None else checked_noise(noise, policy.noise_shapes)
        self._episode = Episode(policy)

    def __enter__(self) -> "Session":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def step(
        self, observation: Observation, sampling: Sampling | None = None, noise: Noise | None = None
    ) -> Chunk:
        """Compute the next chunk. `sampling` and `noise` replace the session's for this one."""
        *_, chunk = self.steps(observation, sampling, noise)
        assert chunk is not None
        return chunk

    def steps(
        self, observation: Observation, sampling: Sampling | None = None, noise: Noise | None = None
    ) -> Generator[Chunk | None, None, None]:
        """`step` in pieces: yields None after each pass of the DiT, and at last the chunk.

        Stopping early leaves the session as it was, or needing a restart if this step was one.
        """
        job = self.job(observation, sampling, noise)
        while not job.ended:
            advance(self.policy, [job])
            if not job.error:
                yield None
        yield job.finish()

    def instruct(self, instruction: str | ArrayLike, after_chunks: int = 0) -> int:
        """Change the instruction at once, or after so many more chunks.

        Returns the `instruction_id` of the chunks that follow it. Their observations must have
        no instruction of their own.
        """
        return self._episode.instruct(self.policy.prompter.instruction(instruction), after_chunks)

    def decode_video(self, *, whole_rollout: bool = False) -> np.ndarray:
        """The last chunk's predicted images, as T×H×W×3 uint8 RGB.

        The whole rollout is the last 16 windows: each one's first frame, then its predictions.
        """
        video = self._episode.predicted_video()
        return video.decode_all() if whole_rollout else video.decode_last_chunk()

    def export(self) -> bytes:
        """The session as a safetensors file, for `Policy.import_session`. It holds images."""
        return export.write(self.policy, self._episode.history, self.sampling, self._noise)

    def reset(self) -> None:
        """Start a new episode, and give the KV cache's memory back."""
        self.new_episode()
        self._episode.caches.release()

    def close(self) -> None:
        """Give the memory back for good. Any later step is an error."""
        self.reset()
        self._episode.close()

    # The rest is for engines and the server. It is no part of the public interface.

    @property
    def has_history(self) -> bool:
        """False if the next chunk has nothing to go on from, and so must restart."""
        return self._episode.history.window is not None

    def job(
        self, observation: Observation, sampling: Sampling | None = None, noise: Noise | None = None
    ) -> Job:
        """Check the arguments of a `step`, and return the job that computes its chunk.

        Any thread may call this. It uses no GPU, and the episode is not read until the job starts.
        """
        policy = self.policy
        sampling = sampling or self.sampling
        _check_sampling(sampling, policy)
        final_noise = final_noise_level(policy.networks.config, sampling)
        noise_levels(final_noise, sampling)  # It may refuse.
        frames = checked_frames(observation, policy.embodiment)
        state = policy.transforms.checked_state(observation.state)
        text = observation.instruction
        prompt = None if text is None else policy.prompter.instruction(text)
        negative = self._negative_branch(sampling)
        # The session's own noise stands for its seed, so a step with another seed draws anew.
        own_noise = self._noise if sampling.seed == self.sampling.seed else None
        if noise is not None:
            own_noise = checked_noise(noise, policy.noise_shapes)
        program = self._episode.compute(frames, state, prompt, negative, sampling, own_noise)
        return Job(self._episode, program)

    def prepare(
        self, expected: Sequence[Views] = (), wanted: Callable[[], bool] = lambda: True
    ) -> None:
        """Use a pause for the next step, whose observation may begin with the `expected` frames."""
        self._episode.prepare(expected, self._negative_branch(self.sampling), wanted)

    def new_episode(self) -> None:
        """Like `reset`, but the KV cache stays allocated, with the prompts that it has read."""
        self._episode.forget()

    def restore(self, data: bytes) -> None:
        """Go on from an `export`. A file that is refused leaves the session as it was."""
        history, self.sampling, self._noise = export.read(self.policy, data)
        self._episode.restore(history)

    def try_to_reserve(self) -> bool:
        """Claim room for a KV cache ahead of the first step. Returns whether there was any."""
        return self.policy.slots.try_take(self._episode.caches)

    def _negative_branch(self, sampling: Sampling) -> NegativeBranch | None:
        if sampling.guidance == 1:
            return None
        prompt = self.policy.prompter.negative_prompt(sampling.negative_prompt)
        return NegativeBranch(prompt, sampling.shared_cache)


def _check_sampling(sampling: Sampling, policy: "Policy") -> None:
    """Refuse settings that cannot take effect on this policy's devices and plan."""
    check_sampling(sampling, policy.device, two_devices=bool(policy.runners.peer))
    if sampling.unquantized:
        policy.plan.summary.check_lossless()


class Request(NamedTuple):
    """A session and the arguments of its `step`."""

    session: Session
    observation: Observation
    sampling: Sampling | None = None
    noise: Noise | None = None
