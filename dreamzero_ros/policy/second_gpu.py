"""The program that `Peer` starts."""

import json
import sys

from dreamzero_ros.policy.loading import load_pipeline
from dreamzero_ros.policy.peer import serve
from dreamzero_ros.schema.embodiment import Framing
from dreamzero_ros.schema.runtime import Runtime

if __name__ == "__main__":
    settings = json.loads(sys.argv[2])
    settings["runtime"] = Runtime(**settings["runtime"])
    settings["framing"] = Framing(**settings["framing"])
    pipeline = load_pipeline(**settings, branches=1)
    serve(sys.argv[1], pipeline.local_runner, pipeline.networks.device)
