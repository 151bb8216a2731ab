"""From an observation to a chunk: normalize, encode, prefill, denoise, de-normalize."""

from dreamzero_ros.policy.policy import Policy, Request
from dreamzero_ros.policy.session import Session

__all__ = ["Policy", "Request", "Session"]
