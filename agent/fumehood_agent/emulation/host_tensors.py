"""Tells the tensors that would be in the host's memory from those that would be on the GPU.

A forgotten `device=` fails on a GPU, and so must fail here. Only what a solution itself makes on the host counts as
there, and only the commonest operations refuse a mixture: in doubt, a tensor is on the GPU.
"""

import traceback
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

_MARK = "_fumehood_is_on_host"  # of a storage, which views share
_ARITHMETIC = ("add", "sub", "mul", "div", "matmul")
_NEED_ONE_DEVICE = {
    *(form.format(name) for name in _ARITHMETIC for form in ("{}", "{}_", "__{}__", "__r{}__", "__i{}__")),
    *("__truediv__", "addmm", "bmm", "cat", "linear", "maximum", "minimum", "mm", "stack", "where"),
    *(f"conv{kind}{dimensions}d" for kind in ("", "_transpose") for dimensions in (1, 2, 3)),
}


def is_on_host(value: Any) -> bool:
    return has_storage(value) and getattr(value.untyped_storage(), _MARK, False)


def place(value: Any, on_host: bool) -> None:
    for tensor in filter(has_storage, tree_leaves(value)):
        setattr(tensor.untyped_storage(), _MARK, on_host)


def moved(result: Any, source: Any, to_host: bool) -> Any:
    """The result of a call that names a device. It is a copy, if torch saw no reason for one."""
    if has_storage(source) and is_on_host(source) != to_host and result.untyped_storage() is source.untyped_storage():
        result = result.clone()
    place(result, to_host)
    return result


def check_devices(name: str, tensors: list[Any]) -> None:
    """Raises what torch would on a GPU. A lone number may be on the host."""
    is_mixed = name in _NEED_ONE_DEVICE and len({is_on_host(t) for t in tensors if t.dim() or not is_on_host(t)}) > 1
    if is_mixed and not _is_constructing():
        raise RuntimeError(
            "Expected all tensors to be on the same device, but found at least two devices, cuda:0 and cpu!"
        )
    if name in ("numpy", "__array__") and not is_on_host(tensors[0]) and not _is_constructing():
        raise TypeError(
            "can't convert cuda:0 device type tensor to numpy. Use Tensor.cpu() to copy it to the host first."
        )


def _is_constructing() -> bool:
    """The weights of torch's own layers count as on the GPU, though they get there only after the constructor."""
    return any(frame.f_code.co_name == "__init__" for frame, _ in traceback.walk_stack(None))


def has_storage(value: Any) -> bool:
    """A sparse tensor has none, nor has one that `vmap` passes."""
    is_dense = isinstance(value, torch.Tensor) and value.layout == torch.strided
    return is_dense and not torch._C._functorch.is_functorch_wrapped_tensor(value)
