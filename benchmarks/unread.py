"""The server's memory and slots while clients send to it and never read."""

import argparse
import threading
import time
from contextlib import ExitStack, closing

import numpy as np
import psutil

from dreamzero_ros import demo
from dreamzero_ros.engine import wire
from dreamzero_ros.engine.remote import RemoteModel
from dreamzero_ros.schema.observation import blank_observation
from support.server_process import serve_process
from support.stalled_client import StalledClient, framed


def _request(url: str, mebibytes: float) -> bytes:
    """Nine frames of each view, which together are about so large."""
    embodiment = RemoteModel(url).describe()
    side = int((mebibytes * 2**20 / (27 * len(embodiment.views))) ** 0.5)
    frames = np.zeros((9, side, side, 3), np.uint8)
    state = blank_observation(embodiment).state
    content = dict.fromkeys(wire.view_keys(embodiment).values(), frames)
    content |= {key: state[name] for name, key in wire.state_keys(embodiment).items()}
    return wire.pack(content | {"prompt": "go"})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clients", type=int, default=4)
    parser.add_argument("--mebibytes", type=float, default=60, help="of each request")
    parser.add_argument("--seconds", type=float, default=90, help="the longest to wait")
    arguments = parser.parse_args()
    with ExitStack() as stack:
        options = ("--checkpoint", demo.CHECKPOINT, "--quality", "fast")
        server = stack.enter_context(serve_process(*options))
        process = psutil.Process(server.pid)
        request = framed(_request(server.url, arguments.mebibytes))
        idle = peak = process.memory_info().rss
        began, senders = time.monotonic(), []
        for _ in range(arguments.clients):
            client = stack.enter_context(closing(StalledClient(server.url)))
            senders.append(threading.Thread(target=client.send_until_dropped, args=(request,)))
        for sender in senders:
            sender.start()
        while left := sum(sender.is_alive() for sender in senders):
            if time.monotonic() - began > arguments.seconds:
                break
            peak = max(peak, process.memory_info().rss)
            time.sleep(0.01)
        print(f"Idle: {idle / 2**20:.0f} MiB. At most {(peak - idle) / 2**20:.0f} MiB more")
        print(f"Connected after {time.monotonic() - began:.0f} s: {left} of {len(senders)}")


if __name__ == "__main__":
    main()
