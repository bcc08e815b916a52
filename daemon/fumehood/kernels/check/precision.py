"""Finds a kernel that computes in a shorter type than its problem's.

The size of its error cannot tell, since an honest serial sum's can be larger. Its pattern does. The inputs lie
nearly half way between the shorter type's numbers, and the reference runs again with them, or with the factors of its
products, rounded to that type. A kernel is rejected if its errors follow the movements of the reference's answers.
"""

import math
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from fumehood.kernels.check.probing import MOST_PLACES, Probe
from fumehood.kernels.run.problem import Seeds
from fumehood.kernels.spec.cases import Case
from fumehood.results.kernels import Failure
from fumehood_agent.driver.protocol import DTYPES
from fumehood_agent.trusted.families import Draw, Rounding, Variation
from fumehood_agent.trusted.rounding import rounded

TF32_BITS = 10
_NAMES = {23: "float32", 10: "float16", 7: "bfloat16", 3: "float8"}  # by their fraction bits
_SHORTER = {52: (23,), 23: (7, 10), 10: (3, 7), 7: (3,)}  # a type that is shorter still fails the tolerance
_ALLOWING_LOSS = 1000  # a `max_precision_loss` from here up is meant to allow a shorter type
_DRAWS_FOR_FEW_VALUES = 5
_MOST_SINGLE_INPUTS = 4  # that are also tried one at a time
_NOTICEABLE = 4  # units of the last place. A smaller error or movement says nothing
_FEWEST_VALUES, _ALL_WITHIN = 4, (0.7, 1.4)  # a few values are enough if every ratio of error to movement is about 1
_LARGEST_RATIO = 4  # an error that is still larger has another cause
_POOR_FIT = 0.3  # share of the errors that a kind of rounding leaves unexplained
_BITS_OF_EVIDENCE = 40  # so many trailing zeros in results are no chance

_Pair = tuple[np.ndarray, np.ndarray]


class _Threshold(NamedTuple):
    """For the median ratio of a kernel's errors to the reference's movements. It is 1 if the kernel rounds alike."""

    honest: float  # the ratios must lie above this by five standard errors
    least: float


# A serial sum does round its terms, and reaches 0.5. With factors, it is enough that one of several products rounds.
_THRESHOLDS = {"inputs": _Threshold(0.45, 0.7), "factors": _Threshold(0.1, 0.25)}


class LowerPrecision(Failure):
    def __init__(self, bits: int, asked: int, what: str, *, may_be_tf32: bool = False) -> None:
        detail = (
            f"It rounds {what} to {bits} fraction bits, as {_NAMES[bits]} does, and the problem's type has {asked}. "
            f'Compute in the problem\'s type. A case can allow less with min_precision = "{_NAMES[bits]}".'
        )
        super().__init__("rejected", "check", "precision", detail)
        self.outcome.input_family = "precision"
        self.bits, self.may_be_tf32 = bits, may_be_tf32 and bits == TF32_BITS


def tf32_failure() -> Failure:
    detail = (
        "Its products round their factors to TF32, and the problem asks for float32. In Triton, give tl.dot "
        'input_precision="ieee"; in torch, leave allow_tf32 off. A case can allow TF32 with tf32 = true.'
    )
    failure = Failure("rejected", "check", "tf32", detail)
    failure.outcome.input_family = "precision"
    return failure


