"""What each approximation costs on the demo's task, as its distance from lossless.

It runs on the CPU, which rounds as a GPU's narrow products would. 8-bit attention is emulated here.
"""

import argparse

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dreamzero_ros import Chunk, Observation, Sampling, demo
from dreamzero_ros.engine.local import LocalEngine
from dreamzero_ros.model.cache import KeysValues
from dreamzero_ros.sim.scene import COLOURS, Scene
from support.closed_loop import run_episode
from support.reference import load_pipeline, with_batching

REALTIME = Sampling.for_quality("realtime")
FASTEST = Sampling.for_quality("fastest")
# The sampling, the memory plan, and whether attention has 8 bits.
VARIANTS = {
    "high": (Sampling.for_quality("high"), "resident", False),
    "fast": (Sampling.for_quality("fast"), "resident", False),
    "skip4": (Sampling("skip4"), "resident", False),
    "realtime": (REALTIME, "resident", False),
    "realtime, guided_steps 1": (Sampling("skip4", guided_steps=1), "resident", False),
    "realtime, guidance 1": (Sampling("skip4", guidance=1), "resident", False),
    "fastest, with two KV caches": (Sampling("skip3", guided_steps=1), "resident", False),
    "fastest": (FASTEST, "resident", False),
    "int8+cache8": (Sampling(), "int8+cache8", False),
    "fp8+cache8": (Sampling(), "fp8+cache8", False),
    "8-bit attention": (Sampling(), "resident", True),
    "realtime, fp8, 8-bit attention": (REALTIME, "fp8", True),
    "realtime, w8a8+cache8, 8-bit attention": (REALTIME, "w8a8+cache8", True),
    "realtime, nvfp4, 8-bit attention": (REALTIME, "nvfp4", True),
    "fastest, nvfp4": (FASTEST, "nvfp4", False),
}
_FP8_MAX = 448
_COMPARED_EPISODES = 10


def attention8(queries: Tensor, source: KeysValues) -> Tensor:
    """SageAttention 2's rounding: queries and centred keys in int8, the rest in FP8."""
    centred = source.keys - source.keys.mean(dim=1, keepdim=True)
    q, k, v = (x.transpose(1, 2) for x in (_int8(queries, 128), _int8(centred, 64), source.values))
    logits = q @ k.mT / q.shape[-1] ** 0.5
    weights = (logits - logits.amax(dim=-1, keepdim=True)).exp()
    values = _fp8(v, v.abs().amax(dim=2, keepdim=True).clamp(min=1e-12))
    return (_fp8(weights, 1) @ values / weights.sum(dim=-1, keepdim=True)).transpose(1, 2)


def _int8(x: Tensor, block: int) -> Tensor:
    """With one scale for each head and each block of tokens."""
    tokens = x.shape[1]
    blocks = F.pad(x, (0, 0, 0, 0, 0, -tokens % block)).unflatten(1, (-1, block))
    scale = blocks.abs().amax(dim=(2, 4), keepdim=True).clamp(min=1e-12) / 127
    return ((blocks / scale).round() * scale).flatten(1, 2)[:, :tokens]


def _fp8(x: Tensor, largest: Tensor | float) -> Tensor:
    return (x * (_FP8_MAX / largest)).to(torch.float8_e4m3fn).to(x.dtype) * (largest / _FP8_MAX)


def open_engine(sampling: Sampling, memory: str, rounded_attention: bool) -> LocalEngine:
    pipeline = load_pipeline(demo.CHECKPOINT, memory=memory)
    pipeline = with_batching(pipeline, False)  # As on a GPU, where each branch has its own scales.
    if rounded_attention:
        for block in pipeline.networks.transformer.layers:
            block.self_attn.kernel = attention8
    return LocalEngine(pipeline, sampling)


def lossless_calls() -> list[tuple[Observation, bool, Chunk]]:
    """What the model was given and what it answered, in a few episodes."""
    engine, calls = open_engine(Sampling(), "resident", False), []
    infer = engine.infer

    def noted(observation: Observation, restart: bool) -> Chunk:
        calls.append((observation, restart, infer(observation, restart)))
        return calls[-1][-1]

    engine.infer = noted
    for seed in range(_COMPARED_EPISODES):
        instruction = f"touch the {COLOURS[seed % len(COLOURS)]} block"
        run_episode(engine, Scene.random(seed), instruction, "stop_and_go", 0.6)
    return calls


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=VARIANTS, default=list(VARIANTS))
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    calls = lossless_calls()
    print(f"The distance is the RMS of normalized actions, over {len(calls)} chunks.")
    for name in arguments.only:
        engine = open_engine(*VARIANTS[name])
        columns = sum(engine.embodiment.action_keys.values())
        errors = [engine.infer(*given).normalized - exact.normalized for *given, exact in calls]
        distance = np.sqrt(np.mean(np.square(errors)[..., :columns]))
        print(f"| {name} | {distance:.4f} |", flush=True)


if __name__ == "__main__":
    main()
