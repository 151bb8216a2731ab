"""The model on a server: ours, NVIDIA's, or vllm-omni. It needs no torch."""

import logging
import time
import uuid
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, Field, ValidationError

from dreamzero_ros.engine import Engine, wire
from dreamzero_ros.engine.client import CallCancelled, WebsocketClient
from dreamzero_ros.robot.profile.timeouts import MAX_CHUNK_TIMEOUT, timeout_for
from dreamzero_ros.schema import Chunk, Embodiment, Observation, TrainingData
from dreamzero_ros.schema.embodiment import Framing
from dreamzero_ros.schema.errors import ServerError, UnreachableError, listing
from dreamzero_ros.schema.observation import FRAMES_PER_OBSERVATION, blank_observation
from dreamzero_ros.schema.options import SamplingOptions
from dreamzero_ros.schema.parameters import changed
from dreamzero_ros.schema.runtime import PlanSummary, not_lossless

_FOUR_OF_NINE = [0, 3, 5, 8]
"""Other servers take four frames. These are the nearest to those that NVIDIA's client sends."""
_DROID_VIEWS = ("exterior_image_1_left", "exterior_image_2_left", "wrist_image_left")
_DROID_KEYS = {"joint_position": 7, "gripper_position": 1}
_WINDOW_CHUNKS = 4
"""The chunks in DROID's window. A server may compile for the KV cache's length at each."""
_COLD_CALLS = 2 * _WINDOW_CHUNKS

_log = logging.getLogger("dreamzero_ros")


@dataclass(frozen=True)
class RemoteModel:
    """A model on a server, and how to reach it."""

    url: str
    token: str | None = field(default=None, repr=False)
    timeout: float = 10.0
    sampling: Mapping[str, Any] = field(default_factory=dict)
    """The sampling options that were given. The server decides the rest."""
    framing: Framing = field(default_factory=Framing)
    timeout_follows: bool = False
    """Whether `timeout` is only a default, which a slow server's warm-up lengthens."""

    @property
    def source(self) -> str:
        return self.url

    def describe(self) -> Embodiment:
        """Ask the server what its model needs from a robot."""
        with closing(self.open()) as engine:
            return engine.embodiment

    def training_data(self) -> TrainingData:
        """What the server tells of it. Only ours do, and not those up to c1722e3."""
        with closing(self.open()) as engine:
            return engine.training

    def lacks_prompt(self) -> bool:
        """Never, because a server does not start without one."""
        return False

    def with_prompt(self, prompt: str) -> "RemoteModel":
        """The same server, which is then refused unless it uses this prompt."""
        return replace(self, framing=replace(self.framing, prompt=prompt))

    def open(self) -> "RemoteEngine":
        return RemoteEngine(self)


class _Training(BaseModel):
    """`TrainingData` as a server sends it."""

    state: dict[str, tuple[list[float], list[float]]] = {}
    action: dict[str, tuple[list[float], list[float]]] = {}
    rotations: dict[str, str] = {}
    steps: frozenset[str] = frozenset()
    language: tuple[str, ...] = ()

    def data(self, embodiment: Embodiment) -> TrainingData:
        kinds = (self.state, embodiment.state_keys), (self.action, embodiment.action_keys)
        state, action = (
            {k: np.array(ends) for k, ends in own.items() if set(map(len, ends)) == {sizes.get(k)}}
            for own, sizes in kinds
        )
        return TrainingData(state, action, self.rotations, self.steps, self.language)


class _Metadata(BaseModel):
    """The part of our server's metadata that a client needs."""

    embodiment: Embodiment
    training: _Training = _Training()
    prompt: str
    layout: list[list[str]]
    chunk_seconds: Annotated[float, Field(ge=0, allow_inf_nan=False)] = 0.0
    plan: PlanSummary = PlanSummary()
    fingerprint: str = ""
    outputs: list[str] = []


