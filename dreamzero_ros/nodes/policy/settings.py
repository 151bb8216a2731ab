"""The policy node's engine, and those of its parameters that may change between episodes."""

import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import ExitStack
from functools import partial

from std_msgs.msg import Float64

from dreamzero_ros.engine import Engine
from dreamzero_ros.engine.absent import NoModel
from dreamzero_ros.engine.factory import choose_model
from dreamzero_ros.engine.switching import EngineSwitcher
from dreamzero_ros.nodes.common import names
from dreamzero_ros.nodes.common.diagnostics import WARN
from dreamzero_ros.nodes.common.managed import ManagedNode
from dreamzero_ros.nodes.common.subscriptions import LATCHED
from dreamzero_ros.nodes.common.worker import Worker
from dreamzero_ros.robot.binding import Binding
from dreamzero_ros.robot.profile import Profile
from dreamzero_ros.schema.errors import DreamZeroError, UnreachableError
from dreamzero_ros.schema.events import Reason
from dreamzero_ros.schema.options import PolicyNodeOptions
from dreamzero_ros.sensing import images
from dreamzero_ros.sensing.decoding import FrameDecoder, black_views

RETRY_AFTER = 1.0
"""The seconds between two tries of an engine that has failed."""


class LiveSettings:
    """Opens the engine, and applies new settings to it in the worker's thread.

    While it has a `problem`, no chunk may be computed, since it would not follow the parameters.
    """

    def __init__(
        self, node: ManagedNode, options: PolicyNodeOptions, profile: Profile, stack: ExitStack
    ) -> None:
        """It returns when the model is warmed up, and waits for a server as long as that takes."""
        self._node = node
        self._profile = profile
        self.options = options
        """The options that are in effect."""
        self.problem: Reason | None = None
        self._wanted: PolicyNodeOptions | None = None
        self._retry_at = 0.0
        self._warned_of_black = False
        self._warn_of_black(options)
        self.worker = Worker(node, "inference")
        with ExitStack() as undo:
            undo.callback(self.worker.close)
            warm_up = self._open()
            stack.callback(delattr, self, "_engines")
            stack.callback(self._engines.close)
            stack.push(undo.pop_all())  # The worker ends before the engine that it uses.
        profile.timeouts.check_chunk(warm_up)
        self._chunk_seconds = node.publisher(Float64, names.CHUNK_SECONDS, stack, LATCHED)
        self._take_effect(options, warm_up)

    @property
    def engine(self) -> Engine:
        return self._engines.current

    @property
    def head_start(self) -> bool:
        """Whether older images buy any time. A server is not sent them before the request."""
        return self.options.head_start and not self.options.server

    def change(self, options: PolicyNodeOptions) -> None:
        """Have `update` apply these options, or refuse them with a DreamZeroError."""
        options.check_demonstration()
        self._engines.check(options)
        self._warn_of_black(options)
        self._wanted = options
        self._retry_at = 0.0
        self.problem = Reason("applying_settings", "it is applying new settings")

    def update(self, then: Callable[[], None]) -> None:
        """Begin to apply the newest options, if the worker is free, and call `then` at the end."""
        wanted = self._wanted
        if wanted and self.worker.idle and time.monotonic() >= self._retry_at:
            self.worker.start(partial(self._apply, wanted), partial(self._applied, wanted, then))

    def _apply(self, options: PolicyNodeOptions) -> float:
        """In the worker's thread."""
        self._engines.switch(options)
        warm_up = self._engines.warm_up(options, self._profile.instructions)
        self._profile.timeouts.check_chunk(warm_up)
        return warm_up

    def _applied(
        self, options: PolicyNodeOptions, then: Callable[[], None], future: Future[float]
    ) -> None:
        if options is not self._wanted:
            self.update(then)
            return
        error = future.exception()
        text = f"the new settings cannot be used: {error}"
        self.problem = Reason("inference", text) if error else None
        if isinstance(error, UnreachableError):
            self._retry_at = time.monotonic() + RETRY_AFTER
        else:
            self._wanted = None
        if not error:
            self._take_effect(options, future.result())
        then()

    def _take_effect(self, options: PolicyNodeOptions, warm_up: float) -> None:
        self.options = options
        black = black_views(options.black_views, self._profile.cameras)
        self.decoder = FrameDecoder(self.binding.embodiment, black)
        self._chunk_seconds.publish(Float64(data=warm_up))

    def _warn_of_black(self, options: PolicyNodeOptions) -> None:
        """Only once, or the log would tell an operator which trials are the blind ones."""
        if black_views(options.black_views, self._profile.cameras) and not self._warned_of_black:
            self._warned_of_black = True
            self._node.get_logger().warning("while black_views is set, the model acts blindly")

    def _open(self) -> float:
        """Load or connect, and warm up. Returns the seconds of the warm-up's slowest chunk."""
        node = self._node
        options = self.options
        profile = self._profile
        model = NoModel(profile) if options.demonstrate else choose_model(options, profile)
        verb = "connecting to" if options.server else "loading and warming up"
        activity = f"{verb} {model.source}"

        def load() -> float:
            self.binding = Binding(profile, model.describe(), model.training_data())
            self._engines = EngineSwitcher(model, profile)
            images.warm_up()
            return self._engines.warm_up(options, profile.instructions)

        def meanwhile() -> None:
            node.diagnostics.update(WARN, activity)
            if node.interrupted:
                raise DreamZeroError("interrupted while loading")

        node.get_logger().info(activity)
        while True:
            try:
                return self.worker.wait_for(load, meanwhile)
            except UnreachableError as error:
                node.diagnostics.warn(activity := str(error))
                self.worker.wait_for(partial(time.sleep, RETRY_AFTER), meanwhile)
