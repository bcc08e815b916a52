"""An NVIDIA GPU, through the driver's own library. It shares the primary context with torch and cudart."""

import ctypes
from collections.abc import Callable
from contextlib import AbstractContextManager
from ctypes import byref, c_int, c_size_t, c_ubyte, c_uint, c_uint64, c_void_p
from functools import cached_property, partial
from types import SimpleNamespace
from typing import Any

from fumehood_agent.chips import Chip
from fumehood_agent.driver.protocol import round_up

_PINNED = _POSIX_FD = _ON_DEVICE = 1
_READ_WRITE = 3
_MULTIPROCESSORS, _L2_BYTES = 16, 38
_THREADS, _BLOCKS_EACH = 256, 8
_MOST_OFFSETS = 480  # which fit in the 4 KiB that a kernel's parameters may take

# Copies are kernels, not work for a copy engine. Kernels of two processes take turns, so nothing of a
# candidate's can hide behind them. In `gather`, each row of the grid copies one piece.
KERNELS = b"""
.version 6.0
.target sm_52
.address_size 64

.visible .entry gather(
    .param .u64 to, .param .u64 stride, .param .u64 base, .param .u64 bytes, .param .align 8 .b8 offsets[3840])
{
    .reg .pred %done;
    .reg .u32 %piece, %block, %blocks, %thread, %threads, %word<4>;
    .reg .u64 %to, %stride, %from, %bytes, %row, %offset, %at, %step, %place;
    ld.param.u64 %to, [to];
    ld.param.u64 %stride, [stride];
    ld.param.u64 %from, [base];
    ld.param.u64 %bytes, [bytes];
    mov.u32 %piece, %ctaid.y;
    cvt.u64.u32 %row, %piece;
    mov.u64 %place, offsets;
    mad.lo.u64 %place, %row, 8, %place;
    ld.param.u64 %offset, [%place];
    add.u64 %from, %from, %offset;
    mad.lo.u64 %to, %row, %stride, %to;
    mov.u32 %block, %ctaid.x;
    mov.u32 %blocks, %nctaid.x;
    mov.u32 %thread, %tid.x;
    mov.u32 %threads, %ntid.x;
    mad.lo.u32 %thread, %block, %threads, %thread;
    mul.lo.u32 %threads, %blocks, %threads;
    mul.wide.u32 %at, %thread, 16;
    mul.wide.u32 %step, %threads, 16;
next:
    setp.ge.u64 %done, %at, %bytes;
    @%done ret;
    add.u64 %place, %from, %at;
    ld.global.v4.u32 {%word0, %word1, %word2, %word3}, [%place];
    add.u64 %place, %to, %at;
    st.global.v4.u32 [%place], {%word0, %word1, %word2, %word3};
    add.u64 %at, %at, %step;
    bra next;
}

.visible .entry occupy(.param .u64 nanoseconds)
{
    .reg .pred %early;
    .reg .u64 %end, %now;
    ld.param.u64 %end, [nanoseconds];
    mov.u64 %now, %globaltimer;
    add.u64 %end, %end, %now;
again:
    mov.u64 %now, %globaltimer;
    setp.lt.u64 %early, %now, %end;
    @%early bra again;
    ret;
}
"""


class CudaError(RuntimeError):
    pass


class _Properties(ctypes.Structure):
    """CUmemAllocationProp"""

    _fields_ = (
        *((name, c_int) for name in ("type", "handle_types", "location_type", "location")),
        ("windows_only", c_void_p),
        ("flags", c_uint64),
    )


