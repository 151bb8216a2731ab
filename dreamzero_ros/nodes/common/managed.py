"""The nodes' lifecycle, and a main loop that outlives Ctrl-C or an error until the arm rests."""

import gc
import os
import signal
import sys
import time
import traceback
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import rclpy
from rcl_interfaces.msg import SetParametersResult
from rcl_interfaces.srv import SetParametersAtomically
from rclpy.clock import Clock, ClockType
from rclpy.exceptions import ParameterException
from rclpy.executors import SingleThreadedExecutor
from rclpy.lifecycle import LifecycleNode, TransitionCallbackReturn
from rclpy.parameter import Parameter, parameter_value_to_python
from rclpy.qos import QoSProfile
from rclpy.signals import SignalHandlerOptions
from std_srvs.srv import Trigger

from dreamzero_ros.engine.tokens import check_pairing
from dreamzero_ros.nodes.common import names, parameters
from dreamzero_ros.nodes.common.diagnostics import WARN, Diagnostics
from dreamzero_ros.nodes.common.lease import Lease
from dreamzero_ros.nodes.common.subscriptions import QUIET_PUBLISHER
from dreamzero_ros.schema.errors import DreamZeroError, listing
from dreamzero_ros.schema.events import Reason
from dreamzero_ros.schema.fingerprints import NodeSetUp
from dreamzero_ros.schema.parameters import Value, parameters_of
from dreamzero_ros.utils.heap import frozen_heap

_WIND_DOWN_SECONDS = 4.0
_SUCCESS = TransitionCallbackReturn.SUCCESS
_FAILURE = TransitionCallbackReturn.FAILURE


