"""From an observation to a chunk: normalize, encode, prefill, denoise, de-normalize."""

from dreamzero_ros.policy.policy import Policy
from dreamzero_ros.policy.session import Request, Session

__all__ = ["Policy", "Request", "Session"]
