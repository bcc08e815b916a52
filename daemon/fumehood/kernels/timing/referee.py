"""Decides which rounds a function kernel runs, and how long they are. The package's docstring describes one round."""

import math
import statistics
import time
from contextlib import AbstractContextManager, nullcontext

from fumehood.kernels.check.checker import Checker
from fumehood.kernels.check.stress import Stress
from fumehood.kernels.run.buffers import Arenas
from fumehood.kernels.run.case_run import CaseRun, CaseSetFault, blamed_on_baseline
from fumehood.kernels.run.memory import CHECKED_CALLS
from fumehood.kernels.run.problem import ProblemProcess, Seeds, blamed_on_problem
from fumehood.kernels.timing.outcome import mark_if_no_speedup, timed_outcome, withheld_outcome
from fumehood.kernels.timing.rounds import Rounds
from fumehood.kernels.timing.sampling import balanced_calls
from fumehood.kernels.timing.timed_function import TimedDeviceFunction, TimedFunction
from fumehood.kernels.timing.timers import SHORTEST_CALL_SECONDS, DeviceTimer, HostTimer
from fumehood.results.kernels import Outcome
from fumehood_agent.trusted.families import Draw, Variation
from fumehood_agent.trusted.problem import ProblemDriver

_PROBLEM_SECONDS = 0.25  # that making a round's inputs and answers should take, unless the round would be too short
_MOST_QUICK_PROBLEM_SECONDS = 2.0  # that they may take with a quick timing. With a full one, half of the timeout
_LONGEST_ROUND_SECONDS = 0.05  # a time that so long a round cannot resolve is lost in noise
_LONGEST_READING_SECONDS = 0.5  # roughly the most that a lengthened round may last on the clock, before deductions
_DEVICE_WARM_UP_SECONDS = 0.2  # in which a device reaches its working frequency
_MOST_GROWTHS = 3  # times that the warm-up lengthens the rounds
_QUIET_ROUNDS = 3  # on a device, after the candidate has ended
_TIMED_AMONG_STRESS = 3  # the timed rounds with which the first stress rounds are shuffled
_CHECK_ROUNDS = 3  # when nothing is timed
_CHECK_ROUND_SECONDS = 0.1  # that one of those should take


