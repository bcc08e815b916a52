"""Adds up a summary's fast_p, of all cases and of those whose own code did work."""

from collections import Counter
from collections.abc import Callable

PS = (0, 0.5, 0.8, 1, 1.5, 2)  # the speedups p for which fast_p is given
# `unknown` is not among them, or a candidate would gain by making its share unmeasurable.
COUNTS_AS_OWN = ("own", "mixed")


class FastTally:
    def __init__(self) -> None:
        self._any: Counter[float] = Counter()
        self._own: Counter[float] = Counter()
        self._is_timed = self._can_tell = False

    def add(self, is_faster_than: Callable[[float], bool], whose_code: str | None, *, is_timed: bool) -> None:
        earned = list(filter(is_faster_than, PS))
        self._any.update(earned)
        self._own.update(earned if whose_code in COUNTS_AS_OWN else ())
        self._is_timed |= is_timed
        self._can_tell |= bool(whose_code)

    def shares(self, scored: int) -> tuple[dict[str, float], dict[str, float]]:
        """A summary's `fast_p` and `own_fast_p`. A figure is left out if it would be 0 only for want of a measure."""
        none_correct = not self._any[0]
        ps = (PS if self._is_timed or none_correct else PS[:1]) if scored else ()
        own = {f"{p:g}": self._own[p] / scored for p in ps if self._can_tell or none_correct}
        return {f"{p:g}": self._any[p] / scored for p in ps}, own
