"""Values for torch's CUDA operators, in every thread.

An operator's own CUDA code runs first. It checks the arguments, allocates the results and launches
kernels that do nothing. Then the same operator of the CPU fills those results.
"""

import ctypes
import threading
import warnings
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch
from torch import Tag, Tensor
from torch._C._dynamo import eval_frame
from torch._ops import OpOverload
from torch.utils._pytree import tree_leaves, tree_map_only

from nullgpu_values.libraries import HOST_VERSIONS
from nullgpu_values.memory import poison
from nullgpu_values.streams import launch, plain_host, prepare

_ALLOCATING = {"empty", "empty_strided"}
# These launch no kernel. What they copy, memory.c copies.
_LEFT_ALONE = {"_local_scalar_dense", "is_set_to", "record_stream", "resize_", "set_"}

_null_gpu = ctypes.CDLL(None)
_registrations = torch.library.Library("aten", "IMPL", "CUDA")


class _Thread(threading.local):
    in_operator = False
    """What an operator calls in turn needs no values, because its own are computed whole."""


_thread = _Thread()


def compute_operators() -> None:
    """Wrap each of aten's operators that has CUDA code of its own."""
    names = torch._C._dispatch_get_registrations_for_dispatch_key("CUDA")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # That kernels are overridden.
        # `copy_` is one function for all devices, which launches kernels itself.
        for name in {*names, "aten::copy_"}:
            if name.startswith("aten::"):
                _wrap(name.removeprefix("aten::"))
    _poison_compiled_buffers()
    # Between two compiled graphs, Dynamo would otherwise trace these functions.
    skip = eval_frame._FrameAction.SKIP
    for function in (_compute, _allocate, _compute_first, _power_of_number):
        strategy = eval_frame._FrameExecStrategy(skip, skip)
        eval_frame.set_code_exec_strategy(function.__code__, strategy)


def _wrap(name: str) -> None:
    family, _, overload = name.partition(".")
    operator = getattr(getattr(torch.ops.aten, family), overload or "default")
    if operator.is_view or family in _LEFT_ALONE:
        return
    original = torch.library.get_kernel(operator, "CUDA")
    if family in _ALLOCATING:
        kernel = partial(_allocate, original)
    elif name == "pow.Scalar":
        kernel = _power_of_number
    elif _host_waits_for_values(operator):
        kernel = partial(_compute_first, operator)
    else:
        kernel = partial(_compute, operator, original)
    _registrations.impl(operator, kernel, with_keyset=True, allow_override=True)


def _host_waits_for_values(operator: OpOverload) -> bool:
    """Indexing does not count: it leaves a mask to `nonzero`."""
    tagged = {Tag.data_dependent_output, Tag.dynamic_output_shape} & set(operator.tags)
    return bool(tagged) and operator.overloadpacket is not torch.ops.aten.index


def _compute(operator: OpOverload, original: Any, keys: Any, /, *arguments: Any, **options: Any):
    as_tensors = _with_scalar_tensors(operator, arguments)
    call = partial(original.call_boxed, keys, *as_tensors, **options)
    if _thread.in_operator:
        return call()
    if not torch._C._should_allow_numbers_as_tensors(operator.overloadpacket.__name__):
        arguments = as_tensors
    host_options = options
    if Tag.nondeterministic_seeded in operator.tags:
        host_options = options | _host_generator(operator, options)
    results = _without_values(call)
    if operator._schema.is_mutable or any(isinstance(x, Tensor) for x in tree_leaves(results)):
        launch(partial(_fill, operator), results, arguments, host_options)
    return results


def _with_scalar_tensors(operator: OpOverload, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    """The dispatcher gives Python the 2 of `x + 2` as a number, and takes only a tensor back."""
    restored = list(arguments)
    for index, value in enumerate(arguments):
        if isinstance(value, int | float) and index in _tensor_positions(operator):
            partner = next(x for x in arguments if isinstance(x, Tensor))
            with plain_host():
                exact = torch.tensor(value, dtype=type(value))
                restored[index] = exact.to(torch.result_type(partner, value))
    return tuple(restored)


@cache
def _tensor_positions(operator: OpOverload) -> set[int]:
    parameters = enumerate(operator._schema.arguments)
    return {index for index, x in parameters if isinstance(x.type, torch.TensorType)}


def _without_values(call: Callable[[], Any]) -> Any:
    _thread.in_operator = True
    _null_gpu.null_expect_kernels(True)
    try:
        return call()
    finally:
        _null_gpu.null_expect_kernels(False)
        _thread.in_operator = False


def _fill(operator: OpOverload, results: Any, arguments: list[Any], options: dict[str, Any]):
    """Compute an operator on the host, into the results that its CUDA code allocated."""
    if version := HOST_VERSIONS.get(operator.overloadpacket):
        values = version(*arguments, **{key: x for key, x in options.items() if key != "out"})
    else:
        values = operator(*arguments, **options)
    # Attention's further results serve only its gradient.
    for result, value in zip(tree_leaves(results), tree_leaves(values), strict=False):
        if isinstance(result, Tensor) and result.data_ptr() != value.data_ptr():
            result.copy_(value.view(result.shape))


def _host_generator(operator: OpOverload, options: dict[str, Any]) -> dict[str, torch.Generator]:
    """Equal states of a CUDA generator draw equal numbers, though not those of a card."""
    if not any(argument.name == "generator" for argument in operator._schema.arguments):
        return {}
    source = options.get("generator") or torch.cuda.default_generators[torch.cuda.current_device()]
    seed = hash((source.initial_seed(), source.get_offset()))
    return {"generator": torch.Generator().manual_seed(seed)}


def _compute_first(operator: OpOverload, keys: Any, /, *arguments: Any, **options: Any):
    """For an operator whose CUDA code would read its own kernel's result, such as a count."""
    if operator._schema.is_mutable:
        raise NotImplementedError(f"null GPU: {operator} has no values")
    torch.cuda.current_stream().synchronize()
    device = next(x.device for x in arguments if isinstance(x, Tensor) and x.is_cuda)

    def upload(value: Tensor) -> Tensor:
        result = torch.empty(value.shape, dtype=value.dtype, device=device)
        launch(Tensor.copy_, result, value)
        return result

    return tree_map_only(Tensor, upload, prepare(partial(operator, **options), *arguments).run())


def _power_of_number(keys: Any, base: float, exponent: Tensor) -> Tensor:
    """torch's own code passes the base on in a form that cannot reach Python."""
    return exponent.new_full((), base, dtype=torch.result_type(base, exponent)).pow(exponent)


def _allocate(original: Any, keys: Any, /, *arguments: Any, **options: Any) -> Tensor:
    tensor = original.call_boxed(keys, *arguments, **options)
    if not _thread.in_operator:
        launch(poison, tensor)
    return tensor


def _poison_compiled_buffers() -> None:
    """Inductor's code allocates past the dispatcher."""

    def empty_strided(shape, strides, dtype):
        return torch.empty_strided(shape, strides, dtype=dtype, device="cuda")

    torch._C._dynamo.guards._empty_strided_cuda = empty_strided
