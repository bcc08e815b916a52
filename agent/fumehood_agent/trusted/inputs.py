"""Calls a problem's `inputs`, as it is or with its random draws varied."""

import sys
from collections.abc import Callable, Iterator
from contextlib import nullcontext, suppress
from functools import cached_property, partial
from typing import Any

import numpy as np

from fumehood_agent.driver.arrays import copy_of
from fumehood_agent.driver.protocol import DTYPES, Complaint, dtype_name
from fumehood_agent.trusted import rounding
from fumehood_agent.trusted.families import Draw
from fumehood_agent.trusted.seeding import seeded
from fumehood_agent.trusted.values import blocks_of, kind_of, sample_of, widened
from fumehood_agent.trusted.varying import Varier

_MOST_TRACED_DRAWS = 32  # if one of a problem's later draws decides a whole number, all of those stay as they are


class InputMaker:
    def __init__(self, make: Callable[[np.random.Generator], Any], torch_device: str | None) -> None:
        self._make = make
        self._device = torch_device
        self.continuous: list[int] = []  # the inputs that hold fractions
        self._whole: list[int] = []  # the other arrays of real numbers: labels, masks and indices
        self._fraction_bits = 0  # of the shortest type among the first

    def plain(self, rng: np.random.Generator) -> list[Any]:
        torch = sys.modules.get("torch")
        with torch.device(self._device) if torch and self._device not in (None, "cpu") else nullcontext():
            return as_list(self._make(rng), "inputs")

    def learn_kinds(self, inputs: list[Any]) -> None:
        """It comes before `each`."""
        self.continuous = [index for index, value in enumerate(inputs) if _has_fractions(value)]
        arrays = [index for index, value in enumerate(inputs) if kind_of(value) not in ("", "c")]
        self._whole = [index for index in arrays if index not in self.continuous]
        self._fraction_bits = min((DTYPES[dtype_name(inputs[n])].fraction_bits for n in self.continuous), default=0)

    def each(self, how: Draw) -> Iterator[tuple[list[Any], list[int]]]:
        """New inputs without end, each with the numbers of the random draws that were varied for them."""
        fixed = self._deciding_draws if how.variation or how.bits else set()  # first, since finding them seeds too
        move = partial(rounding.move_near_half_way, how=how, kept_bits=self._fraction_bits) if how.bits else None
        rng = seeded(how.seed)

        def is_chosen(number: int) -> bool:
            return how.only in (None, number) and _group_of(number) not in fixed

        while True:
            yield self._varied(rng, how, is_chosen, move) if how.variation or how.bits else (self.plain(rng), [])

    def _varied(
        self, rng: np.random.Generator, how: Draw, is_chosen: Callable[[int], bool], move: Callable[[Any], None] | None
    ) -> tuple[list[Any], list[int]]:
        inputs = self._through(varier := Varier(how.variation, rng, is_chosen, move))
        if not varier.varied and how.may_vary_finished:  # such as those that it reads from files
            varier = Varier(how.variation, rng, lambda _: True, move)
            inputs = [varier(copy_of(value)) if kind_of(value) == "f" else value for value in inputs]
        return inputs, varier.varied

    @cached_property
    def _deciding_draws(self) -> set[int]:
        """The draws of floats from which a whole number is made. Varied, an index could leave its range."""
        if not self._whole:
            return set()
        usual = [value for index, value in enumerate(self.plain(seeded([0]))) if index in self._whole]

        def changes(chosen: Callable[[int], bool]) -> tuple[bool, list[int]]:
            varier = Varier(("larger_signed",), seeded([0]), chosen)
            with suppress(Exception):
                inputs = self._through(varier)
                pairs = zip(self._whole, usual, strict=True)
                return any((widened(inputs[index]) != widened(one)).any() for index, one in pairs), varier.varied
            return True, varier.varied

        is_changed, numbers = changes(lambda _: True)
        groups = {_group_of(number) for number in numbers if is_changed}
        return {group for group in groups if changes(lambda number: _group_of(number) == group)[0]}  # noqa: B023

    def _through(self, varier: Varier) -> list[Any]:
        with varier.intercepting() as generator, np.errstate(all="ignore"):
            return self.plain(generator)


def as_list(values: Any, function: str) -> list[Any]:
    if not isinstance(values, list | tuple):
        raise Complaint("problem", f"{function}() must return a list, not {type(values).__name__}")
    return list(values)


def _group_of(number: int) -> int:
    return min(number, _MOST_TRACED_DRAWS)


def _has_fractions(value: Any) -> bool:
    if kind_of(value) != "f":
        return False
    with np.errstate(all="ignore"):
        if (sample_of(flat := value.reshape(-1)) % 1 > 0).any():
            return True
        return any(bool((widened(flat[block]) % 1 > 0).any()) for block in blocks_of(flat))
