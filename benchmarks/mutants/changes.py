"""A change to a reference, and the solution file that makes it.

A change is a function `(*settings, op, *args, **kwargs)`, which is called in place of `op(*args, **kwargs)`. `op` is
one of torch's operators, or the model's whole `forward`. A solution is the reference's file, then the source of that
function and of all that it uses, then a `ModelNew` that inherits the constructor. So it makes its parameters as the
reference does, and needs nothing of this folder. A change asserts what it needs of its arguments.
"""

import ast
import inspect
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import NamedTuple

from torch.overrides import TorchFunctionMode

IMPORTS = """\
import math
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from torch.overrides import TorchFunctionMode
"""


class Replacing(TorchFunctionMode):
    """Calls `change` in place of the operators with these names (none means all), or only of one call, from 1."""

    def __init__(self, change, names=(), only=None):
        super().__init__()
        self.change, self.names, self.only, self.calls = change, names, only, 0

    def __torch_function__(self, op, types, args=(), kwargs=None):
        # __get__ reads an attribute, such as a shape.
        if op.__name__ in self.names or (not self.names and op.__name__ != "__get__"):
            self.calls += 1
            if self.only in (None, self.calls):
                return self.change(op, *args, **kwargs or {})
        return op(*args, **kwargs or {})


class Change(NamedTuple):
    kind: str
    function: Callable
    settings: tuple = ()
    operators: tuple[str, ...] | None = None  # as for `Replacing`; None means the whole forward
    only: int | None = None

    def __str__(self) -> str:
        if self.operators is None:
            place = "the model"
        else:
            place = f"{f'call {self.only} of' if self.only else 'every'} {', '.join(self.operators) or 'operator'}"
        return f"{self.function.__name__}({', '.join(self._arguments())}) in {place}"

    def source(self) -> str:
        """What follows the reference's file."""
        bound = f"partial({', '.join([self.function.__name__, *self._arguments()])})"
        used = [self.function, *filter(inspect.isfunction, self.settings)]
        if self.operators is None:
            body = f"return {bound}(super().forward, *inputs)"
        else:
            used.append(Replacing)
            body = f"with Replacing({bound}, {self.operators}, {self.only}):\n"
            body += "            return super().forward(*inputs)"
        definitions = dict.fromkeys(text for one in used for text in _definitions(one))
        model = f"class ModelNew(Model):\n    def forward(self, *inputs):\n        {body}\n"
        return "\n\n".join([f"\n# {self.kind}: {self}\n{IMPORTS}", *definitions, model])

    def _arguments(self) -> list[str]:
        return [value.__name__ if inspect.isfunction(value) else repr(value) for value in self.settings]


@cache
def _definitions(definition: Callable) -> list[str]:
    """Its source, after that of the definitions in this folder which it uses."""
    source, module = inspect.getsource(definition), inspect.getmodule(definition)
    named = [getattr(module, node.id, None) for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Name)]
    used = [one for one in named if one is not definition and _is_ours(one)]
    return [*(text for one in used for text in _definitions(one)), source]


def _is_ours(value: object) -> bool:
    return value is Replacing or (
        inspect.isfunction(value) and Path(inspect.getfile(value)).parent == Path(__file__).parent
    )
