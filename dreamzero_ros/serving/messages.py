"""What a client may ask of our server. docs/serving.md explains each key."""

from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Any

from dreamzero_ros.engine import wire
from dreamzero_ros.policy.noise import Noise
from dreamzero_ros.policy.session import InferenceSession
from dreamzero_ros.schema import Embodiment, InputError, Observation, Sampling
from dreamzero_ros.schema.errors import listing

OUTPUTS = (
    "absolute",
    "normalized",
    "picture",
    "outside_training",
    "surprise",
    "steps_ran",
    "video",
    "video_latents",
    "trajectory",
    "video_trajectory",
)

_KEYS = {
    "infer": ("prompt", "sampling", "seed", "noise", "outputs", "deadline"),
    "instruct": ("prompt", "after_chunks"),
    "import": ("session",),
    **dict.fromkeys(("abort", "reset", "export", "metadata"), ()),
}
_SETTINGS = (
    "quality",
    *(f.name for f in fields(Sampling) if f.name not in ("video", "trajectory", "unquantized")),
)
_MAX_SESSION_ID = 256

SessionId = str | int


def checked_endpoint(message: object) -> str:
    """The endpoint that a message is for. One with a key that this does not take is refused."""
    if not isinstance(message, dict):
        raise InputError("a message must be a map")
    endpoint = message.get("endpoint", "infer")
    session_id = message.get("session_id")
    if not isinstance(endpoint, str) or endpoint not in _KEYS:
        raise InputError(f"the endpoint is {endpoint!r:.40}; choose one of {listing(_KEYS)}")
    if session_id is not None and not _is_session_id(session_id):
        raise InputError(f"session_id must be text of at most {_MAX_SESSION_ID} characters")
    valid = (*_KEYS[endpoint], "endpoint", "session_id")
    # Clients send sensors that the model does not read, and some a whole observation to reset.
    for key in message if endpoint != "reset" else ():
        if key not in valid and not str(key).startswith(wire.OBSERVATION):
            raise InputError(f"{endpoint} has no key {key!r:.40}; valid: {listing(valid)}")
    return endpoint


def named_sessions(message: Mapping[str, Any]) -> list[SessionId] | None:
    """The ids that a reset or an abort is for, or None for all of the connection's."""
    single = [] if message.get("session_id") is None else [message["session_id"]]
    if "session_ids" not in message:
        return single or None
    # RoboLab sends nil to reset an environment that has no session yet, and the others go on.
    several = [] if message["session_ids"] is None else message["session_ids"]
    if not isinstance(several, list) or not all(map(_is_session_id, several)):
        raise InputError(
            f"session_ids must be a list of texts of at most {_MAX_SESSION_ID} characters"
        )
    return single + several


def _is_session_id(value: object) -> bool:
    return isinstance(value, SessionId) and len(str(value)) <= _MAX_SESSION_ID


def parse_request(
    message: Mapping[str, Any], session: InferenceSession
) -> tuple[Observation, Sampling, Noise | None]:
    """An infer message as the arguments of `session.job`, which checks the values themselves."""
    embodiment = session.pipeline.embodiment
    view_keys = wire.view_keys(embodiment)
    state_keys = wire.state_keys(embodiment)
    needed = (*view_keys.values(), *state_keys.values())
    if missing := [key for key in needed if key not in message]:
        raise InputError(f"the request lacks {listing(missing)}; nothing is filled in")
    images = {view: message[key] for view, key in view_keys.items()}
    state = {name: message[key] for name, key in state_keys.items()}
    outputs = parse_outputs(message)
    noise: Any = message.get("noise")
    if noise is not None and not (isinstance(noise, list) and len(noise) == 2):
        raise InputError("noise must be a list of the video's and the actions'")
    sampling = replace(
        _sampling(message, session.sampling),
        video=any(name.startswith("video") for name in outputs),
        trajectory=any(name.endswith("trajectory") for name in outputs),
    )
    observation = Observation(images, state, message.get("prompt"))
    return observation, sampling, noise if noise is None else tuple(noise)


def parse_outputs(message: Mapping[str, Any]) -> list[str]:
    """What an infer message asks for beside the actions."""
    outputs = message.get("outputs", [])
    if not isinstance(outputs, list) or not all(str(name) in OUTPUTS for name in outputs):
        raise InputError(f"outputs must be a list of some of {listing(OUTPUTS)}")
    if outputs and "endpoint" in message:
        raise InputError(
            "with an endpoint the reply is only the actions, by default as a bare array; "
            "leave it out for outputs"
        )
    return outputs


def parse_deadline(message: Mapping[str, Any], embodiment: Embodiment) -> float:
    """In how many seconds an infer message wants its chunk. By default that is a chunk's length."""
    deadline = message.get("deadline", embodiment.horizon / embodiment.rate)
    if not isinstance(deadline, int | float) or not deadline >= 0:
        raise InputError("deadline must be a number of seconds from now")
    return deadline


def _sampling(message: Mapping[str, Any], defaults: Sampling) -> Sampling:
    """The `defaults` settings, with the message's own in their place."""
    given = message.get("sampling", {})
    if not isinstance(given, dict) or not given.keys() <= set(_SETTINGS):
        raise InputError(f"sampling must be a map with some of {listing(_SETTINGS)}")
    given = given | {key: message[key] for key in ("seed",) if key in message}
    settings = {field.name: getattr(defaults, field.name) for field in fields(defaults)}
    if given.keys() & {"quality", "steps", "sigmas"}:
        del settings["steps"], settings["sigmas"]
    # These belong to the server's own quality and to its guidance.
    if "quality" in given or given.get("guidance") == 1:
        del settings["guided_steps"], settings["shared_cache"]
    if "quality" in given:
        del settings["unquantized"]
    return Sampling.for_quality(**{"quality": "auto"} | settings | given)
