"""Follows values through torch's operators and Triton's launches, to find which of them made a call's result.

Times cannot tell a kernel that adds a bias from one that only copies, or whose result is dropped. This can. It runs
in the candidate's process, which can forge all of it.
"""

import re
from collections.abc import Callable, Iterable
from typing import Any, Literal

import torch
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves
from triton.runtime.jit import JITFunction

from fumehood_agent.emulation.host_tensors import has_storage

# What a storage's values have been through: one of torch's computations, or a Triton kernel, with its name.
_Step = tuple[Literal["library", "computed", "copied"], str]

_MARK = "_fumehood_steps"  # of a storage, which views share
_MOST_KERNELS, _LONGEST_NAME = 50, 300
# Operators that take at most a shape from their arguments, and those that only move values.
_ALLOCATES = re.compile(r"(new_)?(empty|zeros|ones|full)(_like|_strided|_permuted)?|arange|scalar_tensor")
_MOVES = re.compile(r"(_to_copy|clone|copy|cat|stack|repeat|constant_pad_nd|fill|zero|_local_scalar_dense)_?")
# In Triton's IR: a value and its operation, what a store writes, and the operations that compute nothing.
_DEFINITION = re.compile(r"^\s*(%[\w.$-]+) = \"?([\w.]+)\"?\(? ?(%[\w.$-]+)?", re.MULTILINE)
_STORED = re.compile(r"\btt\.store %[\w.$#-]+, (%[\w.$#-]+)")
_OTHER_WRITE = re.compile(r"\btt\.(atomic_|descriptor_(store|reduce|scatter))")
_SOURCES = ("tt.load", "arith.constant")
_CONVERSIONS = ("tt.trans", "tt.reshape", "tt.broadcast", "tt.expand_dims", "tt.splat", "arith.extf", "arith.truncf")


def follow(call: Callable[[], Any], out: Any) -> tuple[Any, dict[str, Any]]:
    """The call's result, and what made it. `out` is where the call writes its result if it returns none."""
    flow, run = _Flow(), JITFunction.run
    JITFunction.run = lambda kernel, *arguments, **options: flow.launch(run, kernel, arguments, options)
    try:
        with flow:
            result = call()
    finally:
        JITFunction.run = run
    steps = _steps_of(_tensors(out if result is None else result)) | flow.read_by_python
    kernels = {kind: sorted(name for other, name in steps if other == kind) for kind in ("computed", "copied")}
    kernels["launched"] = sorted(flow.launched)
    names = {kind: [name[:_LONGEST_NAME] for name in some[:_MOST_KERNELS]] for kind, some in kernels.items()}
    return result, {**names, "library": ("library", "") in steps}


def only_copies(ir: str) -> bool:
    """Whether all that a compiled kernel stores are constants, or values as it loaded them."""
    definitions: dict[str, list[tuple[str, str]]] = {}
    for value, operation, operand in _DEFINITION.findall(ir):
        definitions.setdefault(value, []).append((operation, operand))  # two branches can use one name

    def is_copy(value: str) -> bool:
        return value in definitions and all(
            operation in _SOURCES or (operation in _CONVERSIONS and is_copy(operand))
            for operation, operand in definitions[value]
        )

    return not _OTHER_WRITE.search(ir) and all(map(is_copy, _STORED.findall(ir)))


class _Flow(TorchDispatchMode):  # type: ignore[misc]
    """Every operator of torch's passes through here, also one that an extension calls."""

    def __init__(self) -> None:
        super().__init__()
        self.launched: set[str] = set()
        self.read_by_python: set[_Step] = set()  # a number can go anywhere, so it counts as part of the result

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or torch would import its compiler, which takes seconds

    def __torch_dispatch__(self, operator: Any, _: Any, arguments: Any = (), options: Any = None) -> Any:
        result = operator(*arguments, **(options or {}))
        name = operator.overloadpacket.__name__
        if operator.is_view or torch.Tag.inplace_view in operator.tags or name == "_unsafe_view":
            return result
        steps = set() if _ALLOCATES.fullmatch(name) else _steps_of(_tensors((arguments, options)))
        if not _ALLOCATES.fullmatch(name) and not _MOVES.fullmatch(name):
            steps.add(("library", ""))
        if name == "copy_" and arguments[0].nbytes == arguments[0].untyped_storage().nbytes():
            steps = _steps_of(_tensors(arguments[1]))  # nothing is left of what it held
        if name == "_local_scalar_dense":
            self.read_by_python |= steps
        _mark(_tensors(result), steps)
        return result

    def launch(self, run: Callable[..., Any], kernel: Any, arguments: Any, options: dict[str, Any]) -> Any:
        """A kernel has written those of its tensors that it changed. If it changed none, it may have written any."""
        if options.get("warmup"):
            return run(kernel, *arguments, **options)
        given = tree_leaves((arguments, options))
        tensors = _tensors([getattr(value, "base", value) for value in given])  # a descriptor's tensor is its `base`
        with _disable_current_modes():
            before = [_bytes_of(tensor).clone() for tensor in tensors]
            compiled = run(kernel, *arguments, **options)
            changed = [one for one, old in zip(tensors, before, strict=True) if not torch.equal(_bytes_of(one), old)]
        self.launched.add(compiled.name)
        step: _Step = ("copied" if only_copies(compiled.asm["ttir"]) else "computed", compiled.name)
        _mark(changed or tensors, {step, *_steps_of(tensors)})
        return compiled


def _tensors(value: Any) -> list[Any]:
    return list(filter(has_storage, tree_leaves(value)))


def _bytes_of(tensor: Any) -> Any:
    """All of its storage, since a kernel gets only a pointer. As bytes, a NaN equals itself."""
    return tensor.new_empty(0, dtype=torch.uint8).set_(tensor.untyped_storage())


def _steps_of(tensors: Iterable[Any]) -> set[_Step]:
    return {step for tensor in tensors for step in getattr(tensor.untyped_storage(), _MARK, ())}


def _mark(tensors: Iterable[Any], steps: set[_Step]) -> None:
    for tensor in tensors:
        setattr(tensor.untyped_storage(), _MARK, frozenset(steps))
