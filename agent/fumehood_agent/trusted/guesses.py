"""Answers that take no work. A problem is unsound if they pass."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fumehood_agent.driver.protocol import DTYPES, dtype_name
from fumehood_agent.trusted.values import sample_of, widened

Guess = Callable[[slice], Any]  # gives one block of the flat output


def guesses_for(expected: Any, earlier: Any, inputs: dict[int, Any]) -> dict[str, Guess]:
    """All arrays are flat. `earlier` is another round's answer, and `inputs` are those of the output's size."""
    guesses: dict[str, Guess] = {"zeros": lambda block: _zeros(expected[block])}
    for number, given in inputs.items():
        guesses[f"a copy of input {number}"] = given.__getitem__
    guesses["another seed's answer"] = earlier.__getitem__
    if DTYPES[dtype_name(expected)].kind == "f":
        usual = float(sample_of(earlier).mean())
        guesses["a constant"] = lambda block: _zeros(expected[block]) + usual
        guesses["half of the answer"] = lambda block: widened(expected[block]) / 2
    return guesses


def _zeros(like: Any) -> Any:
    wide = widened(like)
    return wide.new_zeros(len(wide)) if hasattr(wide, "new_zeros") else np.zeros_like(wide)
