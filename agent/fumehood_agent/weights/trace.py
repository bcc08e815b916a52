"""Follows the tensor operations of a constructor, to learn how each tensor's values came about."""

import sys
import traceback
import weakref
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import wraps
from itertools import islice
from typing import Any, NamedTuple

import torch
from torch.nn.modules import module as modules
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves

_SAMPLED = 64  # elements, for a fingerprint
_UNINITIALISED = {"empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided"}
_DRAWS = {"uniform_", "normal_", "random_", "exponential_", "log_normal_", "cauchy_", "geometric_", "bernoulli_"}
_OVERWRITES = {"fill_", "zero_", "copy_", *_DRAWS}  # these do not read their first argument
_COPIES = {"clone", "_to_copy", "copy_"}
_FROM_DATA = "lift_fresh"  # torch.tensor and torch.from_numpy
_ONES_AND_ZEROS = {"ones", "ones_like", "new_ones", "zeros", "zeros_like", "new_zeros", "zero_"}
# These methods hand out a tensor's values without an operation. `__array__` calls `numpy`, and `item` is an operation.
_EXPORTS = ("numpy", "tolist", "data_ptr", "__dlpack__")
_MOST_INIT_FRAMES = 8  # between a function of torch.nn.init and the trace


class TracedStep(NamedTuple):
    """Names a result of an operation, so that it is found again when the constructor runs a second time."""

    operation: str
    shape: tuple[int, ...]
    number: int  # among the results with this operation and shape


class Slot(NamedTuple):
    """Where a tensor was registered, as a parameter or a buffer."""

    module: weakref.ref[Any]  # which may be gone by the end, such as a norm that was folded into a convolution
    layer: str
    attribute: str
    is_parameter: bool
    is_trained: bool  # a parameter that needs no gradient is a constant

    @classmethod
    def of(cls, module: Any, attribute: str, tensor: Any) -> "Slot":
        layers = (kind for kind in type(module).__mro__ if kind.__module__.startswith("torch.nn."))
        layer = next(layers).__name__
        is_container = layer in ("Module", "ParameterList", "ParameterDict", "Sequential")
        is_parameter = type(tensor) is torch.nn.Parameter
        is_trained = is_parameter and tensor.requires_grad
        return cls(weakref.ref(module), "" if is_container else layer, attribute, is_parameter, is_trained)


@dataclass(eq=False)
class Version:
    """What one storage held, from one write to the next. It keeps no tensor alive."""

    step: TracedStep | None  # None if it was made before the trace began
    order: int  # in which the storages were made
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: Any
    parents: list["Version"] = field(default_factory=list)  # what it was computed from
    slot: Slot | None = None
    copy_of: "Version | None" = None  # the first version with these values, if it is a copy on any device, in any dtype
    is_drawn: bool = False
    is_given: bool = False  # from outside the constructor, such as an array of the problem's `setup`
    is_uninitialised: bool = False
    is_ones_or_zeros: bool = False  # made by a function that takes no value, unlike torch.tensor and torch.full
    constant: float | None = None
    fingerprint: int = 0
    is_read: bool = False
    is_used: bool = False  # it or a copy of it was read, by anything but a copy
    is_partly_overwritten: bool = False

    @property
    def original(self) -> "Version":
        return self.copy_of or self


def is_plain(value: Any) -> bool:
    """Whether it is a dense tensor with elements, in memory of its own kind."""
    if type(value) not in (torch.Tensor, torch.nn.Parameter) or value.layout != torch.strided or value.is_nested:
        return False
    is_wrapped = torch._C._functorch.is_functorch_wrapped_tensor(value)
    return not (value.is_meta or value.is_quantized or is_wrapped) and value.numel() > 0


