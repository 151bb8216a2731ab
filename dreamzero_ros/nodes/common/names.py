"""Our nodes, topics and services. They are relative, so that a namespace moves them."""

from typing import Any

POLICY_NODE = "dreamzero"
MOTION_NODE = "dreamzero_motion"

ACTION_CHUNK = "dreamzero/action_chunk"
CHUNK_INFO = "dreamzero/chunk_info"
CHUNK_RECEIPT = "dreamzero/chunk_receipt"
SURPRISE = "dreamzero/surprise"
POLICY_STATUS = "dreamzero/policy_status"
MOTION_STATUS = "dreamzero/motion_status"
EVENTS = "dreamzero/events"
CHUNK_SECONDS = "dreamzero/chunk_seconds"
SETPOINTS = "dreamzero/setpoints"
GRIPPER_GOALS = "dreamzero/gripper_goals"
TRIAL = "dreamzero/trial"
VERDICT = "dreamzero/verdict"
MODEL_INPUT = "dreamzero/model_input"
PREDICTED_VIDEO = "dreamzero/predicted_video"
MARKERS = "dreamzero/markers"
URDF = "dreamzero/urdf"
AVOIDED = "dreamzero/avoided"
ARM = "dreamzero/arm"
STOP = "dreamzero/stop"
STOPPED = "dreamzero/stopped"
HOME = "dreamzero/home"
RELEASE_AND_HOME = "dreamzero/release_and_home"
KEEP_ALIVE = "dreamzero/keep_alive"
RESET = "dreamzero/reset"
EXECUTE_INSTRUCTION = "dreamzero/execute_instruction"
DIAGNOSTICS = "diagnostics"

# Each node has these under its own name.
LEASE_SETTINGS = "lease_settings"
RENEW_LEASE = "renew_lease"


def node_name(endpoint: Any) -> str:
    """The full name of the node that has a publisher or a subscription."""
    return f"{endpoint.node_namespace.rstrip('/')}/{endpoint.node_name}"
