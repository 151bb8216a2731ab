"""Runs on the null GPU with values: small programs, right and wrong, and what becomes of them."""

import json
from concurrent.futures import ThreadPoolExecutor

import torch
import triton
import triton.language as tl
from nullgpu_values.memory import DeviceError


@triton.jit
def double(source, target, count, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = offsets < count
    tl.store(target + offsets, 2 * tl.load(source + offsets, inside), inside)


def numbers(count=3):
    return torch.arange(count, dtype=torch.float32, device="cuda")


def doubled(count):
    target = torch.empty(3, device="cuda")
    double[(2,)](numbers(), target, count, BLOCK=2)
    return target


def whole_kernel():
    return doubled(3).tolist()


def short_kernel():
    return doubled(2).isnan().tolist()


def long_kernel():
    return doubled(4).tolist()


def another_thread():
    with ThreadPoolExecutor() as pool:
        return pool.submit(lambda: (2 ** numbers() + 1).tolist()).result()


def bytes_in_shared_memory():
    memory = torch.zeros(16, dtype=torch.uint8, device="cuda")
    torch.cat([numbers(2).view(torch.uint8), numbers(2).flip(0).view(torch.uint8)], out=memory)
    floats = memory.view(torch.float32)
    return [floats.tolist(), floats[floats > 0].tolist()]


def compiled_constants():
    def add(x):
        return x + torch.full_like(x, 3) * 7 + torch.tensor([100.0, 200.0], device=x.device)

    return torch.compile(add)(numbers(2)).tolist()


def replays():
    """The sum after the capture, after a replay, and after a replay with the input rebound."""
    x, total, graph = numbers(), torch.zeros(3, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        total += 2 * x
    seen = [total.tolist()]
    captured = x.fill_(1)
    graph.replay()
    seen.append(total.tolist())
    x = captured + 100
    graph.replay()
    return [*seen, total.tolist()]


def replay_of_freed_memory():
    x, graph = numbers(1 << 23), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        x += 1
    del x
    torch.cuda.empty_cache()
    graph.replay()


def outcome(program):
    try:
        return program()
    except DeviceError as error:
        return str(error)


if __name__ == "__main__":
    programs = [whole_kernel, short_kernel, long_kernel, another_thread, bytes_in_shared_memory]
    programs += [compiled_constants, replays, replay_of_freed_memory]
    print(json.dumps({program.__name__: outcome(program) for program in programs}))
