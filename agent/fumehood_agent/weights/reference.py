"""The reference's weights, in the problem's process."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from fumehood_agent.weights.construction import Construction, Writer, construct_with
from fumehood_agent.weights.table import Weight, offsets_of
from fumehood_agent.weights.trace import Version
from fumehood_agent.weights.values import varied, write_drawn


class ReferenceWeights:
    """`construct` is called once. `table` then lists the weights."""

    def __init__(self) -> None:
        self.table: list[Weight] = []
        self._origins: list[Version] = []

    def construct(self, make: Callable[[], Any], arguments: list[float], seed: int) -> Any:
        """The model, with its constant weights varied. `arguments` are the numbers that the constructor gets."""
        self._make, made, writers = make, Construction(make), dict[Version, Writer]()
        for weight, origin in zip(made.weights, made.origins, strict=True):
            if _is_to_be_varied(weight, origin, arguments):
                writers[origin] = partial(_vary, weight, seed)
            elif not origin.is_drawn:
                if not weight.is_parameter:
                    continue
                # It is listed so that the solution's copy of it is not taken for something else.
                weight = replace(weight, is_needed=False, is_kept=True)
            self.table.append(weight)
            self._origins.append(origin)
        return made.give(writers)

    def write_drawn(self, wanted: list[int], fd: int) -> None:
        """It constructs once more, since the model may have cast, folded or updated the values that it drew."""
        offsets = offsets_of(self.table, wanted)
        construct_with(self._make, {self._origins[row]: partial(write_drawn, fd, offsets[row]) for row in wanted})


def _is_to_be_varied(weight: Weight, origin: Version, arguments: list[float]) -> bool:
    constant = weight.constant
    if constant is None or not math.isfinite(constant) or origin.is_given or origin.is_partly_overwritten:
        return False
    if _may_be_argument(constant, weight, origin, arguments):
        return False
    return weight.is_statistic or bool(origin.slot and origin.slot.is_trained)


def _may_be_argument(constant: float, weight: Weight, origin: Version, arguments: list[float]) -> bool:
    """A solution gets the arguments too, and may keep `scale` where the reference has Parameter(tensor(scale))."""
    equal = [number for number in arguments if math.isclose(constant, number, rel_tol=1e-6)]
    if constant not in (0, 1):
        return bool(equal)
    # Most weights start as one of these, and many arguments are one by chance, such as `dim=1` or `dropout=0.0`.
    is_float = any(isinstance(number, float) for number in equal)
    return is_float and weight.count == 1 and not origin.original.is_ones_or_zeros


def _vary(weight: Weight, seed: int, tensor: Any) -> None:
    tensor.copy_(varied(weight, seed))
