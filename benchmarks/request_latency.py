"""From a request to the model's first operation, with three 720p JPEG cameras.

The nodes' own logic runs in simulated time, with an armed motion node. Each request is answered
twice in turn: as the node does it, and with nothing done ahead and one decoding thread.
"""

import argparse
import time
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import patch

import cv2
import numpy as np
import torch

from dreamzero_ros import Sampling
from dreamzero_ros.bench.sizes import random_pipeline
from dreamzero_ros.engine.local import LocalEngine
from dreamzero_ros.schema import Observation
from dreamzero_ros.schema.options import MODES
from dreamzero_ros.schema.runtime import Runtime
from dreamzero_ros.sensing import decoding
from dreamzero_ros.sensing.capture import Capture
from dreamzero_ros.sensing.decoding import FrameDecoder, Frames
from support.swaying_arm import events


class Side:
    """A decoder and a model with DROID's sizes of images, which notes its first operation."""

    def __init__(self) -> None:
        pipeline = random_pipeline("small", torch.device("cpu"), torch.float32, Runtime())
        del pipeline.networks.transformer.blocks[1:]
        self.engine = LocalEngine(pipeline, Sampling(1, guidance=1))
        self.decoder = FrameDecoder(self.engine.embodiment)
        self._operations: list[float] = []
        for first in (pipeline.networks.vae.autoencoder.encoder, pipeline.networks.image_encoder):
            first.register_forward_pre_hook(lambda *_: self._operations.append(time.perf_counter()))

    def videos(self, frames: Frames) -> dict[str, np.ndarray]:
        return self.decoder.videos(
            dict(zip(self.engine.embodiment.views, frames.values(), strict=True))
        )

    def milliseconds(self, request: Capture) -> float:
        self._operations.clear()
        started = time.perf_counter()
        state = {key: np.zeros(size) for key, size in self.engine.embodiment.state_keys.items()}
        self.engine.infer(Observation(self.videos(request.frames), state, "sway"), request.restart)
        return 1000 * (self._operations[0] - started)


def photographs(count: int) -> list[bytes]:
    """With detail at every scale, so that they are as large as a camera's."""
    generator, jpegs = np.random.default_rng(0), []
    for _ in range(count):
        layers = (generator.normal(0, 5 * s**0.5, (720 // s, 1280 // s, 3)) for s in (2, 8, 40))
        image = 128 + sum(cv2.resize(layer, (1280, 720)) for layer in layers)
        jpegs.append(
            cv2.imencode(
                ".jpg", image.clip(0, 255).astype(np.uint8), [cv2.IMWRITE_JPEG_QUALITY, 80]
            )[1].tobytes()
        )
    return jpegs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mode", choices=MODES, default=MODES[0])
    parser.add_argument("--latency", type=float, default=0.5, help="seconds")
    parser.add_argument("--chunks", type=int, default=24)
    arguments = parser.parse_args()
    ahead, plain, jpegs, times = Side(), Side(), photographs(61), []
    for event in events(arguments.mode, arguments.latency, jpegs):
        if not isinstance(event, Capture):
            ahead.engine.prepare(ahead.videos(event))
            continue
        plain.decoder = FrameDecoder(plain.engine.embodiment)
        with ThreadPoolExecutor(1) as single, patch.object(decoding, "_THREADS", single):
            before = plain.milliseconds(event)
        times.append((before, ahead.milliseconds(event)))
        plain.engine.prepare()
        if len(times) > arguments.chunks:
            break
    before, after = np.transpose(times[1:])  # An episode's first request has one frame.
    print(f"{np.mean([len(jpeg) for jpeg in jpegs]) / 1e3:.0f} kB an image")
    for name, figure in (("median", np.median), ("mean", np.mean), ("worst", np.max)):
        ratio = figure(after) / figure(before)
        print(f"{name}: {figure(after):.1f} ms, against {figure(before):.1f} ms: {ratio:.2f}")


if __name__ == "__main__":
    main()
