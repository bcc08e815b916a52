"""Which timed rounds give samples, which are repeated, and when a case's time is withheld."""

import statistics
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from fumehood.kernels.timing.contention import ClockReading, Contention
from fumehood.kernels.timing.sampling import is_reliable_on_a_busy_host, reason_to_stop
from fumehood.results.kernels import StopReason

# A case gives up once its rounds on busy cores have taken so many seconds, or so many of them were dropped.
_PATIENCE_SECONDS, _QUICK_PATIENCE_SECONDS, _MOST_DROPPED = 10.0, 5.0, 100
_FEWEST_BUSY_ROUNDS = 6  # before it gives up, however long they take


class Rounds:
    """The samples of one case, for a function or a program. Call `add` after each round, until `is_over`.

    A round is dropped whole, so that the sides' samples stay in pairs. The caller checks its results all the same.
    """

    def __init__(self, contention: Contention | None, sides: int, repeats: int | None, *, quick: bool) -> None:
        """Without `contention`, every round is kept."""
        self._contention = contention
        self._repeats, self._quick = repeats, quick
        self._began = self._last = time.monotonic()
        self._kept: list[list[float]] = [[] for _ in range(sides)]
        self._dropped: list[float | None] = []  # the least that each one's sample of the candidate can be, if known
        self._busy_rounds, self._busy_seconds = 0, 0.0
        self.stopped_by: StopReason | None = None
        self.why_withheld = ""

    @property
    def is_over(self) -> bool:
        return bool(self.stopped_by or self.why_withheld)

    @property
    def dropped(self) -> int:
        return len(self._dropped)

    @property
    def series(self) -> list[list[float]]:
        """The candidate's samples, and then the baseline's.

        Long rounds are the likeliest to be disturbed, so dropping them could flatter a candidate. Its samples are
        therefore raised until their median is that of all its rounds, with each dropped one as short as it can be.
        """
        own, *others = self._kept
        floors = [floor for floor in self._dropped if floor is not None]
        factor = max(1.0, statistics.median(own + floors) / statistics.median(own)) if own else 1.0
        return [[sample * factor for sample in own], *map(list, others)]

    def add(self, samples: Sequence[float], readings: Sequence[ClockReading]) -> bool:
        """A sample of each side, and all the readings behind them, the candidate's first. Returns whether it's kept."""
        found = self._contention.judge(readings) if self._contention else None
        last, self._last = self._last, time.monotonic()
        if found and found.is_busy:
            self._busy_rounds += 1
            self._busy_seconds += self._last - last
        if found and found.spoils:
            self._dropped.append(_floor(samples[0], readings[0], found.stolen))
        else:
            for kept, sample in zip(self._kept, samples, strict=True):
                kept.append(sample)
        self._decide()
        return not (found and found.spoils)

    @contextmanager
    def paused(self) -> Iterator[None]:
        """The time inside it does not count against the budget for samples."""
        began = time.monotonic()
        yield
        seconds = time.monotonic() - began
        self._began, self._last = self._began + seconds, self._last + seconds

    def _decide(self) -> None:
        count = len(self._kept[0])
        # A candidate could hide its slow rounds among those of which nothing is known.
        is_representative = self._dropped.count(None) < count
        is_mostly_busy = 2 * self._busy_rounds > count + self.dropped
        is_reliable = is_representative and is_reliable_on_a_busy_host(self._kept)
        stop = reason_to_stop(self._kept, self._repeats, self._last - self._began, quick=self._quick)
        if stop and (is_reliable or (is_representative and (not is_mostly_busy or self._repeats is not None))):
            self.stopped_by = stop
        elif self._has_lost_patience() and (self.dropped or self._repeats is None):
            if is_reliable:
                self.stopped_by = "budget"
            else:
                self.why_withheld = self._explanation()

    def _has_lost_patience(self) -> bool:
        patience = _QUICK_PATIENCE_SECONDS if self._quick else _PATIENCE_SECONDS
        return self.dropped >= _MOST_DROPPED or (
            self._busy_rounds >= _FEWEST_BUSY_ROUNDS and self._busy_seconds > patience
        )

    def _explanation(self) -> str:
        total = len(self._kept[0]) + self.dropped
        return f"Other work used its cores in {self._busy_rounds} of {total} rounds, which left too few steady samples."


def _floor(sample: float, reading: ClockReading, stolen: float) -> float | None:
    """The least that the sample would have been on quiet cores. None if the round could have been of any length."""
    if reading.cpu_bound is None:
        return None
    least = max(reading.seconds - reading.most_lost(stolen), reading.cpu_bound)
    return sample * min(1.0, least / reading.seconds)
