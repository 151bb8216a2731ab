"""A robot that uses openpi's own client. It runs in an environment with nothing of ours."""

import sys
from pathlib import Path

import numpy as np
from openpi_client.action_chunk_broker import ActionChunkBroker
from openpi_client.websocket_client_policy import WebsocketClientPolicy

policy = ActionChunkBroker(WebsocketClientPolicy(sys.argv[1]), action_horizon=24)
chunks = []
for path in sorted(Path().glob("*.npz")):
    observation = dict(np.load(path))
    observation["prompt"] = str(observation["prompt"])
    chunks.append([policy.infer(observation)["actions"] for _ in range(24)])
np.save("actions.npy", chunks)