class TensorTrace(TorchDispatchMode):  # type: ignore[misc]
    """Records what runs inside `with`. Each of `actions` is called with the tensor that its step has just written."""

    supports_higher_order_operators = True

    def __init__(self, actions: Mapping[TracedStep, Callable[[Any], None]] | None = None) -> None:
        super().__init__()
        self.versions: list[Version] = []
        self.latest: weakref.WeakKeyDictionary[Any, Version] = weakref.WeakKeyDictionary()  # by storage
        self.has_gaps = False  # whether some operations ran unseen
        self._actions = actions or {}
        self._counts = Counter[tuple[str, tuple[int, ...]]]()

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or torch imports it, which takes seconds

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True  # or what a constructor compiles would stay uncompiled

    def run(self, make: Callable[[], Any]) -> Any:
        with (
            modules.register_module_parameter_registration_hook(self.note_slot),
            modules.register_module_buffer_registration_hook(self.note_slot),
            self._noting_exports(),
            self._paused_for_jit(torch.jit._trace, "trace_module"),
            self._paused_for_jit(torch.jit, "trace_module"),
            self._paused_for_jit(torch._C, "_create_function_from_trace"),
            self._paused_for_jit(torch._C, "_create_function_from_trace_with_dict"),
            self,
        ):
            return make()

    @contextmanager
    def _noting_exports(self) -> Iterator[None]:
        with ExitStack() as stack:
            for name in _EXPORTS:
                stack.enter_context(_replaced(torch.Tensor, name, self._noting_export(getattr(torch.Tensor, name))))
            yield

    def _noting_export(self, method: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(method)  # the emulation knows a method by its name
        def export(tensor: Any, *arguments: Any, **options: Any) -> Any:
            if is_plain(tensor) and not (version := self.version_of(tensor)).is_uninitialised:
                version.is_read = version.original.is_used = True
            return method(tensor, *arguments, **options)

        return export

    def _paused_for_jit(self, owner: Any, name: str) -> AbstractContextManager[None]:
        """Under any dispatch mode, torch.jit.trace takes the results of some operations for constants."""
        function = getattr(owner, name)

        def paused(*arguments: Any, **options: Any) -> Any:
            self.has_gaps = True
            with _disable_current_modes():
                return function(*arguments, **options)

        return _replaced(owner, name, paused)

    def version_of(self, tensor: Any) -> Version:
        if (version := self.latest.get(tensor.untyped_storage())) is None:
            version = self._add(tensor, None, None)
            version.is_given = True
        return version

    def note_slot(self, module: Any, attribute: str, tensor: Any) -> None:
        if is_plain(tensor) and (version := self.version_of(tensor)).slot is None:
            version.slot = Slot.of(module, attribute, tensor)

    def __torch_dispatch__(self, function: Any, _: Any, arguments: Any = (), options: Any = None) -> Any:
        result = function(*arguments, **(options or {}))
        if not hasattr(function, "_schema") or torch.Tag.inplace_view in function.tags:
            return result
        operation = function._schema.name.partition("::")[2]
        if not function.is_view or operation == _FROM_DATA:
            self._record(function, operation, *_written_and_read(function, operation, arguments, options or {}, result))
        return result

    def _record(self, function: Any, operation: str, written: list[Any], read: list[Any]) -> None:
        is_copy = operation in _COPIES and len(written) == len(read) == 1 and written[0].shape == read[0].shape
        is_copy = is_copy and self._is_whole(read[0]) and _covers_storage(written[0])
        parents = list(map(self.version_of, read))
        for tensor in written:
            version = self._note_write(tensor, operation, parents)
            version.is_drawn |= torch.Tag.nondeterministic_seeded in function.tags
            if is_copy and tensor.is_floating_point():
                version.copy_of = parents[0].original
            if tensor.is_floating_point() and _covers_storage(tensor):
                note_values(version, tensor)
            if version.step and (action := self._actions.get(version.step)):
                action(view_of(tensor.untyped_storage(), version))
        for parent in parents:
            parent.is_read = True
            parent.original.is_used |= not (is_copy and written[0].is_floating_point())

    def _note_write(self, tensor: Any, operation: str, parents: list[Version]) -> Version:
        old, is_whole = self.latest.get(tensor.untyped_storage()), _covers_storage(tensor)
        key = operation, tuple(tensor.shape)
        self._counts[key] += 1
        new = self._add(tensor, TracedStep(*key, self._counts[key]), old)
        new.parents = parents if is_whole or not old else [*parents, old]
        new.is_uninitialised = operation in _UNINITIALISED
        new.is_ones_or_zeros = operation in _ONES_AND_ZEROS or (operation == "fill_" and "ones_" in _init_callers())
        new.is_drawn = any(parent.is_drawn for parent in new.parents)
        is_data = operation == _FROM_DATA and tensor.numel() > 1
        new.is_given = is_data or any(parent.is_given for parent in new.parents)
        if old and old in new.parents:
            if old.is_uninitialised or operation in _DRAWS or _init_callers():
                old.slot = None  # it was not ready yet, like the uniform values from which trunc_normal_ starts
            elif not is_whole:
                old.is_read = old.is_partly_overwritten = old.original.is_used = True
        return new

    def _add(self, tensor: Any, step: TracedStep | None, old: Version | None) -> Version:
        if old and (old.dtype == tensor.dtype or not _covers_storage(tensor)):
            version = Version(step, old.order, old.shape, old.strides, old.dtype, slot=old.slot)
        elif _covers_storage(tensor):
            version = Version(step, len(self.versions), tuple(tensor.shape), tensor.stride(), tensor.dtype)
        else:
            count = tensor.untyped_storage().nbytes() // tensor.itemsize
            version = Version(step, len(self.versions), (count,), (1,), tensor.dtype)
        self.versions.append(version)
        self.latest[tensor.untyped_storage()] = version
        return version

    def _is_whole(self, tensor: Any) -> bool:
        """Whether it shows all of its version's values, in their own order."""
        version = self.version_of(tensor)
        return (tuple(tensor.shape), tensor.stride(), tensor.dtype) == (version.shape, version.strides, version.dtype)


@contextmanager
def _replaced(owner: Any, name: str, replacement: Any) -> Iterator[None]:
    original = vars(owner).get(name)  # None if it is inherited
    setattr(owner, name, replacement)
    try:
        yield
    finally:
        if original is None:
            delattr(owner, name)
        else:
            setattr(owner, name, original)


def view_of(storage: Any, version: Version) -> Any:
    """A storage as a tensor with the layout of its version."""
    return torch.empty(0, dtype=version.dtype, device=storage.device).set_(storage, 0, version.shape, version.strides)


def ancestors_of(version: Version) -> Iterator[Version]:
    seen, waiting = set[Version](), list(version.parents)
    while waiting:
        if (one := waiting.pop()) not in seen:
            seen.add(one)
            waiting += one.parents
            yield one


def _written_and_read(
    function: Any, operation: str, arguments: Any, options: dict[str, Any], result: Any
) -> tuple[list[Any], list[Any]]:
    written, read = list[Any](), list[Any]()
    only_gives_shape = operation.startswith("new_") or operation.endswith("_like")
    for index, declared in enumerate(function._schema.arguments):
        given = arguments[index] if index < len(arguments) else options.get(declared.name)
        tensors = list(filter(is_plain, given if isinstance(given, list | tuple) else [given]))
        is_written = bool(declared.alias_info and declared.alias_info.is_write)
        if is_written:
            written += tensors
        is_unread = index == 0 and (only_gives_shape or operation in _OVERWRITES or operation == _FROM_DATA)
        if not (is_unread or declared.is_out):
            read += tensors
    return written or list(filter(is_plain, tree_leaves(result))), read


def _covers_storage(tensor: Any) -> bool:
    return bool(tensor.numel() * tensor.itemsize == tensor.untyped_storage().nbytes())


def _init_callers() -> set[str]:
    """The functions of torch.nn.init that the operation comes from."""
    frames = (frame for frame, _ in islice(traceback.walk_stack(sys._getframe(2)), _MOST_INIT_FRAMES))
    return {frame.f_code.co_name for frame in frames if frame.f_globals.get("__name__") == "torch.nn.init"}


def note_values(version: Version, tensor: Any) -> None:
    """Reads only a sample, unless that looks constant."""
    if version.copy_of:
        version.constant, version.fingerprint = version.copy_of.constant, version.copy_of.fingerprint
        return
    # Reading a value waits for the device, which is not allowed while a CUDA graph is captured.
    if version.is_uninitialised or tensor.itemsize < 2 or (tensor.is_cuda and torch.cuda.is_current_stream_capturing()):
        return
    count = tensor.numel()
    stride = max(1, count // _SAMPLED)
    # Not the tensor's own method, which would count as the constructor reading it.
    sample = torch._C.TensorBase.tolist(tensor.detach().as_strided((min(count, _SAMPLED),), (stride,), 0))
    if version.is_drawn:
        version.fingerprint = zlib.crc32(repr(sample).encode())
    elif len(set(sample)) == 1 and (count <= _SAMPLED or tensor.min().item() == tensor.max().item()):
        version.constant = sample[0]
