"""From an observation to a chunk: normalize, encode, remember, denoise, de-normalize."""

from dreamzero_ros.policy.policy import Policy, Request
from dreamzero_ros.policy.session import Session

__all__ = ["Policy", "Request", "Session"]
