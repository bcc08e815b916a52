"""A weight's new values: computed from the seed if it was a constant, and otherwise passed in a file."""

import ctypes
import os
from typing import Any

import torch

from fumehood_agent.weights.table import Weight

_LEAST_CHANGE, _MOST_CHANGE = 0.05, 0.25  # small enough that a hundred layers neither vanish nor explode


def varied(weight: Weight, seed: int) -> Any:
    """Values for a weight that started as a constant. None is near that constant, and none changes its sign."""
    # A generator of its own leaves the constructor's random numbers as they were.
    generator = torch.Generator().manual_seed(seed + 1 + weight.source)
    drawn = torch.rand(tuple(weight.shape), generator=generator, dtype=torch.float32, device="cpu") * 2 - 1
    change = (drawn.abs() * (_MOST_CHANGE - _LEAST_CHANGE) + _LEAST_CHANGE).copysign(drawn)
    if weight.constant:
        values = (1 + change) * weight.constant
    elif weight.role == "var":
        values = change.abs()
    elif weight.role == "weight" and len(weight.shape) > 1:  # each output sums so many of its elements
        values = change / (weight.count / weight.shape[0]) ** 0.5
    else:
        values = change
    return values.to(getattr(torch, weight.dtype))


def write_drawn(fd: int, offset: int, tensor: Any) -> None:
    data = _bytes_of(on_host := tensor.cpu().contiguous())
    while data:  # one call moves at most 2 GB
        data = data[os.pwrite(fd, data, offset + on_host.nbytes - len(data)) :]


def read_drawn(fd: int, offset: int, weight: Weight, into: Any) -> Any:
    """It reads straight `into` that tensor if their layouts agree, since a weight may take gigabytes."""
    dtype, shape = getattr(torch, weight.dtype), tuple(weight.shape)
    is_alike = into is not None and into.is_cpu and into.is_contiguous() and (into.dtype, into.shape) == (dtype, shape)
    values = into if is_alike else torch.empty(shape, dtype=dtype, device="cpu")
    room = _bytes_of(values)
    while room:
        if not (count := os.preadv(fd, [room], offset + weight.size - len(room))):
            raise EOFError(f"The values of {weight.name} are cut short.")
        room = room[count:]
    return values


def _bytes_of(tensor: Any) -> memoryview:
    return memoryview((ctypes.c_char * tensor.nbytes).from_address(tensor.data_ptr()))
