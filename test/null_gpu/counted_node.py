"""Runs on the null GPU: the policy node, which logs what the card was asked for each chunk."""

import sys

import nullgpu
from torch._dynamo.utils import counters

from dreamzero_ros.cli import main
from dreamzero_ros.engine.local import LocalEngine
from dreamzero_ros.model.vae import Vae

infer, warm_up = LocalEngine.infer, LocalEngine.warm_up


def log(event, replays=0):
    plans, graphs = sum(map(len, nullgpu.plans().values())), counters["stats"]["unique_graphs"]
    print(f"{event}: {plans} plans, {graphs} compilations, {replays} replays", flush=True)


def counted_warm_up(*arguments):
    seconds = warm_up(*arguments)
    log("warm")
    return seconds


def counted_infer(*arguments):
    before, chunk = nullgpu.counters(), infer(*arguments)
    log("chunk", (nullgpu.counters() - before).replays)
    return chunk


if __name__ == "__main__":
    Vae.encode_group = nullgpu.without_triton()(Vae.encode_group)
    LocalEngine.infer, LocalEngine.warm_up = counted_infer, counted_warm_up
    sys.exit(main(["policy-node", *sys.argv[1:]]))
