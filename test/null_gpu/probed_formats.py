"""Runs on the null GPU with values: the probes of a first start, sound and with a wrong scale."""

import json

import torch

from dreamzero_ros.runtime import probes
from dreamzero_ros.schema.runtime import WEIGHT_FORMATS

quantize = probes.quantize


def quantize_with_a_wrong_scale(layer, weight, kind):
    quantize(layer, 1.5 * weight, kind)


def problems(kinds):
    probes.matmul_problem.cache_clear()
    device = torch.device("cuda")
    return [probes.matmul_problem(device, torch.bfloat16, kind, "none") for kind in kinds]


if __name__ == "__main__":
    sound = problems([None, *WEIGHT_FORMATS])
    probes.quantize = quantize_with_a_wrong_scale
    print(json.dumps({"sound": sound, "faulty": problems(WEIGHT_FORMATS)}))