class RemoteEngine(Engine):
    """An `Engine` whose chunks a server computes. It reconnects after a failure.

    Preparing is up to the server, and only the server knows how to make a canvas. There is no
    predicted video, because asking for it would delay the chunk.
    """

    def __init__(self, model: RemoteModel) -> None:
        self._model = model
        self._client = WebsocketClient(model.url, model.token, model.timeout)
        self.plan = PlanSummary()
        self.training = TrainingData()
        self.fingerprint = ""
        self._tells_surprise = False
        self._session_id = ""
        self._chunk_seconds = 0.0
        self._cold_calls = _COLD_CALLS
        """How many more calls may find another server warming up."""
        try:
            self.embodiment = self._connect(lambda: True)
        except BaseException:
            self._client.close()
            raise

    def warm_up(self, instructions: Sequence[str] = ()) -> float:
        """Warm the server up, unless it is ours, which has done that itself.

        Another server warms up in its first calls, which take minutes. So they are made here, where
        no arm waits for them. If that fails, the engine is closed. The time that our server reports
        holds only for its own sampling settings.
        """
        if self._client.ours:
            return 0.0 if self._model.sampling else self._chunk_seconds
        _log.info(f"warming up {self._client.url}. If it has just started, that takes minutes")
        try:
            seconds = self._time_a_window()
            if timeout_for(seconds.max()) > self._model.timeout:  # Slow, or only cold?
                seconds = np.minimum(seconds, self._time_a_window())
        except ServerError:
            self.close()
            raise
        self._session_id = ""
        self._cold_calls = 0
        slowest = float(seconds.max())
        self._adapt_timeout(slowest)
        _log.info(f"warmed up: the slowest chunk took {slowest:.2f} s")
        return slowest

    def set_sampling(self, options: SamplingOptions) -> None:
        sampling = changed(options, SamplingOptions)
        if sampling and not self._client.ours:
            raise ServerError(f"{self._client.url} cannot be told {listing(sampling)}")
        self._model = replace(self._model, sampling=sampling)

    def close(self) -> None:
        self._client.close()

    def infer(
        self,
        observation: Observation,
        restart: bool,
        wanted: Callable[[], bool] = lambda: True,
        warming_up: bool = False,
    ) -> Chunk | None:
        """Ask for a chunk. Giving up drops the connection, the only abort that all servers know."""
        allow_cold_start = warming_up or self._model.timeout_follows
        client = self._client
        restart = restart or not self._session_id
        try:
            if not client.connected:
                self._reconnect(restart, wanted)
            if restart:
                # NVIDIA's server keeps its state across connections, unless the id changes.
                self._session_id = str(uuid.uuid4())
            cold = self._cold_calls > 0 and not client.ours
            min_timeout = MAX_CHUNK_TIMEOUT if allow_cold_start and cold else 0
            reply = client.call(self._request(observation, restart), wanted, min_timeout)
            self._cold_calls -= 1
            return self._chunk(reply, self.embodiment.anchor(observation.state), restart)
        except CallCancelled:
            self._session_id = ""
            return None
        except ServerError as error:
            self._session_id = ""
            if isinstance(error, UnreachableError):  # It may come back as a new process.
                self._cold_calls = _COLD_CALLS
            raise

    def _time_a_window(self) -> np.ndarray:
        """Ask for a window of chunks that are never executed, and return the seconds of each."""
        observation = blank_observation(self.embodiment)
        times = [time.monotonic()]
        for index in range(_WINDOW_CHUNKS):
            self.infer(observation, index == 0, warming_up=True)
            times.append(time.monotonic())
        return np.diff(times)

    def _adapt_timeout(self, chunk_seconds: float) -> None:
        self._chunk_seconds = chunk_seconds
        if self._model.timeout_follows:
            self._client.timeout = max(self._model.timeout, timeout_for(chunk_seconds))

    def _reconnect(self, restart: bool, wanted: Callable[[], bool]) -> None:
        url = self._client.url
        failed = not self._session_id
        if not failed:  # The server ended the connection, so it may be a new process.
            self._cold_calls = _COLD_CALLS
        if not restart:
            raise ServerError(f"the connection to {url} was lost, and the history with it")
        if self._connect(wanted) != self.embodiment:
            self._client.drop()
            raise ServerError(f"{url} now serves another kind of checkpoint; restart the node")
        if failed:
            _log.info(f"connected to {url} again, so a new episode starts")

    def _connect(self, wanted: Callable[[], bool]) -> Embodiment:
        handshake = self._client.connect(wanted)
        client = self._client
        self.fingerprint = ""
        try:
            return self._ask_metadata(wanted) if client.ours else self._assume_droid(handshake)
        except ServerError:
            client.drop()
            raise

    def _ask_metadata(self, wanted: Callable[[], bool]) -> Embodiment:
        try:
            metadata = _Metadata.model_validate(self._client.call({"endpoint": "metadata"}, wanted))
        except ValidationError as error:
            raise ServerError(f"{self._client.url} sent unusable metadata: {error}") from error
        framing = self._model.framing
        same_prompt = framing.prompt in (None, metadata.prompt)
        same_layout = framing.layout in (None, metadata.layout)
        if not (same_prompt and same_layout):
            raise ServerError(
                f"{self._client.url} has another prompt or layout than the robot profile; "
                "start it with --robot and this profile"
            )
        if self._model.sampling.get("quality") == "lossless" and not metadata.plan.exact:
            cause = f"the plan of {self._client.url} is {metadata.plan.name}"
            raise ServerError(str(not_lossless(cause)))
        self.plan = metadata.plan
        self.training = metadata.training.data(metadata.embodiment)
        self.fingerprint = metadata.fingerprint
        self._tells_surprise = "surprise" in metadata.outputs
        self._adapt_timeout(metadata.chunk_seconds)
        return metadata.embodiment

    def _assume_droid(self, handshake: object) -> Embodiment:
        """Other servers do not describe their robot. Their keys are DROID's, so that is assumed."""
        url = self._client.url
        model = self._model
        framing = [name for name, value in vars(model.framing).items() if value]
        if unusable := [*model.sampling, *framing]:
            raise ServerError(f"{url} cannot be told {listing(unusable)}; set that on the server")
        match handshake:
            case {
                "image_resolution": [int(height), int(width)],
                "n_external_cameras": 2,
                "needs_wrist_camera": True,
                "action_space": "joint_position",
            } if 0 < min(height, width) <= max(height, width) <= 1024:
                return Embodiment(
                    tag="oxe_droid",
                    views=_DROID_VIEWS,
                    resolutions=dict.fromkeys(_DROID_VIEWS, (width, height)),
                    state_keys=_DROID_KEYS,
                    action_keys=_DROID_KEYS,
                    relative_keys=("joint_position",),
                    horizon=24,
                    rate=15,
                    hardware_allowed=True,
                )
        raise ServerError(f"{url} does not serve DreamZero for DROID: it says {handshake!r:.300}")

    def _request(self, observation: Observation, restart: bool) -> dict[str, Any]:
        message: dict[str, Any] = {
            "prompt": observation.instruction,
            "session_id": self._session_id,
        }
        for view, key in wire.view_keys(self.embodiment).items():
            video = np.asarray(observation.images[view])
            if video.ndim == 4 and restart:
                video = video[-1]
            elif video.shape[:-3] == (FRAMES_PER_OBSERVATION,) and not self._client.ours:
                video = video[_FOUR_OF_NINE]
            message[key] = video
        for name, key in wire.state_keys(self.embodiment).items():
            message[key] = np.array(observation.state[name], np.float64, ndmin=1)
        if not self._client.ours:
            return message | {"endpoint": "infer"}
        outputs = ["absolute", "outside_training", "picture", *["surprise"] * self._tells_surprise]
        return message | {"sampling": dict(self._model.sampling), "outputs": outputs}

    def _chunk(self, reply: Any, anchor: np.ndarray, restart: bool) -> Chunk:
        parts = reply if isinstance(reply, dict) else {}
        keys = self.embodiment.action_keys
        actions = parts.get("absolute", parts.get("actions", reply))
        shape = (self.embodiment.horizon, sum(keys.values()))
        valid = isinstance(actions, np.ndarray) and actions.shape == shape
        if not valid or not np.isfinite(actions).all():
            self._client.drop()
            raise ServerError(
                f"{self._client.url} sent no finite {shape} actions, but {reply!r:.200}"
            )
        if not self._client.ours:
            return Chunk(actions.astype(float), anchor, restart)
        outside = tuple(parts["outside_training"])
        canvas = parts["picture"]
        return Chunk(actions, anchor, parts["restarted"], outside, canvas, parts.get("surprise"))
