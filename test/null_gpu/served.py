"""Runs on the null GPU: a warmed-up server, and what its chunks then asked of the card."""

import json
from dataclasses import asdict, replace

import nullgpu
import torch

from dreamzero_ros.model.vae import Vae
from dreamzero_ros.policy.session import InferenceSession
from dreamzero_ros.serving.server import Server
from support.reference import PORTABLE, Case, load_pipeline
from support.servers import Client, in_thread, message

OBSERVATION = Case("mask8", PORTABLE).observation(0)


def count_plans():
    return sum(map(len, nullgpu.plans().values()))


def count_syncs_of_preparations():
    """How many steps they get between two requests is a race, and each step waits for the card."""
    syncs, prepare = [], InferenceSession.prepare

    def counted(*arguments, **options):
        before = nullgpu.counters()
        prepare(*arguments, **options)
        syncs.append((nullgpu.counters() - before).syncs)

    InferenceSession.prepare = counted
    return syncs


def serve():
    preparing = count_syncs_of_preparations()
    pipeline = load_pipeline(device=None)
    server = Server(pipeline)
    server.warm_up((), sessions=2)
    plans, before = count_plans(), nullgpu.counters()
    with (
        torch.compiler.set_stance("fail_on_recompile"),
        in_thread(server.listening("127.0.0.1", 0)) as url,
        Client(url) as one,
        Client(url) as other,
    ):
        replies = [
            client.call(message(replace(OBSERVATION, instruction=[5] * tokens), sampling=sampling))
            for tokens in (1, 127, 128, 191, 300, 512)
            for client, sampling in ((one, {}), (other, {"video_final_noise": 0.8}))
            for _ in range(2)
        ]
    return {
        "compile": pipeline.plan.compile,
        "errors": [reply for reply in replies if isinstance(reply, str)],
        "chunks": len(replies),
        "late_plans": count_plans() - plans,
        "syncs_of_preparations": sum(preparing),
        "work": asdict(nullgpu.counters() - before),
    }


def math_attentions():
    """With the compiled code of another kernel already in the cache."""
    pipeline = load_pipeline(device=None, attention="math")
    del pipeline.networks.vae.encoder_step  # The choice is the DiT's, so the VAE runs uncompiled.
    before = nullgpu.counters()
    InferenceSession(pipeline).step(OBSERVATION)
    return (nullgpu.counters() - before).math_attentions


if __name__ == "__main__":
    Vae.encode_group = nullgpu.without_triton()(Vae.encode_group)
    print(json.dumps(serve() | {"math_attentions_on_request": math_attentions()}))