class Referee:
    """Runs the rounds of one case, in the worker's process.

    A case calls either `check`, or `time` and then `conclude`. `judge` runs further rounds through `run_draw` and
    `make_inputs_and_answers`. A "side" is a function that is timed: the candidate, or its baseline.
    """

    def __init__(
        self,
        run: CaseRun,
        arenas: Arenas,
        seeds: Seeds,
        problem: ProblemProcess,
        reference: TimedFunction,
        checker: Checker,
        stress: Stress,
    ) -> None:
        self._run = run
        self.checker, self.stress = checker, stress
        self.running_draws: list[Draw] = []  # while the candidate is in a stress round
        self.buffers, self.layout = arenas.buffers, arenas.layout
        self.seeds = seeds
        self._problem = problem
        self._reference = reference
        self._baseline: TimedFunction | None = None  # may be the reference
        self._input_seconds = self._answer_seconds = 0.0  # for one call
        self.variation: Variation = ()
        self.fewest_checks = _CHECK_ROUNDS
        # A single sum can be near zero by chance, so a few calls are needed to learn its usual size.
        self.fewest_calls = min(self.layout.slots, 4) if self.layout.has_few_values else 1
        self._timer = (
            DeviceTimer(run, reference, problem)
            if isinstance(reference, TimedDeviceFunction)
            else HostTimer(run, reference, arenas)
        )
        self._timed: list[TimedFunction] = []  # the candidate, and its baseline if it has one

    @property
    def problem_seconds(self) -> float:
        """How long the problem last took to make the inputs and the answer of one call."""
        return self._input_seconds + self._answer_seconds

    def make_inputs_and_answers(self, calls: int = 1) -> int:
        """Returns the seed that kernels get with them."""
        seed = self._make_inputs(calls)
        self._make_answers(calls, seed)
        return seed

    def _make_inputs(self, calls: int, draws: dict[int, Draw] | None = None) -> int:
        seeds = self.seeds.at_random() if draws else self.seeds.next_round()
        with blamed_on_problem(self._run):
            began = time.perf_counter()
            self._problem.driver.call(ProblemDriver.make_inputs, seeds.inputs, calls, self.variation, draws or {})
        if not draws:
            self._input_seconds = (time.perf_counter() - began) / calls
        return seeds.kernel

    def _make_answers(self, calls: int, seed: int) -> None:
        """If the reference is the baseline, its first calls are its timed round."""
        reference, spent = self._reference, 0.0
        timed = reference.calls if self._baseline is reference else 0
        with blamed_on_problem(self._run):
            if timed:
                self._sample(reference, seed, are_answers=True)
                spent += reference.samples[-1] * timed
            if calls > timed:
                spent += reference.compute_answers(timed, calls, seed)
        self._answer_seconds = spent / calls
        if not self._run.case.equal_nan and self.buffers.answers_have_nan(calls):
            cause = "reference() returned NaN, which matches nothing unless equal_nan = true."
            raise CaseSetFault("problem_failed", f"{self._run.case.problem}: {cause}")

    def check(self, candidate: TimedFunction) -> Outcome:
        """The rounds of a case that is not timed."""
        candidate.calls = self.fewest_calls
        for _ in range(self.fewest_checks - 1):
            self._checked_round(candidate)
            # Make as many calls as are cheap, to catch a fault that shows on only one input in ten.
            affordable = int(_CHECK_ROUND_SECONDS / (self.problem_seconds + candidate.samples[-1]))
            candidate.calls = max(candidate.calls, min(self.layout.slots, CHECKED_CALLS, affordable))
        self.seeds.make_secret()
        for draws in self.stress.shuffled(candidate.calls, usual=1):
            if draws:
                self._stress_round(candidate, draws)
            else:
                self._checked_round(candidate)
        return self._with_errors(Outcome(verdict="correct"))

    def run_draw(self, candidate: TimedFunction, draw: Draw) -> None:
        """One call on these inputs, in the first slot. The caller checks it."""
        seed = self._make_inputs(1, {0: draw})
        self._baseline = None
        self._make_answers(1, seed)
        candidate.untimed_round(1, seed)

    def time(self, candidate: TimedFunction, baseline: TimedFunction | None) -> None:
        """The timed rounds. `conclude` gives their outcome."""
        self._baseline, candidate.calls = baseline, self.fewest_calls
        timed = [candidate, *filter(None, [baseline])]
        self._warm_up(timed)
        self.seeds.make_secret()
        rounds = self._take_samples(timed)
        if not rounds.why_withheld and self._lengthen_unresolved(timed):
            self._warm_up_round(candidate)
            rounds = self._take_samples(timed)
        self._timer.end_sampling(timed)
        self._rounds, self._baseline = rounds, None  # later rounds time nothing
        self._by_events = self._time_by_events(timed) if self._run.has_events else []

    def conclude(self) -> Outcome:
        """The outcome of the timed rounds. The candidate's sandbox must have ended."""
        if self._rounds.why_withheld:
            return self._with_errors(withheld_outcome(self._rounds, None))
        if isinstance(self._timer, DeviceTimer):
            self._time_again_without_candidate(self._timer)
        own, *other = measurements = self._timer.measurements(self._timed)
        for measurement, seconds in zip(measurements, self._by_events, strict=False):
            measurement.device_seconds = seconds
        outcome = timed_outcome(self._run, own, other[0] if other else None, self._rounds, None)
        assert outcome.timing is not None
        self._timer.annotate(outcome.timing, self._timed[0])
        mark_if_no_speedup(self._run, outcome.timing)  # again, now that the overhead is known
        return self._with_errors(outcome)

    def repeat_reference(self, calls: int, seed: int) -> None:
        """Run the reference again on the same inputs. Its earlier answers become the results that are checked next."""
        self.buffers.keep_answers(calls)
        self._make_answers(calls, seed)

    @property
    def has_reference_ended(self) -> bool:
        return self._reference.session.ending is not None

    def reference_errors(self) -> list[float] | None:
        with blamed_on_problem(self._run):
            return self._problem.reference_errors(self.seeds, self.variation, len(self.layout.outputs))

    def _with_errors(self, outcome: Outcome) -> Outcome:
        outcome.max_error, outcome.max_relative_error = self.buffers.largest_errors()
        return outcome

    def _warm_up(self, timed: list[TimedFunction]) -> None:
        """Rounds whose times are dropped, until both sides' rounds are long enough."""
        for _ in range(self.fewest_checks - _CHECK_ROUNDS + 1):  # compiling and tuning happen in the first
            self._checked_round(timed[0])
        self._timed = timed
        self._timer.warm_up(timed)
        warm = time.monotonic() + (_DEVICE_WARM_UP_SECONDS if self._run.device else 0)
        for _ in range(_MOST_GROWTHS):
            self._warm_up_round(timed[0])
            if not self._grow(timed):
                break
            self._warm_up_round(timed[0])  # the first longer round touches new memory, and says little
        while time.monotonic() < warm:
            self._warm_up_round(timed[0])

    def _take_samples(self, timed: list[TimedFunction]) -> Rounds:
        self._timer.start_sampling(timed)
        for side in timed:
            side.samples.clear()
        candidate = timed[0]
        rounds = Rounds(self._timer.contention, len(timed), self._run.case.repeats, quick=self._run.is_quick)
        for draws in self.stress.order(candidate.calls, _TIMED_AMONG_STRESS, until=lambda: rounds.is_over):
            with rounds.paused():
                self.stress.pause(draws, candidate.calls, self._input_seconds)
                if draws:
                    self._stress_round(candidate, draws)
                    continue
            self._checked_round(candidate)
            self._timer.keep_or_drop(timed, rounds)
        return rounds

    def _lengthen_unresolved(self, timed: list[TimedFunction]) -> bool:
        """Give more calls to each side whose time would be a bound, or biased. Returns whether any got more."""
        before = [side.calls for side in timed]
        for side in timed:
            if (shortfall := self._timer.shortfall(side)) > 1:
                seconds = max(statistics.median(side.samples), SHORTEST_CALL_SECONDS)
                wanted = min(2 * shortfall * side.calls, _LONGEST_ROUND_SECONDS / seconds)
                calls = min(math.ceil(wanted), self._most_calls())
                side.calls = calls if calls > 1.2 * side.calls else side.calls
        medians = [statistics.median(side.samples) for side in timed]
        for side, calls in zip(timed, balanced_calls([side.calls for side in timed], medians), strict=True):
            side.calls = calls
        return before != [side.calls for side in timed]

    def _grow(self, timed: list[TimedFunction]) -> bool:
        """Lengthen the rounds if they were much too short. Two sides of about one speed get equally many calls."""
        wanted = [self._calls_for(side) for side in timed]
        if max(wanted) <= 3 * min(wanted):
            wanted = [max(wanted)] * len(timed)
        if all(2 * calls <= 3 * side.calls for side, calls in zip(timed, wanted, strict=True)):
            return False
        for side, calls in zip(timed, wanted, strict=True):
            side.calls = max(calls, side.calls)
        return True

    def _calls_for(self, side: TimedFunction) -> int:
        """How many calls its rounds should have. The problem may exceed _PROBLEM_SECONDS to reach the least round."""
        run, least = self._run, self._timer.least_round
        # One slow empty round can make a sample nearly zero, which would ask for far too many calls.
        seconds = max(min(side.samples[-2:]), least * side.last_round / side.calls / _LONGEST_READING_SECONDS)
        usual = math.ceil((least if run.is_quick else max(least, self._timer.usual_round)) / seconds)
        needed = math.ceil(least / max(seconds, SHORTEST_CALL_SECONDS))
        return max(1, min(usual, self._most_calls(), max(needed, int(_PROBLEM_SECONDS / self.problem_seconds))))

    def _most_calls(self) -> int:
        """The most calls that the arenas have room for, and that the problem can prepare in time."""
        run = self._run
        limit = min(run.trusted_limits.timeout / 2, _MOST_QUICK_PROBLEM_SECONDS if run.is_quick else math.inf)
        return min(self.layout.slots, int(limit / self.problem_seconds))

    def _warm_up_round(self, candidate: TimedFunction) -> None:
        """A round whose samples will be dropped. It goes unchecked if its answers would take long."""
        kernels = [side for side in self._timed if side is not self._reference]
        calls = max(kernel.calls for kernel in kernels)
        if calls == self.fewest_calls or calls * self._answer_seconds <= 2 * _PROBLEM_SECONDS:
            self._checked_round(candidate)
            return
        seed = self._make_inputs(calls)
        self._timer.before_round(kernels)
        for kernel in kernels:
            with nullcontext() if kernel is candidate else self._blamed_on(kernel):
                self._sample(kernel, seed, are_answers=False)

    def _stress_round(self, candidate: TimedFunction, draws: list[Draw]) -> None:
        """Exactly a timed round, but for some of its inputs. Its samples are dropped."""
        sides = self._timed or [candidate]
        kept, answer_seconds = [len(side.samples) for side in sides], self._answer_seconds
        self.running_draws = draws
        self._checked_round(candidate, self.stress.slots_for(draws, candidate.calls))
        self.running_draws, self._answer_seconds = [], answer_seconds
        for side, count in zip(sides, kept, strict=True):
            del side.samples[count:]
        self._timer.forget_dropped(self._timed)

    def _checked_round(self, candidate: TimedFunction, draws: dict[int, Draw] | None = None) -> None:
        """A round of each side on the same new inputs. They take turns to go first, which is worth a percent or two."""
        baseline = self._baseline
        calls = max(candidate.calls, baseline.calls if baseline else 0)
        seed, goes_first = self._make_inputs(calls, draws), len(candidate.samples) % 2 == 1
        self._timer.before_round(self._timed)
        other = baseline if baseline is not self._reference else None  # a baseline in a sandbox of its own
        if goes_first and not other:
            self._sample(candidate, seed, are_answers=False)
        self._make_answers(calls, seed)
        if other and not goes_first:
            self._run_baseline(other, seed, is_stress=bool(draws))
        if other or not goes_first:
            self._sample(candidate, seed, are_answers=False)
        self.checker.check(candidate.calls, draws)
        if other and goes_first:
            self._run_baseline(other, seed, is_stress=bool(draws))

    def _run_baseline(self, baseline: TimedFunction, seed: int, *, is_stress: bool) -> None:
        if is_stress:  # a baseline need not cope with such inputs, so the candidate only waits as long
            time.sleep(baseline.last_round)
            return
        with blamed_on_baseline(self._run.case):
            self._sample(baseline, seed, are_answers=False)
            self.buffers.check_baseline(baseline.calls)

    def _sample(self, side: TimedFunction, seed: int, *, are_answers: bool) -> None:
        side.last_round = side.timed_round(seed, are_answers=are_answers)
        side.samples.append(self._timer.sample(side, side.last_round))

    def _time_again_without_candidate(self, timer: DeviceTimer) -> None:
        """Work that the candidate queued on the device may have slowed the empty rounds and the baseline's rounds.

        So a few of both are timed again, and the earlier ones count as no slower than the slowest of these.
        """
        candidate, *baselines = self._timed
        quiet = []
        for _ in range(_QUIET_ROUNDS):
            seed = self._make_inputs(max([1, *(baseline.calls for baseline in baselines)]))
            timer.before_round(self._timed)
            for baseline in baselines:
                with self._blamed_on(baseline):
                    seconds = timer.time_again(baseline, seed)
                quiet.append(timer.sample(baseline, seconds))
        timer.correct_for_padding(candidate, _QUIET_ROUNDS)
        for baseline in baselines:
            factor = min(1.0, max(quiet) / statistics.median(baseline.samples))
            baseline.samples = [sample * factor for sample in baseline.samples]

    def _time_by_events(self, timed: list[TimedFunction]) -> list[float | None]:
        """Each side's `device_seconds`, from one more round. The candidate makes only calls that are quick to check."""
        candidate, *baselines = timed
        calls, most = candidate.calls, max(self.fewest_calls, int(_PROBLEM_SECONDS / self.problem_seconds))
        candidate.calls = min(calls, most)
        seed = self.make_inputs_and_answers(max(side.calls for side in timed))
        times = [candidate.round_timed_by_events(seed, are_answers=False)]
        self.checker.check(candidate.calls)
        candidate.calls = calls
        for baseline in baselines:
            with self._blamed_on(baseline):
                times.append(baseline.round_timed_by_events(seed, are_answers=baseline is self._reference))
        return times

    def _blamed_on(self, baseline: TimedFunction) -> AbstractContextManager[None]:
        return blamed_on_problem(self._run) if baseline is self._reference else blamed_on_baseline(self._run.case)