class Cuda(Chip):
    torch_device = "cuda"

    def __init__(self) -> None:
        self._library = ctypes.CDLL("libcuda.so.1")
        self.call("cuInit", 0)
        self.device = self.result_of("cuDeviceGet", c_int, 0)
        self.call("cuCtxSetCurrent", c_void_p(self.result_of("cuDevicePrimaryCtxRetain", c_void_p, self.device)))
        self._properties = byref(_Properties(_PINNED, _POSIX_FD, _ON_DEVICE, self.device))
        self._granule = self.result_of("cuMemGetAllocationGranularity", c_size_t, self._properties, 0)
        self._most_blocks = _BLOCKS_EACH * self.result_of("cuDeviceGetAttribute", c_int, _MULTIPROCESSORS, self.device)
        self._cache = self.result_of("cuDeviceGetAttribute", c_int, _L2_BYTES, self.device)
        self._kept: list[object] = []
        self._attached: dict[int, c_size_t] = {}  # sizes, by address
        # The arguments of `gather`, made once: it is launched while the device waits.
        self._numbers, self._offsets = (c_uint64 * 4)(), (c_uint64 * _MOST_OFFSETS)()
        first = ctypes.addressof(self._numbers)
        self._arguments = (c_void_p * 5)(*range(first, first + 32, 8), ctypes.addressof(self._offsets))

    def call(self, name: str, *arguments: Any) -> None:
        if code := getattr(self._library, name)(*arguments):
            text = ctypes.c_char_p()
            self._library.cuGetErrorName(code, byref(text))
            raise CudaError(f"{name}: {(text.value or b'error').decode()} ({code})")

    def result_of(self, name: str, kind: Any, *arguments: Any) -> int:
        """For the many functions whose first argument receives their result."""
        result = kind()
        self.call(name, byref(result), *arguments)
        return int(result.value)

    def allocate(self, size: int) -> int:
        handle = c_uint64(self.result_of("cuMemCreate", c_uint64, self._whole(size), self._properties, c_uint64(0)))
        fd = self.result_of("cuMemExportToShareableHandle", c_int, handle, _POSIX_FD, c_uint64(0))
        self.call("cuMemRelease", handle)  # the memory lasts for as long as a descriptor or a mapping of it
        return fd

    def attach(self, fd: int, size: int) -> int:
        zero, whole = c_uint64(0), self._whole(size)
        handle = c_uint64(self.result_of("cuMemImportFromShareableHandle", c_uint64, c_void_p(fd), _POSIX_FD))
        address = c_uint64(self.result_of("cuMemAddressReserve", c_uint64, whole, zero, zero, zero))
        self.call("cuMemMap", address, whole, zero, handle, zero)
        self.call("cuMemSetAccess", address, whole, (c_int * 3)(_ON_DEVICE, self.device, _READ_WRITE), c_size_t(1))
        self.call("cuMemRelease", handle)
        self._attached[address.value] = whole
        return address.value

    def detach(self, address: int) -> None:
        self.call("cuMemUnmap", c_uint64(address), self._attached.pop(address))

    def copy(self, destination: int, source: int, size: int) -> None:
        self._offsets[0] = 0
        self._launch_gather(destination, 0, source, size, 1)

    def gather(self, destination: int, stride: int, base: int, offsets: memoryview, size: int) -> None:
        for first in range(0, len(offsets), _MOST_OFFSETS):
            some = offsets[first : first + _MOST_OFFSETS]
            ctypes.memmove(self._offsets, some.tobytes(), some.nbytes)
            self._launch_gather(destination + first * stride, stride, base, size, len(some))

    def duplicate(self, address: int, size: int) -> int:
        copy = self.result_of("cuMemAlloc_v2", c_uint64, c_size_t(max(size, 1)))  # it refuses a size of 0
        self.call("cuMemcpyDtoD_v2", c_uint64(copy), c_uint64(address), c_size_t(size))
        self.synchronize()
        return copy

    def fill(self, address: int, byte: int, size: int) -> None:
        self.call("cuMemsetD8_v2", c_uint64(address), c_ubyte(byte), c_size_t(size))

    def upload(self, address: int, host_address: int, size: int) -> None:
        self.call("cuMemcpyHtoD_v2", c_uint64(address), c_void_p(host_address), c_size_t(size))

    def download(self, host_address: int, address: int, size: int) -> None:
        self.call("cuMemcpyDtoH_v2", c_void_p(host_address), c_uint64(address), c_size_t(size))

    def synchronize(self) -> None:
        self.call("cuCtxSynchronize")

    def flush(self) -> None:
        # Lines that were marked as persisting would survive the fill. Older GPUs and MIG have none, and refuse.
        self._library.cuCtxResetPersistingL2Cache()
        self.fill(self._scratch, 0, self._flush_bytes)

    def ping(self) -> None:
        self.occupy(0, 0)

    def occupy(self, seconds: float, since: float) -> None:
        nanoseconds = c_uint64(round(seconds * 1e9))
        argument = c_void_p(ctypes.addressof(nanoseconds))
        self.call("cuLaunchKernel", self._kernels["occupy"], 1, 1, 1, 1, 1, 1, 0, None, byref(argument), None)

    def mark(self) -> c_void_p:
        event = c_void_p(self.result_of("cuEventCreate", c_void_p, c_uint(0)))
        self.call("cuEventRecord", event, None)
        return event

    def seconds_between(self, first: c_void_p, second: c_void_p) -> float:
        milliseconds = ctypes.c_float()
        self.call("cuEventElapsedTime", byref(milliseconds), first, second)
        return milliseconds.value / 1e3

    def tensor(self, address: int, size: int) -> Any:
        import torch

        interface = {"shape": (size,), "typestr": "|u1", "data": (address, False), "version": 2}
        return torch.as_tensor(SimpleNamespace(__cuda_array_interface__=interface), device="cuda")

    def tensors_from(self, address: int, size: int) -> Callable[[], AbstractContextManager[Any]]:
        """Torch's caching allocator gets its segments here, and from the driver once these are used up."""
        import torch

        unused, end = address, address + size

        @ctypes.CFUNCTYPE(c_void_p, c_size_t, c_int, c_void_p)  # type: ignore[untyped-decorator]
        def take(wanted: int, *_: object) -> int:
            nonlocal unused
            if unused + wanted <= end:
                unused += wanted
                return unused - wanted
            elsewhere = c_uint64()
            return 0 if self._library.cuMemAlloc_v2(byref(elsewhere), c_size_t(wanted)) else elsewhere.value

        @ctypes.CFUNCTYPE(None, c_void_p, c_size_t, c_int, c_void_p)  # type: ignore[untyped-decorator]
        def give_back(segment: int, *_: object) -> None:
            if not address <= segment < end:
                self._library.cuMemFree_v2(c_uint64(segment))

        pointers = [ctypes.cast(function, c_void_p).value or 0 for function in (take, give_back)]
        allocator = torch._C._cuda_customAllocator(*pointers)
        pool = torch.cuda.MemPool(allocator)
        self._kept += take, give_back, allocator

        def scope() -> Any:
            torch.empty(1, device="cuda")  # only outside a scope does torch free what several streams have used
            return torch.cuda.use_mem_pool(pool)

        return scope

    def start_profile(self) -> None:
        self.call("cuProfilerStart")

    def stop_profile(self) -> list[dict[str, Any]]:
        self.call("cuProfilerStop")
        return []

    def _whole(self, size: int) -> c_size_t:
        return c_size_t(round_up(size, self._granule))

    def _launch_gather(self, destination: int, stride: int, base: int, size: int, pieces: int) -> None:
        self._numbers[:] = [destination, stride, base, size]
        blocks = min(-(-self._most_blocks // pieces), size // (16 * _THREADS) + 1)
        kernel = self._kernels["gather"]
        self.call("cuLaunchKernel", kernel, blocks, pieces, 1, _THREADS, 1, 1, 0, None, self._arguments, None)

    @cached_property
    def _kernels(self) -> dict[str, c_void_p]:
        module = c_void_p(self.result_of("cuModuleLoadData", c_void_p, KERNELS))
        find = partial(self.result_of, "cuModuleGetFunction", c_void_p, module)
        return {name: c_void_p(find(name.encode())) for name in ("gather", "occupy")}

    @property
    def _flush_bytes(self) -> int:
        """The bytes that a flush writes. That also takes long enough for the next launch to be queued behind it."""
        return 5 * self._cache

    @cached_property
    def _scratch(self) -> int:
        return self.result_of("cuMemAlloc_v2", c_uint64, c_size_t(self._flush_bytes))


def make_chip(device: str) -> Chip:
    return Cuda() if device else Chip()
