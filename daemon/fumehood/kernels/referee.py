"""The rounds of a function kernel. The referee holds the clock, and runs no submitted code.

Each round has fresh inputs and is checked, so all work on a secret input happens on the clock.
"""

import math
import statistics
import time

from fumehood.kernels.contestant import Contestant
from fumehood.kernels.problem import Seeds, Variation, blamed_on_problem
from fumehood.kernels.sampling import measure, reason_to_stop
from fumehood.kernels.table import Table
from fumehood.kernels.trial import CaseSetFault, Trial, blamed_on_baseline
from fumehood.results.kernels import Measurement, Outcome
from fumehood_agent.driver import protocol

_ROUND, _QUICK_ROUND = 0.006, 0.002  # seconds
_PROBLEM_BUDGET = 0.25  # seconds of a round that making inputs and answers may take
_MOST_GROWTHS = 3
_DEVICE_WARM_UP = 0.2  # seconds, in which a device reaches its working clock
_CHECKS = 3  # rounds, when nothing is timed
_CHECKED_CALLS, _CHECK_BUDGET = 32, 0.1  # the most in one of those, and its seconds
_EMPTY_ROUNDS = 5
# An empty round's time is taken off a round's, but never more than this share: noise is then no speedup.
# On a device it holds the copies, which can take several times as long as the calls.
_MOST_DEDUCTED, _MOST_DEDUCTED_ON_A_DEVICE = 0.1, 0.95


