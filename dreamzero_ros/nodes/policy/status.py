"""What the policy node says of itself: its heartbeat, its events and its diagnostics."""

import time
from collections import deque
from collections.abc import Iterable
from contextlib import ExitStack

import numpy as np

from dreamzero_ros.msg import Event, PolicyStatus
from dreamzero_ros.nodes.common import messages, names
from dreamzero_ros.nodes.common.diagnostics import DISCOVERY_SECONDS, ERROR, OK, WARN
from dreamzero_ros.nodes.common.managed import ManagedNode
from dreamzero_ros.nodes.common.subscriptions import EVENTS_QOS
from dreamzero_ros.schema.events import Reason
from dreamzero_ros.schema.reports import PolicyReport
from dreamzero_ros.schema.runtime import PlanSummary
from dreamzero_ros.sensing.observer import Observer
from dreamzero_ros.sensing.topics import INSTRUCTION

_COMPLAINT_LASTS = 3.0
"""Seconds for which a passing trouble is shown."""
_INSTRUCTION_WITHIN = 1.0
"""Seconds by which a bag's first instruction may follow its other inputs without a remark."""
_BAG_PLAYER = "rosbag2_player"


class StatusReporter:
    """Publishes the policy node's status, events and diagnostics."""

    def __init__(self, node: ManagedNode, stack: ExitStack) -> None:
        self._node = node
        self._publisher = node.publisher(PolicyStatus, names.POLICY_STATUS, stack)
        self._events = node.publisher(Event, names.EVENTS, stack, EVENTS_QOS)
        self._problems: set[tuple[str, ...]] = set()
        self._announced: PolicyReport | None = None
        self._complaint = ""
        self._complaint_until = 0.0
        self._discovery_ends = 0.0
        self._instruction_due = 0.0
        self.latencies = deque[float](maxlen=64)
        """In seconds, as the motion node measured them. Without one, the model's own times."""
        self._requested = False
        self.image_ages = deque[float](maxlen=64)

    def allow_for_discovery(self) -> None:
        """For a while from now, take an input that has not been heard to be on its way."""
        self._discovery_ends = time.monotonic() + DISCOVERY_SECONDS

    def announce(self, report: PolicyReport, always: bool) -> PolicyStatus | None:
        """Publish a status that has changed, and return it. A heartbeat is published `always`."""
        is_news = report != self._announced
        if not (is_news or always):
            return None
        self._announced = report
        message = messages.policy_message(report, self._node.now())
        self._publisher.publish(message)
        return message if is_news else None

    def tell(self, problems: Iterable[Reason]) -> None:
        """Publish an event for each of these problems that did not stand at the last call."""
        standing = {(problem.code, *problem.subjects): problem for problem in problems}
        for key, problem in standing.items():
            if key not in self._problems:
                self._events.publish(messages.event_message("problem", problem, self._node.now()))
        self._problems = set(standing)

    def tell_limit(self, reason: Reason) -> None:
        """Say that a chunk was cut short."""
        self._events.publish(messages.event_message("limit", reason, self._node.now()))
        self.complain(reason.text)

    def add_latency(self, seconds: float, requested: bool) -> None:
        """Note a chunk's time. Those that the motion node asked for are not mixed with others."""
        if requested != self._requested:
            self.latencies.clear()
        self._requested = requested
        self.latencies.append(seconds)

    def complain(self, text: str) -> None:
        """Show a passing trouble on the diagnostics for a few seconds."""
        self._complaint = text
        self._complaint_until = time.monotonic() + _COMPLAINT_LASTS

    def expect_instruction(self, missing: bool) -> None:
        """Say why a bag's instruction may be `missing` although its other topics have come."""
        node = self._node
        if not missing:
            self._instruction_due = time.monotonic() + _INSTRUCTION_WITHIN
        elif time.monotonic() > self._instruction_due:
            publishers = node.get_publishers_info_by_topic(node.resolve_topic_name(INSTRUCTION))
            if any(publisher.node_name == _BAG_PLAYER for publisher in publishers):
                self.complain(
                    "the bag's instruction has not come; if it is at the start, it was sent before "
                    f"this node was found, so play with `--delay {DISCOVERY_SECONDS:g}`"
                )

    def diagnose(self, observer: Observer, problem: str, warning: str, plan: PlanSummary) -> None:
        """Update the diagnostics. A `problem` prevents chunks, and a `warning` does not."""
        diagnostics = self._node.diagnostics
        complaint = self._complaint if time.monotonic() < self._complaint_until else ""
        refusals = observer.inputs.refusals(self._node.now())
        trouble = "; ".join(filter(None, [problem, warning, complaint, *refusals]))
        discovering = self._is_discovering(observer)
        if trouble and not discovering:
            diagnostics.warn(trouble)
        values: dict[str, object] = {"instruction": observer.instruction, "plan": plan.name}
        for name, seconds in (("latency", self.latencies), ("image age", self.image_ages)):
            if seconds:
                values[f"median {name} (s)"] = f"{np.median(seconds):.3f}"
                values[f"worst {name} (s)"] = f"{max(seconds):.3f}"
        level = ERROR if problem and not discovering else WARN if trouble else OK
        diagnostics.update(level, trouble or observer.activity(), values)

    def _is_discovering(self, observer: Observer) -> bool:
        """Whether some input has not been heard yet, and may still be on its way."""
        unheard = any(not s.stamps and not s.refusal for s in observer.inputs.streams)
        if not unheard:
            self.allow_for_discovery()  # A bag that loops makes every input new again.
        return unheard and time.monotonic() < self._discovery_ends
