"""The profile and the model for a bag. A recording of ours brings its own settings."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from dreamzero_ros.engine.options import EngineOptions, choose_engine
from dreamzero_ros.engine.remote import RemoteOptions
from dreamzero_ros.robot.loading import load_profile
from dreamzero_ros.robot.profile import Profile
from dreamzero_ros.sensing.bag import Bag
from dreamzero_ros.sensing.recording import read_settings


class Setup(NamedTuple):
    profile: Profile
    options: EngineOptions | RemoteOptions

    @classmethod
    def of(cls, bag: Bag, given: Mapping[str, Any]) -> "Setup":
        """What is given wins. A checkpoint or a server is never taken from a file."""
        recorded, settings = read_settings(bag), dict(given)
        own = recorded and not given["robot"]
        profile = recorded.profile if recorded and own else load_profile(given["robot"] or "droid")
        schedule = () if given["quality"] or given["steps"] else ("quality", "steps")
        for name in (*schedule, "guidance", "seed", "video_final_noise"):
            if recorded and settings[name] is None:
                settings[name] = recorded.sampling.get(name)
        return cls(profile, choose_engine(settings, profile))
