"""Runs a compiled Triton kernel's source in Triton's interpreter, with the meaning that the compiler gave it."""

import ast
import itertools
import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial, reduce
from types import SimpleNamespace
from typing import Any

import numpy as np
import triton.language as tl
from triton.language.extra import libdevice as any_libdevice
from triton.language.extra.cuda import libdevice
from triton.runtime import interpreter
from triton.runtime.jit import JITFunction

from fumehood_agent.bounds.interpreted import checking
from fumehood_agent.emulation import arithmetic

_SEMANTIC = interpreter.interpreter_semantic
_HELPERS = "_fumehood"  # the name under which rewritten code finds them
_REWRITTEN: dict[Callable[..., Any], Callable[..., Any]] = {}
_SAMPLE_SECONDS = 0.5  # of a launch, from which its whole time is estimated


def interpret(source: Any, grid: tuple[int, ...], arguments: tuple[Any, ...], uses_tf32: bool, limit: float) -> float:
    """Returns 0. If the launch would take more than `limit` seconds, it stops early, and returns how many."""
    builder, programs = interpreter.interpreter_builder, math.prod(grid)
    arithmetic.start(uses_tf32)
    with _interpreting(), checking(builder, source, arguments), np.errstate(all="ignore"):
        kernel = _rewritten(source.fn)
        values = list(map(_argument, source.signature.values(), arguments))
        builder.set_grid_dim(*grid)
        began = time.monotonic()
        for done, place in enumerate(_places(grid)):
            if (spent := time.monotonic() - began) > _SAMPLE_SECONDS and spent * programs > limit * done:
                return spent * programs / done
            builder.set_grid_idx(*place)
            kernel(*values)
    return 0


def _places(grid: tuple[int, ...]) -> Iterator[tuple[int, int, int]]:
    """The first axis runs fastest, as a GPU starts its blocks. It can be too long to hold in a list."""
    return ((x, y, z) for z, y in itertools.product(range(grid[2]), range(grid[1])) for x in range(grid[0]))


def _argument(kind: Any, value: Any) -> Any:
    """`kind` is its type in the compiled kernel's signature. An int that is 1 was compiled as a constant."""
    if kind == "constexpr":
        return value
    if isinstance(value, int | float):
        dtype = tl.str_to_ty(kind, None)
        return tl.tensor(arithmetic.scalar(value, dtype), dtype)
    return interpreter._implicit_cvt(value)


@contextmanager
def _interpreting() -> Iterator[None]:
    """The language is patched only during a launch, since the next kernel may have yet to compile."""
    patches = interpreter._patch_lang(SimpleNamespace(__globals__={"tl": tl, "core": tl.core}))
    try:
        interpreter._patch_builtin(libdevice, interpreter.interpreter_builder, patches)
        for name in filter(partial(hasattr, libdevice), dir(any_libdevice)):
            if not name.startswith("_"):
                patches.set_attr(any_libdevice, name, getattr(libdevice, name))
        patches.set_attr(JITFunction, "__call__", lambda self, *given, **named: _rewritten(self)(*given, **named))
        patches.set_attr(JITFunction, "__get__", lambda self, owner, _: self if owner is None else partial(self, owner))
        yield
    finally:
        patches.restore()


def _rewritten(function: Any) -> Callable[..., Any]:
    # By the plain function: a JITFunction's own hash reads the language, which is patched now.
    if function.fn not in _REWRITTEN:
        _REWRITTEN[function.fn] = _rewrite(function)
    return _REWRITTEN[function.fn]


def _rewrite(function: Any) -> Callable[..., Any]:
    scope = {name: _usable(value) for name, value in function.get_capture_scope().items()}
    helpers = SimpleNamespace(assigned=_assigned, counting=_counting, logical=_logical, negated=_negated)
    scope |= {_HELPERS: helpers, "min": partial(_extreme, min, "minimum"), "max": partial(_extreme, max, "maximum")}
    tree = ast.fix_missing_locations(_AsCompiled().visit(function.parse()))
    exec(compile(tree, function.__name__, "exec", dont_inherit=True), scope, defined := dict[str, Any]())
    made: Callable[..., Any] = defined[function.__name__]
    return made


def _usable(value: Any) -> Any:
    """A function of the language that was imported by its own name has escaped the patches."""
    if callable(value) and getattr(value, "__module__", None) == any_libdevice.__name__:
        return getattr(libdevice, value.__name__)
    return partial(value, _semantic=_SEMANTIC) if callable(value) and tl.core.is_builtin(value) is True else value


class _AsCompiled(ast.NodeTransformer):
    """Where Python means something else than Triton. `a and b` of two masks, for one, would be just `b`."""

    def visit_Assign(self, node: ast.Assign) -> ast.AST:
        node.value = _helper("assigned", self.visit(node.value))
        return node

    def visit_For(self, node: ast.For) -> ast.AST:
        self.generic_visit(node)
        if isinstance(node.iter, ast.Call) and ast.unparse(node.iter.func).rpartition(".")[2] == "range":
            node.iter.func = _helper("counting").func
        return node

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.AST:
        nothing = ast.arguments(posonlyargs=[], args=[], kwonlyargs=[], kw_defaults=[], defaults=[])
        operands = [ast.Lambda(nothing, self.visit(value)) for value in node.values]
        return _helper("logical", ast.Constant(isinstance(node.op, ast.And)), *operands)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        self.generic_visit(node)
        return _helper("negated", node.operand) if isinstance(node.op, ast.Not) else node


def _helper(name: str, *arguments: ast.expr) -> ast.Call:
    return ast.Call(ast.Attribute(ast.Name(_HELPERS, ast.Load()), name, ast.Load()), list(arguments), [])


def _assigned(value: Any) -> Any:
    """A number that is given a name becomes a tensor."""
    return tuple(map(_assigned, value)) if type(value) is tuple else _SEMANTIC.to_tensor(value, False)


def _counting(arg1: Any, arg2: Any = None, step: Any = None, *_: Any, **__: Any) -> Iterator[Any]:
    """So does a loop's counter, of its widest bound's type. It then has `.to`, and divides as in C.

    The parameters are those of `tl.range`.
    """
    bounds = (*((0, arg1) if arg2 is None else (arg1, arg2)), 1 if step is None else step)
    is_wide = any(_SEMANTIC.to_tensor(bound).dtype.primitive_bitwidth > 32 for bound in bounds)
    dtype = tl.int64 if is_wide else tl.int32
    return (tl.tensor(arithmetic.scalar(number, dtype), dtype) for number in range(*bounds))


def _logical(is_and: bool, *operands: Callable[[], Any]) -> Any:
    """A constant can end the evaluation early. Tensors are combined element by element."""
    tensors = []
    for operand in operands:
        if isinstance(value := operand(), tl.tensor):
            tensors.append(value)
        elif bool(value) != is_and:
            return value
    return reduce(_SEMANTIC.logical_and if is_and else _SEMANTIC.logical_or, tensors) if tensors else value


def _negated(value: Any) -> Any:
    return _SEMANTIC.not_(value) if isinstance(value, tl.tensor) else not value


def _extreme(of_numbers: Callable[..., Any], of_tensors: str, *values: Any) -> Any:
    has_tensors = any(isinstance(value, tl.tensor) for value in values)
    return reduce(getattr(tl, of_tensors), values) if has_tensors else of_numbers(*values)
