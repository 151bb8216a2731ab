"""Saying what is wrong with a value in a profile, in its writer's words and with an example."""

from collections.abc import Mapping
from typing import Any

from dreamzero_ros.utils.validation import Place, place_of, reworded

TODO = "TODO"
"""What `dreamzero init` writes for a value that only the user can know."""

_A_JOINT = "elbow_joint: {range: [-3.1, 3.1], velocity: 1}"
_A_CAMERA = "wrist: camera/wrist/image_raw"
_EXAMPLES = {
    "version": "version: 1",
    "embodiment": "embodiment: oxe_droid",
    "prompt": 'prompt: "A video shows that a robot {instruction}"',
    "layout": "layout: [[top, left], [right, black]]",
    "control_rate": "control_rate: 15",
    "training_rate": "training_rate: 15",
    "cameras": f"cameras: {{{_A_CAMERA}}}",
    "topic": "topic: camera/wrist/image_raw",
    "rotate": "rotate: 180",
    "joint_state_topics": "joint_state_topics: [joint_states]",
    "joint_prefix": "joint_prefix: left_",
    "timeouts": "timeouts: {sensing: 1.0}",
    "lag": "lag: 0.1",
    "instructions": "instructions: [pick up the cup]",
    "arms": "arms: [{key: joint_position, joints: [shoulder, elbow]}]",
    "grippers": "grippers: [{key: gripper_position, joint: finger, open: 0, closed: 0.8}]",
    "order": "order: {state: [shoulder, finger, elbow]}",
    "key": "key: joint_position",
    "action_key": "action_key: action",
    "limits": "limits: {velocity: 1}",
    "joints": "joints: [shoulder, elbow]",
    "joint": "joint: finger_joint",
    "open": "open: 0.0",
    "closed": "closed: 0.8",
    "range": "range: [-3.1, 3.1]",
    "tip_offset": "tip_offset: [0, 0, 0.16]",
    "workspace": "workspace: {floor: 0}",
    "floor": "floor: 0.0, or floor: none",
    "tool_radius": "tool_radius: 0.07",
    "x": "x: [0.2, 0.8]",
    "y": "y: [-0.4, 0.4]",
    "z": "z: [0, 0.6]",
    "collisions": "collisions: {check: required}",
    "boxes": "boxes: {post: {x: [0.4, 0.5], y: [0, 0.1], z: [0, 1]}}",
    "touch": "touch: [tray]",
    "ignore": "ignore: [cage_link, [wrist_link, camera_link]]",
    "takeover": "takeover: {pedal: pedal, devices: [{leader: leader/joint_states}]}",
    "pedal": "pedal: {topic: joy, button: 4}",
    "button": "button: 4",
    "devices": "devices: [{leader: leader/joint_states}]",
    "speed": "speed: [0.1, 0.5]",
    "gripper": "gripper: {joint: trigger, open: 0, closed: 1}, or gripper: {topic: joy, button: 0}",
}
_ENTRY_EXAMPLES = {"joints": _A_JOINT, "cameras": _A_CAMERA}
"""For the mappings whose keys are the user's own names, an example of one entry."""


def explain(problem: Mapping[str, Any]) -> str:
    """Reword one of pydantic's errors."""
    if problem["input"] == TODO:
        return f"replace {TODO} with your robot's value; the comment beside it says which"
    return reworded(problem, _example(place_of(problem)))


def _example(place: Place) -> str:
    *_, parent, key = ("", "", *(part for part in place if isinstance(part, str)))
    if parent == "order":
        return _EXAMPLES[parent]
    return _ENTRY_EXAMPLES.get(parent) or _EXAMPLES.get(key, "")
