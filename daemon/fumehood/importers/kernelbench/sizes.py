"""The sizes of a KernelBench problem: the variables at the top level of its file."""

import ast
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from fumehood.importers.adapters.loading import assigned_names
from fumehood.importers.arithmetic import evaluate


def size_names(tree: ast.Module) -> list[str]:
    return [name for statement in tree.body for name in assigned_names(statement)]


def lowered_sizes(tree: ast.Module, most: int) -> dict[str, Any]:
    """New values for the sizes that are written as whole numbers above `most`. A size derived from one follows it."""
    sizes: dict[str, Any] = {}
    for name, node in _assignments(tree):
        sizes.pop(name, None)
        is_sequence = isinstance(node, ast.Tuple | ast.List)
        with suppress(ValueError):
            values = [evaluate(part, {}) for part in getattr(node, "elts", [node])]
            if values and all(isinstance(value, int) for value in values) and max(values) > most:
                sizes[name] = [min(value, most) for value in values] if is_sequence else most
    return sizes


def without_unchanged(tree: ast.Module, sizes: dict[str, Any]) -> dict[str, Any]:
    """A size that is set to the number that the problem has anyway is not reported as changed."""
    written: dict[str, list[Any]] = defaultdict(list)
    for name, node in _assignments(tree):
        try:
            values = [evaluate(part, {}) for part in getattr(node, "elts", [node])]
            written[name].append(values if isinstance(node, ast.Tuple | ast.List) else values[0])
        except ValueError:
            written[name].append(None)
    assigned = Counter(size_names(tree))
    return {name: new for name, new in sizes.items() if assigned[name] != 1 or repr(written[name]) != repr([new])}


def preamble(tree: ast.Module) -> bytes:
    """The problem's imports and sizes, which a solution may use. It holds nothing of the reference."""
    kept: list[ast.stmt] = []
    known: set[str] = set()
    for statement in tree.body:
        nodes = list(ast.walk(statement))
        needs = {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)}
        is_size = assigned_names(statement) and needs <= known and not any(isinstance(n, ast.Lambda) for n in nodes)
        if is_size or isinstance(statement, ast.Import | ast.ImportFrom):
            kept.append(statement)
            known.update(assigned_names(statement))
    return "".join(f"{ast.unparse(statement)}\n" for statement in kept).encode()


def _assignments(tree: ast.Module) -> Iterator[tuple[str, ast.expr]]:
    for statement in tree.body:
        if isinstance(statement, ast.Assign | ast.AnnAssign) and statement.value:
            for target in statement.targets if isinstance(statement, ast.Assign) else [statement.target]:
                pairs = [(target, statement.value)]
                if isinstance(target, ast.Tuple) and isinstance(statement.value, ast.Tuple):
                    pairs = list(zip(target.elts, statement.value.elts, strict=False))
                yield from ((name.id, value) for name, value in pairs if isinstance(name, ast.Name))