class Referee:
    def __init__(self, trial: Trial, table: Table, seeds: Seeds, reference: Contestant) -> None:
        self._trial = trial
        self._table = table
        self.seeds = seeds
        self._reference = reference
        self._baseline: Contestant | None = None  # may be the reference
        self.problem_seconds = 0.0  # for one call
        self._max_error = 0.0
        self.variation: Variation = ()
        self.fewest_checks = _CHECKS
        # A lone sum can be near zero by chance, so a few calls are needed to learn its usual size.
        self.fewest_calls = min(table.layout.slots, 4) if table.layout.has_few_values else 1
        self._noise = 0.0  # of a round's time, in seconds

    def rehearse(self, calls: int = 1) -> int:
        """Make inputs and answers. Returns the seed that kernels get with them."""
        seed = self._make_inputs(calls)
        self._make_answers(calls, seed)
        return seed

    def _make_inputs(self, calls: int) -> int:
        secret, seed = self.seeds.next_round()
        with blamed_on_problem(self._trial):
            began = time.perf_counter()
            self._reference.link.ask("generate", secret, calls, self.variation)
        self.problem_seconds = (time.perf_counter() - began) / calls
        return seed

    def _make_answers(self, calls: int, seed: int) -> None:
        reference, spent = self._reference, 0.0
        timed = reference.calls if self._baseline is reference else 0
        with blamed_on_problem(self._trial):
            if timed:
                self._sample(reference, seed, are_answers=True)
                spent += reference.samples[-1] * timed
            if calls > timed:
                spent += reference.answer(timed, calls, seed)
        self.problem_seconds += spent / calls
        if not self._trial.case.equal_nan and self._table.ask("answers_have_nan", calls):
            cause = "reference() returned NaN, which matches nothing unless equal_nan = true."
            raise CaseSetFault("problem_failed", f"{self._trial.case.problem}: {cause}")

    def check(self, candidate: Contestant) -> Outcome:
        candidate.calls = self.fewest_calls
        for _ in range(self.fewest_checks - 1):
            self._play(candidate)
            # A fault that shows on one input in ten must not slip through for want of calls that cost little.
            affordable = int(_CHECK_BUDGET / (self.problem_seconds + candidate.samples[-1]))
            candidate.calls = max(candidate.calls, min(self._table.layout.slots, _CHECKED_CALLS, affordable))
        self.seeds.make_secret()
        self._play(candidate)
        return Outcome(verdict="correct", max_error=self._max_error)

    def judge(self, candidate: Contestant, baseline: Contestant | None) -> Outcome:
        self._baseline = baseline
        timed = [candidate, *filter(None, [baseline])]
        candidate.calls = self.fewest_calls
        self._warm_up(timed)
        self.seeds.make_secret()
        began, series = time.monotonic(), [contestant.samples for contestant in timed]
        while not (
            stop := reason_to_stop(series, self._trial.case.repeats, time.monotonic() - began, self._trial.is_quick)
        ):
            self._play(candidate)
        own, *other = (measure(list(contestant.samples), contestant.calls) for contestant in timed)
        if self._trial.has_events:
            self._time_by_events(timed, [own, *other])
        outcome = self._trial.correct(own, other[0] if other else None, stop, self._max_error)
        self._baseline = None  # later rounds time nothing
        timing = outcome.timing
        assert timing is not None
        timing.empty_round_seconds = candidate.empty_round
        timing.resolution_seconds = self._noise / candidate.calls
        if other and not self._trial.device:
            timing.empty_call_seconds = empty = self._time_empty_call(max(contestant.calls for contestant in timed))
            timing.overhead_explains_speedup = 0 < other[0].seconds - own.seconds <= 2 * empty
        return outcome

    def repeat_reference(self, calls: int, seed: int) -> None:
        with blamed_on_problem(self._trial):
            self._reference.repeat(calls, seed)

    @property
    def has_lost_its_reference(self) -> bool:
        return self._reference.session.ending is not None

    def reference_errors(self) -> list[float] | None:
        with blamed_on_problem(self._trial):
            errors = self._reference.link.ask("reference_errors", self.seeds.next_round()[0], self.variation)
        is_sane = isinstance(errors, list) and len(errors) == len(self._table.layout.outputs)
        return errors if is_sane and all(isinstance(error, float) for error in errors) else None

    def _warm_up(self, timed: list[Contestant]) -> None:
        """Checked rounds whose times are dropped, until both sides' rounds are long enough."""
        for _ in range(self.fewest_checks - _CHECKS + 1):  # compiling and tuning happen in the first
            self._play(timed[0])
        warm = time.monotonic() + (_DEVICE_WARM_UP if self._trial.device else 0)
        for _ in range(_MOST_GROWTHS):
            if self._trial.device:
                self._time_empty_rounds(timed)
            self._play(timed[0])
            most = max(1, min(self._table.layout.slots, int(_PROBLEM_BUDGET / self.problem_seconds)))
            if not _grow(timed, most, _QUICK_ROUND if self._trial.is_quick else _ROUND):
                break
            self._play(timed[0])  # the first longer round touches new memory, and says little
        while time.monotonic() < warm:
            self._play(timed[0])
        if not self._trial.device:
            self._table.evict_caches_of(self._trial.cores[0])
        self._time_empty_rounds(timed)
        for contestant in timed:
            contestant.samples.clear()

    def _play(self, candidate: Contestant) -> None:
        """The two sides take turns to go first, since that alone is worth a percent or two."""
        baseline = self._baseline
        calls = max(candidate.calls, baseline.calls if baseline else 0)
        seed, goes_first = self._make_inputs(calls), len(candidate.samples) % 2 == 1
        other = baseline if baseline is not self._reference else None
        if goes_first and not other:
            self._sample(candidate, seed, are_answers=False)
        self._make_answers(calls, seed)
        if other and not goes_first:
            self._play_baseline(other, seed)
        if other or not goes_first:
            self._sample(candidate, seed, are_answers=False)
        self._max_error = self._table.ask("check", candidate.calls, True)
        if other and goes_first:
            self._play_baseline(other, seed)

    def _play_baseline(self, baseline: Contestant, seed: int) -> None:
        with blamed_on_baseline(self._trial.case):
            self._sample(baseline, seed, are_answers=False)
            self._table.ask("check", baseline.calls, False)

    def _sample(self, contestant: Contestant, seed: int, are_answers: bool) -> None:
        seconds = contestant.play(seed, are_answers)
        most = _MOST_DEDUCTED_ON_A_DEVICE if self._trial.device else _MOST_DEDUCTED
        contestant.samples.append((seconds - min(contestant.empty_round, most * seconds)) / contestant.calls)

    def _time_by_events(self, timed: list[Contestant], measurements: list[Measurement]) -> None:
        seed = self.rehearse(max(contestant.calls for contestant in timed))
        measurements[0].device_seconds = timed[0].play_by_events(seed)
        self._max_error = self._table.ask("check", timed[0].calls, True)
        for baseline, measurement in zip(timed[1:], measurements[1:], strict=True):
            with (
                blamed_on_problem(self._trial) if baseline is self._reference else blamed_on_baseline(self._trial.case)
            ):
                measurement.device_seconds = baseline.play_by_events(seed)

    def _time_empty_rounds(self, timed: list[Contestant]) -> None:
        """They are timed on the trusted side: a candidate would pad them."""
        by_kind: dict[tuple[int, bool], list[float]] = {}  # like sides share theirs, or its noise would part them
        for contestant in reversed(timed):
            if (kind := (contestant.calls, contestant.is_python)) not in by_kind:
                with blamed_on_problem(self._trial):
                    by_kind[kind] = [self._reference.play_empty(contestant) for _ in range(_EMPTY_ROUNDS)]
            rounds = by_kind[kind]
            contestant.empty_round = middle = statistics.median(rounds)
            self._noise = statistics.median(abs(seconds - middle) for seconds in rounds)

    def _time_empty_call(self, calls: int) -> float:
        """What a call through Python costs, delivering its result included."""
        with blamed_on_problem(self._trial):
            pairs = [[self._reference.call(0, n, 0, protocol.CALL_EMPTY_PYTHON) for n in (calls, 0)] for _ in range(3)]
        return max(0.0, statistics.median(full - empty for full, empty in pairs) / calls)


def _grow(timed: list[Contestant], most: int, seconds: float) -> bool:
    """Lengthen the rounds if they were much too short. Two sides of about one speed get the same number of calls."""
    wanted = [min(most, math.ceil(seconds / min(contestant.samples[-2:]))) for contestant in timed]
    if max(wanted) <= 3 * min(wanted):
        wanted = [max(wanted)] * len(timed)
    if all(2 * calls <= 3 * contestant.calls for contestant, calls in zip(timed, wanted, strict=True)):
        return False
    for contestant, calls in zip(timed, wanted, strict=True):
        contestant.calls = max(calls, contestant.calls)
    return True
