"""The names of the ways in which a problem's inputs are varied. It needs no numpy, so any module can import it."""

from typing import Literal, NamedTuple

# Each changes the random draws that the problem makes.
StressFamily = Literal[
    "mixed_signs", "negative", "larger", "larger_signed", "smaller", "outliers", "rising", "falling", "clusters"
]
# The last two are for vetting, and for telling float16 from TF32.
Family = StressFamily | Literal["varying_sizes", "beyond_float16"]
Variation = tuple[Family, ...]

DESCRIPTIONS: dict[str, str] = {
    "mixed_signs": "of mixed signs",
    "negative": "that are all negative",
    "larger": "a hundred times larger",
    "larger_signed": "a hundred times larger, and of mixed signs",
    "smaller": "a hundred times smaller",
    "outliers": "with a few very large values, the first and the last among them",
    "rising": "that rise along each axis",
    "falling": "that fall along each axis",
    "clusters": "whose largest values lie side by side",
    "precision": "that lie nearly half way between the numbers of a shorter type",
}


class Draw(NamedTuple):
    """How the inputs of one untimed call are made."""

    seed: list[int]
    variation: Variation = ()
    only: int | None = None  # the one of the problem's random draws that is varied, counting from 0; or all
    may_vary_finished: bool = False  # whether the finished inputs are varied, if no random draw can be
    # If not 0, the draws of floats are then moved to nearly half way between two numbers with so many fraction bits.
    bits: int = 0
    rounds_up: bool = False  # whether they are then nearer to the one that is further from zero

    @property
    def family(self) -> str:
        return "precision" if self.bits else self.variation[0]


class Nudge(NamedTuple):
    """Each float input is multiplied by 1 + step or 1 - step, at random. The opposite step reverses every choice."""

    step: float
    seed: int


class Shrinking(NamedTuple):
    """Every second run of so many values of each float input becomes smaller by this share."""

    run: int
    share: float


class Rounding(NamedTuple):
    """Floats lose all but `bits` of their fraction. `mirrored` moves each as far the other way instead."""

    of: Literal["inputs", "factors"]  # the latter are those of torch's matrix products and convolutions
    bits: int
    only: int | None = None  # the one input, or the one factor of each product, that is rounded; or all
    truncates: bool = False
    mirrored: bool = False


Change = Nudge | Shrinking | Rounding
