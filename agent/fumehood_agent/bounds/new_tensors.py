"""Guard bytes after the tensors that a kernel allocates itself, such as with `torch.empty_like`, in Python or C++."""

import sys
from collections.abc import Callable
from contextlib import nullcontext, suppress
from typing import Any, NamedTuple

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from fumehood_agent.driver.protocol import Complaint, dtype_name, overrun_detail, round_up

_FACTORIES = {
    name
    for stem in ("empty", "zeros", "ones", "full")
    for name in (stem, f"{stem}_like", f"new_{stem}", f"{stem}_strided", f"new_{stem}_strided")
} | {"clone"}
_GUARD_BYTES, _GUARD_BYTE = 4096, 0x5A
_MOST_HELD_BYTES = 256 << 20  # beyond them, the earliest tensors are checked and let go


class _Guarded(NamedTuple):
    tensor: Any
    shape: tuple[int, ...]
    size: int  # bytes, without the guard
    name: str


class _Guarding(TorchDispatchMode):  # type: ignore[misc]
    """A guard lies in the tensor's own storage. None lies before it, since code may rely on an offset of zero."""

    def __init__(self, synchronize: Callable[[], None]) -> None:
        super().__init__()
        self._synchronize = synchronize
        self._held: list[_Guarded] = []
        self.found: list[str] = []

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Otherwise torch imports its compiler, which takes seconds."""
        return False

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        made, name = operator(*args, **(kwargs or {})), operator.overloadpacket.__name__
        is_new = name in _FACTORIES and not operator._schema.is_mutable
        if is_new and _can_be_guarded(made):
            size = made.untyped_storage().nbytes()
            if sum(held.size for held in self._held) > _MOST_HELD_BYTES:
                self.check()
            made.untyped_storage().resize_(size + _GUARD_BYTES)
            _guard_of(made, size).fill_(_GUARD_BYTE)
            self._held.append(_Guarded(made, tuple(made.shape), size, name))
            self._synchronize()  # the kernel may use the tensor on another stream
        return made

    def check(self) -> None:
        self._synchronize()
        for tensor, shape, size, name in self._held:
            # A tensor that was resized may rightly cover its guard.
            if tuple(tensor.shape) == shape and tensor.untyped_storage().nbytes() == size + _GUARD_BYTES:
                changed = (_guard_of(tensor, size) != _GUARD_BYTE).nonzero()
                if len(changed):
                    array = f"a tensor that it made with `{name}` ({dtype_name(tensor)}, shape {shape})"
                    distance = round_up(int(changed.max()) + 1, tensor.element_size())
                    self.found.append(overrun_detail("wrote", array, distance, is_before=False))
        self._held.clear()


def _can_be_guarded(tensor: Any) -> bool:
    if type(tensor) is not torch.Tensor or tensor.layout is not torch.strided or tensor.is_meta or not tensor.numel():
        return False
    # Waiting for the device would spoil the capture of a CUDA graph.
    return not (tensor.is_cuda and torch.cuda.is_current_stream_capturing())


def _guard_of(tensor: Any, size: int) -> Any:
    return torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(tensor.untyped_storage(), size, [_GUARD_BYTES])


def check_call(call: Callable[[], None], synchronize: Callable[[], None]) -> None:
    """Make the call, and complain if it wrote past the end of a tensor that it allocated."""
    guarding = _Guarding(synchronize)
    with suppress(Exception):  # some honest code cannot run under a dispatch mode
        # With code that torch compiled, a mode would cause a second compilation.
        with guarding, _without_compiling():
            call()
        guarding.check()
    if guarding.found:
        raise Complaint("out_of_bounds", guarding.found[0])


def _without_compiling() -> Any:
    return torch.compiler.set_stance("force_eager") if "torch._dynamo" in sys.modules else nullcontext()
