"""The arena as torch tensors, on the CPU or on the device; and the settings that torch runs under."""

import os
from collections.abc import Iterable
from functools import cache, cached_property
from typing import Any

import numpy as np
import torch

from fumehood_agent.driver.arena import Arena
from fumehood_agent.driver.arrays import Arrays, one_of_each_dtype, strides_of
from fumehood_agent.driver.chip import Chip
from fumehood_agent.driver.protocol import DTYPES, Column, Complaint, Value


def pin_settings(*, tf32: bool) -> dict[str, str]:
    """Fix the settings that change torch's speed or precision. Returns them, for the result's `settings`."""
    matmul, cudnn = torch.backends.cuda.matmul, torch.backends.cudnn
    matmul.allow_tf32 = cudnn.allow_tf32 = tf32
    cudnn.benchmark = False
    torch.set_grad_enabled(False)
    torch.set_num_threads(len(os.sched_getaffinity(0)))
    pinned = {
        "torch": torch.__version__,
        "tf32": tf32,
        "cudnn_benchmark": False,
        "fp16_reduced_precision_reduction": matmul.allow_fp16_reduced_precision_reduction,
        "bf16_reduced_precision_reduction": matmul.allow_bf16_reduced_precision_reduction,
        "grad": False,
    }
    return {name: str(value).lower() for name, value in pinned.items()}


def device_of(chip: Chip) -> str:
    if chip.torch_device is None:
        raise Complaint("problem", "torch cannot use this template's device. Use numpy arrays.")
    return chip.torch_device


class Tensors(Arrays):
    def __init__(self, arena: Arena) -> None:
        super().__init__(arena)
        self._device = torch.device(device_of(arena.chip))
        self._slot = cache(self._new_slot)
        self._generators = [torch.default_generator]
        if self._device.type == "cuda":
            torch.cuda.init()
            self._generators += torch.cuda.default_generators

    def reseed(self, seed: int) -> None:
        for generator in self._generators:
            generator.manual_seed(seed)

    def begin(self, first: int, end: int) -> None:
        pass

    def slots(self, column: Column, first: int, end: int) -> Iterable[Any]:
        # A new tensor for each call, since a function may reshape its argument in place.
        return (self._slot(column, slot).detach() for slot in range(first, end))

    def written(self, first: int, end: int) -> None:
        pass

    def adopt(self, result: Any) -> Any:
        return result if isinstance(result, torch.Tensor) else np.asarray(result)

    def identity(self, result: Any) -> int:
        return result.data_ptr() if isinstance(result, torch.Tensor) else super().identity(result)

    def put(self, column: Column, slot: int, array: Any) -> None:
        self._slot(column, slot).copy_(torch.as_tensor(array))

    def store(self, column: Column, first: int, results: list[Any]) -> None:
        for result in one_of_each_dtype(results):
            self.checked(result, column)
        try:
            together = torch.stack([r if isinstance(r, torch.Tensor) else torch.tensor(np.array(r)) for r in results])
        except (TypeError, RuntimeError) as error:
            self.arena.chip.synchronize()  # which raises if the kernel faulted, and that explains more
            raise Complaint("wrong_shape", f"output {column.number} changes between calls: {error}") from None
        self.view(column)[first : first + len(results)] = together

    def needs_conversion(self, array: Any, value: Value) -> bool:
        if array.dtype is not getattr(torch, value.dtype) or array.device.type != self._device.type:
            return True
        return not array.is_contiguous() or bool(array.is_conj() or array.is_neg())

    def lendable(self, array: Any, value: Value) -> tuple[Any, int]:
        tensor = array
        if self.needs_conversion(array, value):
            tensor = torch.as_tensor(array).to(self._device, getattr(torch, value.dtype))
            tensor = tensor.resolve_conj().resolve_neg().contiguous()
        return tensor, tensor.data_ptr()

    @cached_property
    def arena_pointer(self) -> int:
        """Where torch sees the start of the arena."""
        column = self.arena.layout.outputs[0]
        return int(self.view(column).data_ptr()) - column.offset

    def _new_slot(self, column: Column, slot: int) -> Any:
        """With a storage of its own, as a tensor from torch's allocator has."""
        value = column.value
        return self._tensor(self.arena.address(column, slot), value.size, value.dtype).view(value.shape)

    def _view(self, column: Column) -> Any:
        value, slots = column.value, self.arena.layout.slots
        strides = [stride // DTYPES[value.dtype].itemsize for stride in strides_of(value)]
        flat = self._tensor(self.arena.address(column, 0), value.stride * slots, value.dtype)
        return flat.as_strided((slots, *value.shape), strides)

    def _tensor(self, address: int, size: int, dtype: str) -> Any:
        if not size:
            return torch.empty(0, dtype=getattr(torch, dtype), device=self._device)
        return self.arena.chip.tensor(address, size).view(getattr(torch, dtype))
