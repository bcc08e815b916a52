"""How a weight is described, and the files in which the reference's weights reach a kernel's process."""

import json
import math
import mmap
import re
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

_MOST_NAMED = 5  # weights, in each list of a `MatchReport`

_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+")
_SYNONYMS = {
    **dict.fromkeys(("w", "weights", "gamma"), ("weight",)),
    **dict.fromkeys(("b", "biases", "beta"), ("bias",)),
    **dict.fromkeys(("param", "parameter"), ()),
    "mu": ("mean",),
    "variance": ("var",),
    "moving": ("running",),
    "rm": ("running", "mean"),
    "rv": ("running", "var"),
}
_ROLES = ("weight", "bias", "mean", "var")


@dataclass(frozen=True)
class Weight:
    """A parameter, a buffer or another tensor of a model, as it was when it had just been initialised."""

    name: str  # such as "features.1.weight"
    layer: str  # the class of its module, such as "BatchNorm2d", if that is one of torch's own
    shape: Sequence[int]
    dtype: str
    itemsize: int
    is_parameter: bool
    constant: float | None  # the value of all its elements, if they have one and were not drawn
    fingerprint: int  # of its values, if they were drawn
    source: int  # the layers of an nn.TransformerEncoder are copies of one. Their weights share this number
    is_needed: bool  # whether a solution must have it. A norm in training mode does not read its running statistics
    is_kept: bool = False  # a parameter of the reference that is neither drawn nor varied, and so is not passed on

    @property
    def count(self) -> int:
        return math.prod(self.shape)

    @property
    def size(self) -> int:
        return self.count * self.itemsize

    @cached_property
    def words(self) -> tuple[str, ...]:
        """Its name without the spelling: `bn1.weight`, `bn1_gamma` and `bn1W` all give ("bn", "1", "weight")."""
        return _words(self.name)

    @cached_property
    def role(self) -> str:
        """One of `_ROLES`, or empty if its name does not say."""
        attribute = self.name.rstrip(".0123456789").rpartition(".")[2]  # of `norm.biases.3`, that is `biases`
        return next((word for word in reversed(_words(attribute)) if word in _ROLES), "")

    @property
    def is_statistic(self) -> bool:
        return self.role in ("mean", "var") and "running" in self.words


class MatchReport(NamedTuple):
    """What a kernel's process says once it has paired the solution's weights with the reference's."""

    wanted: list[int]  # the rows of the table whose drawn values it needs
    missing: list[str]  # the reference's weights that have no match
    replaced: list[str]  # the solution's that were drawn differently, and get the reference's values
    extra: list[str]  # the solution's parameters that have no match


def _words(name: str) -> tuple[str, ...]:
    return tuple(word for spelled in _WORD.findall(name) for word in _SYNONYMS.get(spelled.lower(), (spelled.lower(),)))


def describe(weights: Iterable[Weight]) -> list[str]:
    """For a `MatchReport`."""
    names = [f"{weight.name[-60:]} {list(weight.shape)}" for weight in weights]
    return names if len(names) <= _MOST_NAMED else [*names[: _MOST_NAMED - 1], f"{len(names) - _MOST_NAMED + 1} more"]


def write_table(weights: list[Weight], fd: int) -> None:
    with open(fd, "w", closefd=False) as file:
        json.dump(list(map(asdict, weights)), file)


def read_table(fd: int) -> list[Weight]:
    with mmap.mmap(fd, 0, prot=mmap.PROT_READ) as text:  # since other processes share the file's position
        return [Weight(**fields) for fields in json.loads(text[:])]


def offsets_of(table: list[Weight], wanted: list[int]) -> dict[int, int]:
    """Where each wanted row's values start, in the file of drawn values."""
    return dict(zip(wanted, accumulate((table[row].size for row in wanted), initial=0), strict=False))
