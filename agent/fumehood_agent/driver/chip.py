"""The interface through which a process reaches a device. Templates import it as `fumehood_agent.chips.Chip`."""

import ctypes
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any


class Chip:
    """The CPU. Another chip overrides what differs. Addresses are integers. Work may be queued until `synchronize`."""

    torch_device: str | None = "cpu"  # None if torch cannot use its memory

    def allocate(self, size: int) -> int:
        """A descriptor of device memory, which another sandbox can attach."""
        raise NotImplementedError("a chip with `own_memory` must define allocate")

    def attach(self, fd: int, size: int) -> int:
        raise NotImplementedError("a chip with `own_memory` must define attach")

    def detach(self, address: int) -> None:
        """Unmap the memory that `attach` mapped at this address."""

    def copy(self, destination: int, source: int, size: int) -> None:
        """Within the device. On its own memory, both addresses and the size are multiples of 16."""
        ctypes.memmove(destination, source, size)

    def gather(self, destination: int, stride: int, base: int, offsets: memoryview, size: int) -> None:
        """Copy `size` bytes from each offset, to places `stride` apart. A chip should do it in one launch."""
        for index, offset in enumerate(offsets.tolist()):
            self.copy(destination + index * stride, base + offset, size)

    def duplicate(self, address: int, size: int) -> int:
        """A copy in a new allocation of exactly this size, whose ends a sanitizer knows. It is never freed."""
        copy = ctypes.c_void_p()
        if ctypes.CDLL(None).posix_memalign(ctypes.byref(copy), ctypes.c_size_t(256), ctypes.c_size_t(size)):
            raise MemoryError
        ctypes.memmove(copy, address, size)
        return copy.value or 0

    def fill(self, address: int, byte: int, size: int) -> None:
        ctypes.memset(address, byte, size)

    def upload(self, address: int, host_address: int, size: int) -> None:
        ctypes.memmove(address, host_address, size)

    def download(self, host_address: int, address: int, size: int) -> None:
        ctypes.memmove(host_address, address, size)

    def synchronize(self) -> None:
        """Wait for all of this process's work, on every stream."""

    def flush(self) -> None:
        """Empty the device's cache."""

    def ping(self) -> None:
        """Queue the smallest piece of work that would have to wait behind another process's work."""

    def occupy(self, seconds: float, since: float) -> None:
        """The clock check's kernel: queue work that takes `seconds`. The CPU spins until `seconds` after `since`."""
        self.synchronize()
        while time.perf_counter() < since + seconds:
            pass

    def mark(self) -> Any:
        """Queue an event. None if the chip has no clock of its own."""

    def seconds_between(self, first: Any, second: Any) -> float:
        raise NotImplementedError("a chip with `mark` must define seconds_between")

    def tensor(self, address: int, size: int) -> Any:
        """The bytes there as a torch tensor, without a copy."""
        import torch

        return torch.frombuffer((ctypes.c_char * size).from_address(address), dtype=torch.uint8)

    def tensors_from(self, address: int, size: int) -> Callable[[], AbstractContextManager[Any]]:
        """Makes scopes in which torch takes new tensors from there, so that returning one costs no copy."""
        return nullcontext

    def arrays(self, arena: Any) -> Any:
        """Given an `Arena`, the `Arrays` that a Python kernel is called with. None leaves it to the template."""
        return None

    def start_profile(self) -> None:
        """Called just before the one call that is profiled."""

    def stop_profile(self) -> list[dict[str, Any]]:
        """The `name` and `seconds` of each launch, unless a profiler outside the process collects them."""
        return []
