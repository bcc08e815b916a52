"""An OpenCL device, through pyopencl. No two processes can share its buffers, so the arena is in host memory."""

import os
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any

import pyopencl
import pyopencl.array

from fumehood_agent.chips import Chip
from fumehood_agent.driver.arena import Arena
from fumehood_agent.driver.arrays import Arrays, is_plain, numpy_dtype
from fumehood_agent.driver.protocol import Column, Value

cl: Any = pyopencl


def all_devices() -> list[Any]:
    return [device for platform in cl.get_platforms() for device in platform.get_devices()]


def find_device(id: str) -> Any:
    """A sandbox can open no accelerator but the one that is leased to it."""
    for device in all_devices():
        if bool(device.type & cl.device_type.CPU) != bool(id):
            return device
    raise RuntimeError(f"no OpenCL platform offers {id or 'the CPU'}")


class OpenCl(Chip):
    def __init__(self, id: str) -> None:
        self.device = find_device(id)
        self.queue = cl.CommandQueue(cl.Context([self.device]), properties=cl.command_queue_properties.PROFILING_ENABLE)
        self._launches: list[tuple[str, Any]] = []

    def synchronize(self) -> None:
        self.queue.finish()

    def mark(self) -> Any:
        return cl.enqueue_marker(self.queue)

    def seconds_between(self, first: Any, second: Any) -> float:
        return float(second.profile.end - first.profile.end) / 1e9

    def arrays(self, arena: Arena) -> Arrays:
        is_pocl = self.device.platform.name == "Portable Computing Language"
        in_place = is_pocl and bool(self.device.type & cl.device_type.CPU) and "FUMEHOOD_OPENCL_COPY" not in os.environ
        return _Buffers(arena, self.queue, in_place)

    def start_profile(self) -> None:
        cl.Kernel.__call__ = self._recording(cl.Kernel.__call__, 0)
        cl.enqueue_nd_range_kernel = self._recording(cl.enqueue_nd_range_kernel, 1)

    def stop_profile(self) -> list[dict[str, Any]]:
        return [{"name": name, "seconds": (e.profile.end - e.profile.start) / 1e9} for name, e in self._launches]

    def _recording(self, launch: Callable[..., Any], kernel_at: int) -> Callable[..., Any]:
        def recorded(*arguments: Any, **options: Any) -> Any:
            event = launch(*arguments, **options)
            self._launches.append((arguments[kernel_at].function_name, event))
            return event

        return recorded


class _Buffers(Arrays):
    """`pyopencl.array.Array`s. PoCL works on the arena itself, and any other platform on copies."""

    def __init__(self, arena: Arena, queue: Any, in_place: bool) -> None:
        super().__init__(arena)
        self._queue = queue
        self._in_place = in_place
        self._array = cache(self._new_array)

    def begin(self, first: int, end: int) -> None:
        for column in self.arena.layout.inputs if not self._in_place else ():
            for slot in range(first, end) if column.value.size and not column.value.scalar else ():
                cl.enqueue_copy(
                    self._queue, self._array(column, slot).data, self._host(column, slot), is_blocking=False
                )

    def slots(self, column: Column, first: int, end: int) -> Iterable[Any]:
        return [self._array(column, slot) for slot in range(first, end)]

    def written(self, first: int, end: int) -> None:
        for column in self.arena.layout.outputs if not self._in_place else ():
            for slot in range(first, end) if column.value.size else ():
                cl.enqueue_copy(
                    self._queue, self._host(column, slot), self._array(column, slot).data, is_blocking=False
                )

    def adopt(self, result: Any) -> Any:
        return result.get(result.queue or self._queue) if isinstance(result, cl.array.Array) else super().adopt(result)

    def identity(self, result: Any) -> int:
        if isinstance(result, cl.array.Array):
            return int(result.base_data.int_ptr + result.offset) if result.size else id(result)
        return super().identity(result)

    def store(self, column: Column, first: int, results: list[Any]) -> None:
        super().store(column, first, [self._on_host(result, column) for result in results])

    def checked(self, result: Any, column: Column) -> Any:
        return super().checked(self._on_host(result, column), column)

    def _on_host(self, result: Any, column: Column) -> Any:
        return result if is_plain(result) else _from_bits(self.adopt(result), column.value)

    def _host(self, column: Column, slot: int) -> Any:
        return self.view(column)[slot, ...]

    def _new_array(self, column: Column, slot: int) -> Any:
        host, data = self._host(column, slot), None
        if self._in_place and host.size:
            data = cl.Buffer(self._queue.context, cl.mem_flags.USE_HOST_PTR, hostbuf=host.reshape(-1).view("uint8"))
        return cl.array.Array(self._queue, host.shape, _bits_type(column.value) or host.dtype, data=data)


def _bits_type(value: Value) -> str | None:
    """OpenCL C has no type for bfloat16 and float8: a kernel takes and gives their bits."""
    return "uint16" if value.dtype == "bfloat16" else "uint8" if value.dtype.startswith("float8") else None


def _from_bits(array: Any, value: Value) -> Any:
    return array.view(numpy_dtype(value.dtype)) if array.dtype.name == _bits_type(value) else array


def make_chip(device: str) -> Chip:
    # PoCL would start a thread for each core that env.sh told it of, leased or not.
    os.environ["POCL_MAX_PTHREAD_COUNT"] = os.environ["POCL_CPU_MAX_CU_COUNT"] = str(len(os.sched_getaffinity(0)))
    return OpenCl(device)
