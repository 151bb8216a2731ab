"""Operations and device memory, counted by running the real code on the meta device."""

import weakref
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.flop_counter import flop_registry

from dreamzero_ros.bench.stages import StageMeter, mean, window_costs
from dreamzero_ros.engine.local import LocalEngine
from dreamzero_ros.model.block import HalfBlock
from dreamzero_ros.model.memory import GIB, Footprint
from dreamzero_ros.policy.pipeline import Pipeline
from dreamzero_ros.schema import DreamZeroError, Sampling
from dreamzero_ros.schema.observation import blank_observation


class _ShapeCache:
    """Runs operations on the meta device, where torch is slow to derive the shape of a result.

    One that makes one new tensor is run once for each form of its arguments.
    """

    def __init__(self) -> None:
        self._layouts: dict[object, tuple[torch.Size, tuple[int, ...], torch.dtype]] = {}

    def run(self, func: Any, args: Any, kwargs: Any) -> Any:
        leaves = tree_leaves((args, kwargs))
        tensors = [x for x in leaves if isinstance(x, Tensor)]
        all_meta = tensors and all(map(_is_meta, tensors))
        if func.is_view or func._schema.is_mutable or not all_meta:
            return func(*args, **kwargs)
        key = (func, _signature(args), _signature(list(kwargs.items())))
        if layout := self._layouts.get(key):
            return torch.empty_strided(*layout[:2], dtype=layout[2], device="meta")
        result = func(*args, **kwargs)
        if _is_meta(result) and all(
            result.untyped_storage() is not x.untyped_storage() for x in tensors
        ):
            self._layouts[key] = (result.shape, result.stride(), result.dtype)
        return result


def _is_meta(value: Any) -> bool:
    return type(value) in (Tensor, torch.nn.Parameter) and value.is_meta


def _signature(value: Any) -> object:
    if isinstance(value, Tensor):
        return value.shape, value.stride(), value.dtype
    if isinstance(value, list | tuple):
        return tuple(map(_signature, value))
    return type(value), value  # 1 equals 1.0, but gives another dtype.


class _CostCounter(TorchDispatchMode):
    """Counts products and convolutions by torch's own formulas, and the bytes that are alive."""

    def __init__(self) -> None:
        super().__init__()
        self.flop = self.alive = self.peak = 0
        self._seen: set[int] = set()
        self._shapes = _ShapeCache()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = self._shapes.run(func, args, kwargs or {})
        if formula := flop_registry.get(func._overloadpacket):
            self.flop += formula(*args, **kwargs or {}, out_val=result)
        inputs = {x.untyped_storage()._cdata for x in tree_leaves(args) if isinstance(x, Tensor)}
        for output in tree_leaves(result):
            if isinstance(output, Tensor) and output.is_meta:
                self._track(output.untyped_storage(), inputs)
        return result

    def _track(self, storage: torch.UntypedStorage, inputs: set[int]) -> None:
        if storage._cdata not in self._seen and storage._cdata not in inputs:
            self._seen.add(storage._cdata)
            self.alive += storage.nbytes()
            self.peak = max(self.peak, self.alive)
            weakref.finalize(storage, self._release, storage._cdata, storage.nbytes())

    def _release(self, address: int, size: int) -> None:
        self._seen.discard(address)
        self.alive -= size


class _FusedAttention(TorchFunctionMode):
    """Counts attention as a GPU runs it. On the meta device torch would build the score matrix."""

    def __init__(self, counter: _CostCounter) -> None:
        super().__init__()
        self._counter = counter

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is not F.scaled_dot_product_attention:
            return func(*args, **kwargs or {})
        queries, keys = args[:2]
        self._counter.flop += 4 * queries.numel() * keys.shape[-2]
        return torch.empty_like(queries)


def _memoize_blocks(pipeline: Pipeline, counter: _CostCounter) -> None:
    """All blocks are alike, so one with known shapes is charged without being run again."""
    known: dict[object, int] = {}

    def counted(
        forward: Callable[..., Tensor], x: Tensor | HalfBlock, context: Any, layers: Any
    ) -> Tensor:
        if isinstance(x, HalfBlock):
            return forward(x, context, layers)
        key = (x.shape, *((layer.start, layer.text.keys.shape) for layer in layers))
        if key in known:
            counter.flop += known[key]
            return torch.empty_like(x)
        before = counter.flop
        result = forward(x, context, layers)
        known[key] = counter.flop - before
        return result

    for block in pipeline.networks.transformer.layers:
        block.forward = partial(counted, block.forward)  # type: ignore[method-assign]


def count(pipeline: Pipeline, sampling: Sampling) -> dict[str, Any]:
    """The report's counted figures for a pipeline on the meta device, which this uses up."""
    sampling = replace(sampling, noise_source="portable")
    if sampling.steps == "dynamic":
        raise DreamZeroError("dynamic skipping depends on values, so it cannot be counted")
    counter = _CostCounter()
    image = pipeline.stitcher.network_size
    weights = Footprint(pipeline.networks, pipeline.plan.memory, image).weights
    _memoize_blocks(pipeline, counter)
    with _FusedAttention(counter), counter:
        meter = StageMeter(lambda: counter.flop)
        engine = LocalEngine(replace(pipeline, stage=meter.stage), sampling)
        engine.infer(blank_observation(engine.embodiment), restart=True)
        window, new_instruction = window_costs(engine, meter)
    chunk = mean(window)  # With an unchanged instruction.
    return {
        "tflop_per_chunk": sum(chunk.values()) / 1e12,
        "tflop_new_instruction": sum(new_instruction.values()) / 1e12,
        "tflop_by_stage": {stage: flop / 1e12 for stage, flop in chunk.items()},
        "counted_weights_gib": weights / GIB,
        # Weights, caches and activations, without the kernels' own scratch space.
        "counted_peak_gib": (weights + counter.peak) / GIB,
    }
