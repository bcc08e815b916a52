"""From the seconds on a round's clock to those of one call: what is deducted, and how well that is known.

All that is deducted is measured in the problem's sandbox, never in the candidate's. The package's docstring
describes a round. The two timers have the same methods, which `HostTimer` explains.
"""

import statistics
from collections import defaultdict
from functools import partial

from fumehood.kernels.run.buffers import Arenas
from fumehood.kernels.run.case_run import CaseRun
from fumehood.kernels.run.problem import ProblemProcess, blamed_on_problem
from fumehood.kernels.timing.contention import ClockReading, Contention
from fumehood.kernels.timing.rounds import Rounds
from fumehood.kernels.timing.sampling import measure
from fumehood.kernels.timing.timed_function import TimedDeviceFunction, TimedFunction
from fumehood.results.kernels import Measurement, Timing
from fumehood_agent.driver import protocol

_REPEATS = 5  # of an empty round, a handoff or a copy, whose median is used
_MOST_DEDUCTED = 0.1  # share of a round on the host, so that a slow empty round cannot make a speedup
_ACCURACY = 0.05  # a time whose resolution is a larger share of it is given as a bound
_HANDOFFS_IN_A_ROUND = 40  # at least. The handoff is then half of _ACCURACY, and noise may take the rest
# A round's first call starts with cold caches, which an empty round does not show: up to 160 µs on the fake GPU.
_LEAST_DEVICE_ROUND_SECONDS = 0.004
_COPY_MISMATCH = 0.002  # share of an empty round, whose copies use other memory than a real one's. An estimate
_LAUNCH_SECONDS = 1e-6  # no call on a device takes less
SHORTEST_CALL_SECONDS = 10e-6  # a faster kernel counts as this fast, which limits the answers that it needs
_LEAST_SAMPLE_SECONDS = 1e-9  # since an empty round can outlast a real one by chance


class HostTimer:
    """The median of a few empty rounds is deducted from each round."""

    usual_round = 0.006  # seconds
    least_round = 0.002  # seconds, even if a slow reference then takes long to make the answers

    def __init__(self, run: CaseRun, reference: TimedFunction, arenas: Arenas) -> None:
        self._run = run
        self.contention = Contention(run.cores)
        self._cpu = arenas.cpu
        self._reference = reference
        self._noise = 0.0  # of an empty round, in seconds
        self._empty_call: float | None = None

    def warm_up(self, timed: list[TimedFunction]) -> None:
        """Called after the first round."""
        for side in timed:
            side.computes_on_host = not self._run.device

    def start_sampling(self, timed: list[TimedFunction]) -> None:
        if not self._run.device:
            self._cpu.start_evicting(self._run.cores[0])
        by_kind: dict[tuple[int, bool], list[float]] = {}  # sides of one kind share these, so noise favours neither
        for side in reversed(timed):
            if (kind := (side.calls, side.is_python)) not in by_kind:
                by_kind[kind] = [self._empty_round(side) for _ in range(_REPEATS)]
            side.empty_round = middle = statistics.median(by_kind[kind])
            self._noise = statistics.median(abs(seconds - middle) for seconds in by_kind[kind])

    def before_round(self, timed: list[TimedFunction]) -> None:
        """Called before the answers are made, since an empty round may overwrite the results."""

    def sample(self, side: TimedFunction, seconds: float) -> float:
        """The seconds of one call, from those of its round on the clock."""
        return (seconds - min(side.empty_round, _MOST_DEDUCTED * seconds)) / side.calls

    def keep_or_drop(self, timed: list[TimedFunction], rounds: Rounds) -> None:
        """Called after each round that should give samples."""
        _add_round(rounds, timed, [])

    def forget_dropped(self, timed: list[TimedFunction]) -> None:
        """Called after a round whose samples were taken back."""

    def shortfall(self, side: TimedFunction) -> float:
        """How many times too short its rounds are for its time to be resolved, as after a disturbed warm-up."""
        return self.least_round / 2 / (side.calls * max(statistics.median(side.samples), SHORTEST_CALL_SECONDS))

    def end_sampling(self, timed: list[TimedFunction]) -> None:
        if len(timed) > 1 and not self._run.device:
            self._empty_call = self._time_empty_call(max(side.calls for side in timed))

    def measurements(self, timed: list[TimedFunction]) -> list[Measurement]:
        return [measure(list(side.samples), side.calls) for side in timed]

    def annotate(self, timing: Timing, candidate: TimedFunction) -> None:
        timing.empty_round_seconds = candidate.empty_round
        timing.resolution_seconds = self._noise / candidate.calls
        if timing.baseline and (empty := self._empty_call) is not None:
            timing.empty_call_seconds = empty
            timing.overhead_explains_speedup = 0 < timing.baseline.seconds - timing.seconds <= 2 * empty

    def _empty_round(self, like: TimedFunction) -> float:
        def take() -> ClockReading:
            self._cpu.flush()
            return self._reference.time_empty_calls(like.calls, request)

        request = protocol.CALL_EMPTY_PYTHON if like.is_python else protocol.CALL_EMPTY_C
        with blamed_on_problem(self._run):
            return self.contention.best_of_a_few(take).seconds

    def _time_empty_call(self, calls: int) -> float:
        """What a call through Python costs, delivering its result included."""

        def time_empty(count: int) -> float:
            take = partial(self._reference.time_empty_calls, count, protocol.CALL_EMPTY_PYTHON)
            return self.contention.best_of_a_few(take).seconds

        with blamed_on_problem(self._run):
            differences = [time_empty(calls) - time_empty(0) for _ in range(3)]
        return max(0.0, statistics.median(differences) / calls)


