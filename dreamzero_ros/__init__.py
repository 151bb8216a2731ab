"""DreamZero on a robot. The names in `__all__` are the whole public Python interface."""

from pkgutil import extend_path
from typing import TYPE_CHECKING, Any

# The generated msg, srv and action modules are installed in a second folder of this name.
__path__ = extend_path(__path__, __name__)

from dreamzero_ros.schema import Chunk, DreamZeroError, Observation, Sampling

if TYPE_CHECKING:
    from dreamzero_ros.policy.api import Policy, Request, Session

__all__ = ["Chunk", "DreamZeroError", "Observation", "Policy", "Request", "Sampling", "Session"]
__version__ = "0.1.0"


def __getattr__(name: str) -> Any:
    # Imported on first use, because the motion node runs where there is no torch.
    if name in ("Policy", "Request", "Session"):
        from dreamzero_ros.policy import api

        return getattr(api, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