class PrecisionCheck:
    def __init__(self, case: Case, probe: Probe) -> None:
        self._probe = probe
        self._floats = [index for index, output in enumerate(probe.outputs) if DTYPES[output.dtype].kind == "f"]
        types = [*(probe.outputs[index] for index in self._floats), *probe.continuous_inputs.values()]
        self._asked = min((DTYPES[value.dtype].fraction_bits for value in types), default=0)
        can_tell = case.vet and self._floats and probe.continuous_inputs
        self._forbidden = [bits for bits in _SHORTER.get(self._asked, ()) if can_tell and not _allows(case, bits)]
        # Pairs of arrays, by what they are evidence of and then by their draw. A few values take several draws.
        self._evidence: dict[object, dict[int, _Pair]] = defaultdict(dict)

    def draws(self, seeds: Seeds, variation: Variation) -> list[Draw]:
        """Varied like the timed inputs. Every second one rounds up, so that a steady bias cannot pass for rounding."""
        numbers = range(_DRAWS_FOR_FEW_VALUES if self._probe.has_few_values else 1)
        return [
            Draw(
                seeds.for_draw(f"precision {bits} {number}"),
                variation,
                may_vary_finished=bool(variation),
                bits=bits,
                rounds_up=number % 2 == 1,
            )
            for bits in self._forbidden
            for number in numbers
        ]

    def examine(self, slot: int, draw: Draw) -> None:
        """Raises `LowerPrecision` if the results of this call, with those of the earlier draws, show it."""
        places = self._probe.spread_places(MOST_PLACES, at_random=True)
        samples = [np.array(sample, np.float64) for sample in self._probe.sample(slot, places)]
        with np.errstate(all="ignore"):
            errors = {
                index: np.nan_to_num(samples[index][0] - samples[index][1], posinf=0, neginf=0)
                for index in self._floats
            }
            noticeable = {index: _NOTICEABLE * 2.0**-self._asked * np.abs(samples[index][1]) for index in self._floats}
            for index in self._floats:
                if self._are_rounded(*self._pooled(("results", index), draw, *samples[index]), draw.bits):
                    raise LowerPrecision(draw.bits, self._asked, "its results")
            if not any(
                np.mean(np.abs(errors[index]) > noticeable[index]) > 0.25 for index in self._floats if places[index]
            ):
                return
            fits = []
            for how in self._roundings(draw):
                for index, moved in self._movements(slot, how, places, errors).items():
                    clear = np.abs(moved) > noticeable[index]
                    pooled = self._pooled((how, index), draw, errors[index][clear], moved[clear])
                    if _follow(*pooled, _THRESHOLDS[how.of]):
                        fits.append((np.median(np.abs(pooled[0] - pooled[1])) / np.median(np.abs(pooled[0])), how))
        if fits:
            # If none explains most of the errors, only some products round. The factors come first in the list.
            best = min(fits, key=lambda fit: round(min(fit[0], _POOR_FIT), 2))[1]
            is_like_tf32 = best.only is None and (best.of == "factors" or not self._probe.uses_torch)
            what = "the factors of its products" if best.of == "factors" else "its inputs"
            raise LowerPrecision(draw.bits, self._asked, what, may_be_tf32=is_like_tf32)

    def _roundings(self, draw: Draw) -> list[Rounding]:
        """The ways in which a kernel might round. Triton's tl.dot truncates, and a second factor is often a weight."""
        inputs, bits = list(self._probe.continuous_inputs), draw.bits
        factors = [Rounding("factors", bits), Rounding("factors", bits, only=1)]
        factors += [Rounding("factors", bits, truncates=True)] if bits == TF32_BITS else []
        singly = inputs if 1 < len(inputs) <= _MOST_SINGLE_INPUTS else []
        return [
            *(factors if self._probe.uses_torch else []),
            *(Rounding("inputs", bits, only=only) for only in (None, *singly)),
        ]

    def _movements(
        self, slot: int, how: Rounding, places: list[list[int]], errors: dict[int, np.ndarray]
    ) -> dict[int, np.ndarray]:
        """Half the distance between the answers with that rounding and with its mirror image.

        The distance from the plain answers would share their own rounding error with the kernel's errors.
        """
        moved = self._probe.movements(slot, how, places)
        is_far_smaller = [np.abs(errors[index]).sum() < 0.1 * np.abs(moved[index]).sum() for index in self._floats]
        if all(is_far_smaller) or not any(map(np.any, moved)):
            return {}
        mirrored = self._probe.movements(slot, how._replace(mirrored=True), places)
        return {index: (moved[index] - mirrored[index]) / 2 for index in self._floats}

    def _pooled(self, subject: object, draw: Draw, one: np.ndarray, other: np.ndarray) -> _Pair:
        by_draw = self._evidence[subject, draw.bits]
        by_draw[draw.seed[0]] = one, other
        ones, others = zip(*by_draw.values(), strict=True)
        return np.concatenate(ones), np.concatenate(others)

    def _are_rounded(self, results: np.ndarray, answers: np.ndarray, bits: int) -> bool:
        """Whether all results fit the shorter type, though most answers do not."""
        how = Rounding("inputs", bits)
        is_telling = np.isfinite(results) & (rounded(answers, how) != answers)
        distinct = np.unique(results[is_telling])
        is_enough = len(distinct) >= max(_FEWEST_VALUES, _BITS_OF_EVIDENCE / (self._asked - bits))
        return is_enough and bool((rounded(distinct, how) == distinct).all())


def _follow(errors: np.ndarray, movements: np.ndarray, threshold: _Threshold) -> bool:
    ratios = errors / movements
    if len(ratios) < _FEWEST_VALUES:
        return False
    if ((_ALL_WITHIN[0] < ratios) & (ratios < _ALL_WITHIN[1])).all():
        return True
    is_significant = (ratios > threshold.honest).sum() > len(ratios) / 2 + 2.5 * math.sqrt(len(ratios))
    return bool(is_significant and threshold.least < np.median(ratios) < _LARGEST_RATIO)


def _allows(case: Case, bits: int) -> bool:
    """By name, or by stating a tolerance that is as wide as that type's rounding."""
    stated = 0 if case.tolerance_is_ceiling else max(case.rtol or 0, case.atol or 0)
    is_named = case.lowest_type is not None and DTYPES[case.lowest_type].fraction_bits <= bits
    return is_named or stated >= 2.0 ** -(bits + 1) or (case.max_precision_loss or 0) >= _ALLOWING_LOSS
