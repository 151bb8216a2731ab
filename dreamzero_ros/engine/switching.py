"""Changing how and where chunks are computed, without loading the weights again."""

from collections.abc import Sequence
from dataclasses import replace

from dreamzero_ros.engine.absent import NoModel
from dreamzero_ros.engine.factory import LocalModel, choose_model
from dreamzero_ros.engine.remote import RemoteModel
from dreamzero_ros.robot.profile import Profile
from dreamzero_ros.schema import DreamZeroError, Sampling
from dreamzero_ros.schema.errors import ServerError
from dreamzero_ros.schema.options import EngineOptions, SamplingOptions
from dreamzero_ros.schema.parameters import changed, from_values


class EngineSwitcher:
    """The engine that a node began with, and any server that it has turned to since.

    `check` is quick, and for any thread. The rest belongs to the thread that computes chunks.
    """

    def __init__(self, model: LocalModel | RemoteModel | NoModel, profile: Profile) -> None:
        """Load or connect. That takes minutes for a large model."""
        self._profile = profile
        self._local_model = model if isinstance(model, LocalModel) else None
        self.current = model.open()
        """The engine that computes the next chunk."""
        self._local = None if isinstance(model, RemoteModel) else self.current
        self._warm_ups: dict[tuple[str | None, Sampling], float] = {}
        """The seconds of the slowest chunk, for each server and sampling that is warmed up."""

    def check(self, options: EngineOptions) -> None:
        """Raise DreamZeroError for options that could not take effect."""
        if options.server:
            self._remote_model(options)
        elif self._local is None:
            raise DreamZeroError("this node has loaded no checkpoint, so it needs a server")
        elif self._local_model:
            choose_model(options, self._profile)
            self._local_model.check_change(options)
            if options.sampling.unquantized:
                self._local.plan.check_lossless()

    def switch(self, options: EngineOptions) -> None:
        """Use options that have passed `check`. After an error the engine is as it was."""
        engine = self._local
        if options.server:
            engine = self._remote_model(options).open()
            if engine.embodiment != self.current.embodiment:
                engine.close()
                raise ServerError(f"{options.server} serves a model for another robot")
        assert engine is not None
        if engine is self._local:
            engine.set_sampling(options)
        if self.current is not self._local:
            self.current.close()
        self.current = engine

    def warm_up(self, options: EngineOptions, instructions: Sequence[str]) -> float:
        """Warm up with the options in use, once. Returns the slowest chunk's seconds so far."""
        key = options.server, replace(options.sampling, seed=0)
        if key not in self._warm_ups:
            self._warm_ups[key] = self.current.warm_up(instructions)
        return max(self._warm_ups.values())

    def close(self) -> None:
        self.current.close()
        if self._local and self._local is not self.current:
            self._local.close()

    def _remote_model(self, options: EngineOptions) -> RemoteModel:
        """The server that `options` name. What they say about loading was for the local model."""
        given = {"server": options.server, "token_file": options.token_file}
        given |= changed(options, SamplingOptions)
        model = choose_model(from_values(EngineOptions, given), self._profile)
        assert isinstance(model, RemoteModel)
        # A slow server is not warmed up again when we come back to it, but is still slow.
        slowest = max(self._warm_ups.values(), default=0)
        return replace(model, timeout=self._profile.timeouts.chunk_after(slowest))
