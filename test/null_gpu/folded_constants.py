"""Runs on the null GPU: the numbers that Inductor writes into kernels for folded constants."""

import json
import re

import nullgpu
import torch
from torch._inductor.exc import InductorError


def with_zero_point(x):
    """As torchao rounds activations to int8."""
    return x.round() + x.new_zeros(1, 2, dtype=torch.int8).view(2)


def with_product(x):
    return x + torch.full_like(x, 3) * 7


def with_device_tensor(x):
    return x + torch.tensor([3.0, 7.0], device=x.device)


def constants(function):
    """The numbers in the function's kernel, or why it cannot be compiled."""
    with nullgpu.generated_code() as sources:
        try:
            torch.compile(function)(torch.empty(2, device="cuda"))
        except InductorError as error:
            return str(error.inner_exception)
    return [float(number) for number in re.findall(r"tl\.full\(\[1\], ([\d.]+),", sources[0])]


if __name__ == "__main__":
    functions = (with_zero_point, with_product, with_device_tensor)
    print(json.dumps({function.__name__: constants(function) for function in functions}))
