"""In the emulation: checks that a Triton kernel stays inside the tensors that it was launched with."""

import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Literal

import numpy as np

from fumehood_agent.driver.protocol import Complaint, overrun_detail

Access = Literal["read", "wrote"]

# The builder's methods that touch memory, and the position of each one's mask. The pointers are the first tensor.
_ACCESSES: dict[str, tuple[Access, int, int | None]] = {
    "create_masked_load": ("read", 0, 1),
    "create_masked_store": ("wrote", 0, 2),
    "create_atomic_rmw": ("wrote", 1, 3),
    "create_atomic_cas": ("wrote", 0, None),
}

checked_accesses: set[Access] = set()
_found: list[str] = []


def complain_if_found() -> None:
    """The driver asks after its calls. An exception at the launch could be caught by the kernel's own `except`."""
    if _found:
        raise Complaint("out_of_bounds", _found[0])


@contextmanager
def checking(builder: Any, source: Any, arguments: tuple[Any, ...]) -> Iterator[None]:
    """Around one launch. A masked access that is out of bounds is left out, so that it damages nothing."""
    launch = _Launch(source, arguments)
    methods = {
        name: launch.checked(getattr(builder, name), *how)
        for name, how in _ACCESSES.items()
        if how[0] in checked_accesses
    }
    methods["create_int_to_ptr"] = launch.ending_checks(builder.create_int_to_ptr)
    vars(builder).update(methods)
    try:
        yield
    finally:
        for name in methods:
            delattr(builder, name)


class _Launch:
    def __init__(self, source: Any, arguments: tuple[Any, ...]) -> None:
        self._kernel = source.fn
        named = zip(source.signature, arguments, strict=True)
        self._spans = [(name, *span) for name, argument in named for span in _spans_of(argument)]

    def ending_checks(self, method: Callable[..., Any]) -> Callable[..., Any]:
        """A kernel that makes a pointer from an integer can rightly reach any tensor."""

        def call(*given: Any) -> Any:
            self._spans.clear()
            return method(*given)

        return call

    def checked(
        self, method: Callable[..., Any], access: Access, pointers_at: int, mask_at: int | None
    ) -> Callable[..., Any]:
        def call(*given: Any) -> Any:
            arguments, pointers = list(given), given[pointers_at]
            width = max(1, pointers.get_element_ty().primitive_bitwidth // 8)
            outside = np.full(pointers.data.shape, bool(self._spans))
            if mask_at is not None:
                outside &= given[mask_at].data.astype(bool)
            for _, start, end in self._spans:
                outside &= (pointers.data < start) | (pointers.data + width > end)
            if outside.any():
                if not _found:
                    _found.append(self._detail(access, pointers.data[outside].astype(np.int64), width))
                if mask_at is not None:
                    mask = given[mask_at]
                    arguments[mask_at] = type(mask)(mask.data.astype(bool) & ~outside, mask.dtype)
            return method(*arguments)

        return call

    def _detail(self, access: Access, addresses: Any, width: int) -> str:
        low, high = int(addresses.min()), int(addresses.max()) + width
        name, start, end = min(self._spans, key=lambda span: min(abs(low - span[2]), abs(span[1] - high)))
        array = f"`{name}` ({end - start:,} bytes) in the Triton kernel {self._kernel.__name__}"
        detail = overrun_detail(access, array, start - low if low < start else high - end, is_before=low < start)
        # The interpreter compiles a kernel's source under the kernel's name.
        for frame, number in traceback.walk_stack(sys._getframe()):
            if frame.f_code.co_filename == self._kernel.__name__:
                return f"{detail}\n{self._kernel.src.splitlines()[number - 1].strip()}"
        return detail


def _spans_of(argument: Any) -> Iterator[tuple[int, int]]:
    """A view may reach all of its storage. Triton's descriptors and reinterpreted tensors have theirs in `base`."""
    if isinstance(argument, tuple):
        for part in argument:
            yield from _spans_of(part)
    elif hasattr(argument, "untyped_storage"):
        storage = argument.untyped_storage()
        yield storage.data_ptr(), storage.data_ptr() + storage.nbytes()
    elif hasattr(argument, "base"):
        yield from _spans_of(argument.base)