class ManagedNode(LifecycleNode):
    """A lifecycle node whose set-up is undone for it.

    In `configure` and `activate`, a subclass registers on `stack` how to undo each thing that it
    sets up. Cleaning up, deactivating and a transition that fails all unwind that stack.
    """

    adjustable: Collection[str] = ()
    """The parameters that `adjust` takes while the node is configured."""

    def __init__(self, name: str, options: type | None = None) -> None:
        """`options` is the dataclass that declares the node's parameters."""
        super().__init__(name)
        self._table = parameters_of(options) if options else {}
        self._steady_clock = Clock(clock_type=ClockType.STEADY_TIME)
        self._configured: ExitStack | None = None
        self._active: ExitStack | None = None
        self.interrupted = False
        self.crashed = False
        self.failure = ""
        """Why the last transition failed."""
        self.lease = Lease(self._set_for_lease)
        self._leasing = False
        parameters.declare(self, self._table)
        self.add_on_set_parameters_callback(self._on_set_parameters)
        self.diagnostics = Diagnostics(self)
        self.create_timer(0.5, self._look_after_itself, clock=self._steady_clock)

    @property
    def active(self) -> bool:
        return self._active is not None

    def parameter_values(self) -> dict[str, Any]:
        """The parameters as ROS has them. `from_values` makes typed options of them."""
        return parameters.values(self, self._table)

    def interrupt(self) -> None:
        """Have the node wind down in order, and the process end."""
        self.interrupted = True

    def configure(self, stack: ExitStack) -> None:
        raise NotImplementedError

    def activate(self, stack: ExitStack) -> None:
        raise NotImplementedError

    def adjust(self, values: Mapping[str, Any]) -> None:
        """Go on with these values of all parameters, or refuse them with a DreamZeroError."""
        raise NotImplementedError

    def fingerprints(self) -> dict[str, str]:
        """Those of what the configured node has loaded, by the names in `schema.fingerprints`."""
        return {}

    def problems(self) -> list[Reason]:
        """What is wrong with the configured node at this moment."""
        return []

    def busy(self) -> bool:
        """Whether the process must live on for now, although it was deactivated."""
        return False

    def crash(self, error: Exception) -> None:
        """A callback raised `error`. The node winds down in order, and the process then ends."""
        if not self.crashed:
            self.get_logger().fatal("".join(traceback.format_exception(error)))
        self.crashed = self.interrupted = True

    @contextmanager
    def guarded(self) -> Iterator[None]:
        """Treat an error in the body as a `crash`."""
        try:
            yield
        except Exception as error:
            self.crash(error)

    def now(self) -> int:
        """The node's ROS time, in nanoseconds."""
        return int(self.get_clock().now().nanoseconds)

    def every(self, seconds: float, callback: Callable[[], None], stack: ExitStack) -> None:
        """Call `callback` periodically in steady time, which goes on when simulated time stands."""
        stack.callback(
            self.destroy_timer, self.create_timer(seconds, callback, clock=self._steady_clock)
        )

    def publisher(
        self, kind: type, topic: str, stack: ExitStack, qos: QoSProfile | int = 10
    ) -> Any:
        publisher = self.create_publisher(kind, topic, qos, event_callbacks=QUIET_PUBLISHER)
        stack.callback(self.destroy_publisher, publisher)
        return publisher

    def subscribe(
        self,
        kind: type,
        topic: str,
        callback: Callable[[Any], None],
        stack: ExitStack,
        qos: QoSProfile | int = 10,
    ) -> None:
        stack.callback(
            self.destroy_subscription, self.create_subscription(kind, topic, callback, qos)
        )

    def serve(self, name: str, action: Callable[[], str], stack: ExitStack) -> None:
        """Offer a Trigger service. `action` returns its message, or raises a DreamZeroError."""

        def respond(_: Any, response: Any) -> Any:
            try:
                response.success = True
                response.message = action()
            except DreamZeroError as error:
                response.success = False
                response.message = str(error)
            return response

        stack.callback(self.destroy_service, self.create_service(Trigger, name, respond))

    def on_configure(self, _: Any) -> TransitionCallbackReturn:
        self._configured = self._set_up(self._configure_and_freeze)
        return _SUCCESS if self._configured else _FAILURE

    def on_activate(self, _: Any) -> TransitionCallbackReturn:
        self._active = self._set_up(self.activate)
        return _SUCCESS if self._active else _FAILURE

    def on_deactivate(self, _: Any = None) -> TransitionCallbackReturn:
        stack = self._active
        self._active = None
        if stack:
            stack.close()
        return _SUCCESS

    def on_cleanup(self, _: Any = None) -> TransitionCallbackReturn:
        stack = self._configured
        self._configured = None
        if stack:
            stack.close()
        return _SUCCESS

    def on_shutdown(self, _: Any) -> TransitionCallbackReturn:
        self.on_deactivate()
        return self.on_cleanup()

    def _configure_and_freeze(self, stack: ExitStack) -> None:
        stack.callback(gc.collect)  # Last of all, so that cleaning up gives a model's memory back.
        self.configure(stack)
        if self.adjustable:
            self._offer_lease(stack)
        gc.collect()
        stack.enter_context(frozen_heap())

    def _set_up(self, build: Callable[[ExitStack], None]) -> ExitStack | None:
        try:
            with ExitStack() as stack:
                build(stack)
                self.failure = ""
                return stack.pop_all()
        except Exception as error:  # rclpy would swallow it without a word.
            self.failure = str(error) or repr(error)
            known = isinstance(error, DreamZeroError)
            self.get_logger().error(self.failure if known else traceback.format_exc())
            return None

    def _look_after_itself(self) -> None:
        if self.lease.settings and self.lease.expire(self._settings_now(), time.monotonic()):
            self.get_logger().warning("`dreamzero trials` fell silent, so its settings have ended")
        if self._configured is None and self._table:  # The doctor has nothing to configure.
            self.diagnostics.update(WARN, f"unconfigured. {self.failure}".strip())

    def _offer_lease(self, stack: ExitStack) -> None:
        name = f"~/{names.LEASE_SETTINGS}"
        service = self.create_service(SetParametersAtomically, name, self._on_lease)
        stack.callback(self.destroy_service, service)
        self.serve(f"~/{names.RENEW_LEASE}", self._renew_lease, stack)

    def _settings_now(self) -> dict[str, Value]:
        return {name: self.get_parameter(name).value for name in self.adjustable}

    def _on_lease(self, request: Any, response: Any) -> Any:
        wanted = {each.name: parameter_value_to_python(each.value) for each in request.parameters}
        current = self._settings_now()
        try:
            if not wanted.keys() <= current.keys():
                raise DreamZeroError(f"only {listing(current, 20)} can be leased")
            check_pairing(current | self.lease.own, wanted)
            self.lease.grant(current, wanted, time.monotonic())
            response.result.successful = True
        except DreamZeroError as error:
            response.result.reason = str(error)
        return response

    def _renew_lease(self) -> str:
        lease = self.lease
        lease.renew(time.monotonic())
        set_up = NodeSetUp(
            own=self.parameter_values() | lease.own,
            leased=lease.settings,
            fingerprints=self.fingerprints(),
            problems={problem.code: problem.text for problem in self.problems()},
        )
        return set_up.model_dump_json()

    def _set_for_lease(self, values: Mapping[str, Value]) -> None:
        self._leasing = True
        try:
            changes = [Parameter(name, value=value) for name, value in values.items()]
            result = self.set_parameters_atomically(changes)
        except ParameterException as error:
            raise DreamZeroError(str(error)) from error
        finally:
            self._leasing = False
        if not result.successful:
            raise DreamZeroError(result.reason)

    def _on_set_parameters(self, changes: Sequence[Any]) -> SetParametersResult:
        values = {parameter.name: parameter.value for parameter in changes}
        try:
            # The lease's end would undo the change, and might raise the speed again.
            if self.lease.settings and not self._leasing:
                raise DreamZeroError("`dreamzero trials` has set a variant; quit it first")
            check_pairing(self.parameter_values(), values)
            if self._configured is None:
                return SetParametersResult(successful=True)
            if not all(name in self.adjustable for name in values):
                raise DreamZeroError(
                    "it is read when the node configures; deactivate and clean up first"
                )
            self.adjust(self.parameter_values() | values)
        except DreamZeroError as error:
            return SetParametersResult(successful=False, reason=str(error))
        return SetParametersResult(successful=True)


def run(make_node: Callable[[], ManagedNode], arguments: Sequence[str]) -> int:
    """Spin a node until it is interrupted, and wind it down. Returns the process's exit status."""
    # rclpy's own handlers would shut the context down before the last command is out.
    rclpy.init(args=[sys.argv[0], *arguments], signal_handler_options=SignalHandlerOptions.NO)
    node = make_node()
    executor = SingleThreadedExecutor()
    executor.add_node(node)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: node.interrupt())
    if node.get_parameter("autostart").value:
        transitions = (node.trigger_configure, node.trigger_activate)
        if not all(transition() == _SUCCESS for transition in transitions):
            rclpy.shutdown()
            os._exit(0 if node.interrupted else 1)  # A thread may be in the middle of loading.
    while not node.interrupted:
        with node.guarded():
            executor.spin_once(timeout_sec=0.05)
    with node.guarded():
        node.on_deactivate()
    deadline = time.monotonic() + _WIND_DOWN_SECONDS
    while node.busy() and time.monotonic() < deadline:
        with node.guarded():
            executor.spin_once(timeout_sec=0.01)
    node.on_cleanup()
    node.destroy_node()
    rclpy.shutdown()
    return int(node.crashed)