class DeviceTimer:
    """Each round has an empty one just before it, with the same copies and context switches, which is deducted whole.

    A part of an empty round is the handoff, in which the device is idle. A kernel could hide that much work there.
    So the handoff and the empty rounds' noise are the method's resolution.
    """

    usual_round = 0.01  # seconds

    def __init__(self, run: CaseRun, reference: TimedDeviceFunction, problem: ProblemProcess) -> None:
        self._run = run
        self.contention = Contention(run.cores)
        self._problem = problem
        self._reference = reference
        self._candidate: TimedFunction | None = None
        self._handoff = 0.0  # seconds
        self._empty_rounds: dict[TimedFunction, list[float]] = defaultdict(list)
        self._empty_readings: list[ClockReading] = []  # before the last round
        self._has_copy: dict[TimedFunction, list[bool]] = defaultdict(list)  # whether each sample still includes one
        self._copy_seconds: dict[int, float] = {}  # by the number of calls
        self._possible_padding = 0.0  # seconds of the candidate's empty rounds that may be its doing, or noise

    @property
    def least_round(self) -> float:
        return max(_LEAST_DEVICE_ROUND_SECONDS, _HANDOFFS_IN_A_ROUND * self._handoff)

    def warm_up(self, timed: list[TimedFunction]) -> None:
        self._candidate = timed[0]
        with blamed_on_problem(self._run):
            readings = [self.contention.best_of_a_few(self._reference.time_handoff) for _ in range(_REPEATS)]
        self._handoff = statistics.median(reading.seconds for reading in readings)

    def start_sampling(self, timed: list[TimedFunction]) -> None:
        """Called again if the rounds were lengthened, since the time of a copy depends on the number of calls."""
        for side in timed:
            # The first round of a new length copies each result, and those after it may copy them together.
            if side.copied != "no" and self._deducts_copies_of(side):
                with blamed_on_problem(self._run):
                    times = [self._problem.time_copy(side.calls) for _ in range(_REPEATS)]
                self._copy_seconds[side.calls] = statistics.median(times)
        self._empty_rounds.clear()
        self._has_copy.clear()

    def before_round(self, timed: list[TimedFunction]) -> None:
        self._empty_readings = [self._empty_round(side) for side in timed]
        for side, reading in zip(timed, self._empty_readings, strict=True):
            side.empty_round = reading.seconds
            self._empty_rounds[side].append(side.empty_round)

    def sample(self, side: TimedFunction, seconds: float) -> float:
        seconds -= side.empty_round
        copied, copy = side.copied, 0.0
        if copied == "together" and self._deducts_copies_of(side):
            copy = self._copy_seconds.get(side.calls, 0)
        # A candidate's claim to have copied cannot be verified, so the deduction never makes it faster than a copy.
        least = min(seconds, copy) if side is self._candidate else 0
        self._has_copy[side].append(seconds - copy < least if copy else copied != "no")
        seconds = max(seconds - copy, least)
        return max(seconds / side.calls, _LEAST_SAMPLE_SECONDS)

    def keep_or_drop(self, timed: list[TimedFunction], rounds: Rounds) -> None:
        # What an empty round lost is missing from the sample, so it is weighed against the round that it belongs to.
        pairs = zip(self._empty_readings, timed, strict=True)
        if not _add_round(rounds, timed, [empty._replace(seconds=side.reading.seconds) for empty, side in pairs]):
            for side in timed:
                self._empty_rounds[side].pop()
                self._has_copy[side].pop()

    def forget_dropped(self, timed: list[TimedFunction]) -> None:
        for side in timed:
            del self._empty_rounds[side][len(side.samples) :]
            del self._has_copy[side][len(side.samples) :]

    def time_again(self, baseline: TimedFunction, seed: int) -> float:
        """A round after the candidate has ended. A disturbed one would excuse earlier rounds that it had slowed."""

        def take() -> ClockReading:
            baseline.timed_round(seed, are_answers=baseline is self._reference)
            return baseline.reading

        return self.contention.best_of_a_few(take).seconds

    def shortfall(self, side: TimedFunction) -> float:
        return self._resolution(side) / (_ACCURACY * statistics.median(side.samples))

    def end_sampling(self, timed: list[TimedFunction]) -> None:
        pass

    def correct_for_padding(self, candidate: TimedFunction, quiet_rounds: int) -> None:
        """Add back what the candidate gained by slowing the empty rounds.

        The last `quiet_rounds` of them ran after it had ended. If all of those were faster than the earlier median, the
        difference was its padding. Padding within their spread looks like noise, and so counts towards the resolution.
        """
        rounds = self._empty_rounds[candidate]
        rounds[:], quiet = rounds[:-quiet_rounds], rounds[-quiet_rounds:]
        usual = statistics.median(rounds)
        padding = max(0.0, usual - max(quiet))
        self._possible_padding = max(0.0, usual - padding - min(quiet))
        candidate.samples = [sample + padding / candidate.calls for sample in candidate.samples]

    def measurements(self, timed: list[TimedFunction]) -> list[Measurement]:
        """An unresolved time is replaced by the bound that is worse for the candidate."""
        measurements = []
        for side in timed:
            found = measure(list(side.samples), side.calls)
            if self.shortfall(side) > 1:
                shift = self._resolution(side) * (1 if side is self._candidate else -1)
                found = measure([max(sample + shift, _LAUNCH_SECONDS) for sample in found.samples], side.calls)
                found.bound = "resolution"
            if 2 * sum(self._has_copy[side]) >= len(found.samples):
                found.bound = "copied_results"
            # A copy makes a baseline's time too long by an unknown amount, so there is no speedup.
            if side is self._candidate or found.bound != "copied_results":
                measurements.append(found)
        return measurements

    def annotate(self, timing: Timing, candidate: TimedFunction) -> None:
        timing.empty_round_seconds = statistics.median(self._empty_rounds[candidate])
        timing.resolution_seconds = self._resolution(candidate)

    def _deducts_copies_of(self, side: TimedFunction) -> bool:
        return side is not self._candidate or self._run.copies_results

    def _resolution(self, side: TimedFunction) -> float:
        """In seconds of one call."""
        rounds = self._empty_rounds[side]
        middle = statistics.median(rounds)
        # About two standard errors of the median of differences, each of two rounds with this spread.
        noise = 5 * statistics.median(abs(seconds - middle) for seconds in rounds) / len(rounds) ** 0.5
        padding = self._possible_padding if side is self._candidate else 0
        return float(self._handoff + noise + padding + _COPY_MISMATCH * middle) / side.calls

    def _empty_round(self, like: TimedFunction) -> ClockReading:
        take = partial(self._reference.time_empty_round, like.calls, collects=like is not self._reference)
        with blamed_on_problem(self._run):
            return self.contention.best_of_a_few(take)


def _add_round(rounds: Rounds, timed: list[TimedFunction], empty_rounds: list[ClockReading]) -> bool:
    """Leaves each side with the samples that count, unless its time is withheld. Returns whether the round is kept."""
    is_kept = rounds.add([side.samples[-1] for side in timed], [*(side.reading for side in timed), *empty_rounds])
    if not rounds.why_withheld:
        for side, samples in zip(timed, rounds.series, strict=True):
            side.samples[:] = samples
    return is_kept
