"""Giving the policy node the robot's kinematics, which it needs only for poses."""

from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack

from std_msgs.msg import String

from dreamzero_ros.nodes.common.managed import ManagedNode
from dreamzero_ros.nodes.common.subscriptions import AdaptiveQosSubscription
from dreamzero_ros.robot.binding import Binding
from dreamzero_ros.schema.events import Reason


class Kinematics:
    """Reads each URDF in a thread, as a large one would silence the node's heartbeat."""

    def __init__(self, node: ManagedNode, binding: Binding, stack: ExitStack) -> None:
        self._plain = binding
        self.binding = binding
        """It knows the newest URDF, unless there is a `problem`."""
        self.problem: Reason | None = None
        self._subscription = None
        if binding.profile.pose_arms:
            self._reader = stack.enter_context(ThreadPoolExecutor(1, "kinematics"))
            self._urdf = ""
            self._described: Future[Binding] = self._reader.submit(binding.described, "")
            topic = binding.profile.description_topic
            self.problem = Reason("description", f"{topic} has not been read yet")
            self._subscription = AdaptiveQosSubscription(
                node, String, topic, self._describe, 1, latched=True
            )
            stack.callback(self._subscription.close)

    def update(self) -> None:
        """Take up what has been read. Call it a few times a second."""
        if self._subscription:
            self._subscription.refresh()
            if self._described.done():
                error = self._described.exception()
                self.problem = Reason("description", str(error)) if error else None
                self.binding = self._plain if error else self._described.result()

    def _describe(self, message: String) -> None:
        if message.data != self._urdf:
            self._urdf = message.data
            self._described = self._reader.submit(self._plain.described, message.data)
