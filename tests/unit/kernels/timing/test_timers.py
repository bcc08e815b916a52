"""What is deducted from a round, and when a time is only a bound. The sandboxes' readings are given, in seconds."""

from contextlib import ExitStack
from itertools import cycle
from types import SimpleNamespace

import pytest

from fumehood.kernels.run.buffers import Arenas
from fumehood.kernels.timing.contention import ClockReading, Contention, Disturbance
from fumehood.kernels.timing.rounds import Rounds
from fumehood.kernels.timing.timers import DeviceTimer, HostTimer
from fumehood_agent.driver.protocol import CALL_EMPTY_C

MS, US = 1e-3, 1e-6
HANDOFF, EMPTY_ROUND, COPY = 50 * US, 1 * MS, 20 * US  # the copy is of one call's results


class Side:
    """The fields of a `TimedFunction` that a timer uses."""

    def __init__(self, calls=10, copied="no", is_python=True):
        self.calls, self.copied, self.is_python = calls, copied, is_python
        self.samples, self.empty_round, self.reading = [], 0.0, ClockReading(6 * MS)


class Reference(Side):
    """And what the problem's process measures."""

    def __init__(self, empty_rounds=(EMPTY_ROUND,), handoff=HANDOFF, **fields):
        super().__init__(**fields)
        self.empty_rounds, self.handoff = cycle(empty_rounds), handoff

    def time_empty_calls(self, calls, request):
        return ClockReading(next(self.empty_rounds) + (0 if request == CALL_EMPTY_C else calls * US))

    def time_empty_round(self, calls, collects):
        seconds = next(self.empty_rounds)
        return seconds if isinstance(seconds, ClockReading) else ClockReading(seconds)

    def time_handoff(self):
        return ClockReading(self.handoff)

    def time_copy(self, calls):
        return calls * COPY


def on_the_host(reference, *timed):
    timer = HostTimer(SimpleNamespace(device=None, cores=[0]), reference, Arenas(ExitStack()))
    timer._cpu.flush = lambda: None  # a real eviction reads hundreds of megabytes
    timer.start_sampling(list(timed))
    return timer


def on_a_device(reference, *timed, copies_results=False):
    timer = DeviceTimer(SimpleNamespace(copies_results=copies_results, cores=[0]), reference, problem=reference)
    timer.warm_up(list(timed))
    timer.start_sampling(list(timed))
    return timer


def take_samples(timer, seconds_by_side, rounds=6):
    """Each side's rounds read so much longer than an empty round."""
    for _ in range(rounds):
        timer.before_round(list(seconds_by_side))
        for side, seconds in seconds_by_side.items():
            side.samples.append(timer.sample(side, EMPTY_ROUND + seconds))
    return timer.measurements(list(seconds_by_side))


def test_the_host_deducts_the_median_empty_round_but_at_most_a_tenth():
    candidate = Side(is_python=False)
    timer = on_the_host(Reference([0.1 * MS, 0.1 * MS, 0.1 * MS, 9 * MS, 9 * MS]), candidate)
    assert timer.sample(candidate, 6 * MS) == pytest.approx(0.59 * MS)
    assert timer.sample(candidate, 0.2 * MS) == pytest.approx(0.018 * MS)


def test_sides_of_one_kind_get_the_same_deduction_however_noisy_the_host():
    noisy = [n * US for n in range(100, 200)]
    alike, unlike = (Side(), Side()), (Side(), Side(calls=20))
    on_the_host(Reference(noisy), *alike)
    on_the_host(Reference(noisy), *unlike)
    assert alike[0].empty_round == alike[1].empty_round
    assert unlike[0].empty_round != unlike[1].empty_round


@pytest.mark.parametrize(("gain", "is_explained"), [(1.5 * US, True), (3 * US, False), (-1 * US, False)])
def test_a_gain_of_up_to_two_empty_calls_is_flagged(gain, is_explained):
    reference, candidate = Reference(), Side()
    timer = on_the_host(reference, candidate, reference)
    timer.end_sampling([candidate, reference])
    timing = SimpleNamespace(seconds=10 * US, baseline=SimpleNamespace(seconds=10 * US + gain))
    timer.annotate(timing, candidate)
    assert (timing.empty_call_seconds, timing.overhead_explains_speedup) == (pytest.approx(US), is_explained)


def test_a_device_deducts_the_whole_empty_round():
    candidate = Side()
    (own,) = take_samples(on_a_device(Reference(), candidate), {candidate: 5 * MS})
    assert (own.seconds, own.bound) == (pytest.approx(0.5 * MS), "")


def test_a_slow_handoff_asks_for_longer_rounds():
    least = [on_a_device(Reference(handoff=handoff), Side()).least_round for handoff in (10 * US, 1 * MS)]
    assert least == pytest.approx([4 * MS, 40 * MS])


def test_an_unresolved_time_becomes_the_bound_that_is_worse_for_the_candidate():
    reference, candidate = Reference(), Side()
    timer = on_a_device(reference, candidate, reference)
    own, baseline = take_samples(timer, {candidate: 200 * US, reference: 200 * US})
    resolution = (HANDOFF + 0.002 * EMPTY_ROUND) / candidate.calls
    assert timer.shortfall(candidate) > 1
    assert (own.bound, baseline.bound) == ("resolution", "resolution")
    assert [own.seconds, baseline.seconds] == pytest.approx([20 * US + resolution, 20 * US - resolution])


def test_the_deducted_copy_is_measured_again_after_the_rounds_were_lengthened():
    candidate = Side(copied="together")
    timer = on_a_device(Reference(), candidate, copies_results=True)
    (short,) = take_samples(timer, {candidate: 10 * (500 * US + COPY)})
    # The first round of the new length copies each result, and the later ones copy them together again.
    candidate.calls, candidate.copied = 40, "each"
    take_samples(timer, {candidate: 40 * 900 * US}, rounds=1)
    timer.start_sampling([candidate])
    candidate.samples, candidate.copied = [], "together"
    (long,) = take_samples(timer, {candidate: 40 * (500 * US + COPY)})
    assert [short.seconds, long.seconds] == pytest.approx([500 * US] * 2)
    assert (short.bound, long.bound) == ("", "")


def test_a_candidates_claim_of_a_copy_gains_nothing_where_copies_are_not_needed():
    candidate = Side(copied="together")
    (own,) = take_samples(on_a_device(Reference(), candidate), {candidate: 5 * MS})
    assert (own.seconds, own.bound) == (pytest.approx(0.5 * MS), "copied_results")


def test_where_copies_are_needed_a_claim_never_makes_a_candidate_faster_than_a_copy():
    candidate = Side(calls=1000, copied="together")
    (own,) = take_samples(on_a_device(Reference(), candidate, copies_results=True), {candidate: 1000 * 1.1 * COPY})
    assert (own.seconds, own.bound) == (pytest.approx(COPY), "copied_results")


def test_a_baseline_that_copies_each_result_gives_no_speedup():
    reference, candidate = Reference(copied="each"), Side()
    measurements = take_samples(on_a_device(reference, candidate, reference), {candidate: 5 * MS, reference: 9 * MS})
    assert [measurement.seconds for measurement in measurements] == pytest.approx([0.5 * MS])


def test_what_a_candidate_added_to_the_empty_rounds_is_added_back():
    candidate = Side()
    timer = on_a_device(Reference([EMPTY_ROUND + 2 * MS] * 6 + [EMPTY_ROUND] * 3), candidate)
    (padded,) = take_samples(timer, {candidate: 5 * MS})
    for _ in range(3):
        timer.before_round([candidate])
    timer.correct_for_padding(candidate, quiet_rounds=3)
    (corrected,) = timer.measurements([candidate])
    assert [padded.seconds, corrected.seconds] == pytest.approx([0.3 * MS, 0.5 * MS])


@pytest.mark.parametrize(("disturbed_empty_rounds", "dropped"), [(1, 0), (4, 1)])
def test_a_disturbed_empty_round_is_never_deducted(monkeypatch, disturbed_empty_rounds, dropped):
    def judge(self, readings):
        return Disturbance(*[any(reading.unused for reading in readings)] * 2)

    monkeypatch.setattr(Contention, "judge", judge)
    candidate, slow = Side(), ClockReading(4 * MS, unused=3 * MS)
    timer = on_a_device(Reference([slow] * disturbed_empty_rounds + [EMPTY_ROUND] * 3), candidate)
    rounds = Rounds(timer.contention, sides=1, repeats=3, quick=False)
    while not rounds.is_over:
        timer.before_round([candidate])
        candidate.samples.append(timer.sample(candidate, 6 * MS))
        timer.keep_or_drop([candidate], rounds)
    (own,) = timer.measurements([candidate])
    assert (own.samples, own.bound, rounds.dropped) == (pytest.approx([0.5 * MS] * 3), "", dropped)


def test_rounds_that_a_disturbed_warm_up_left_too_short_are_lengthened():
    short, long = Side(calls=2), Side(calls=30)
    short.samples = long.samples = [100 * US] * 3
    timer = on_the_host(Reference(), short, long)
    assert timer.shortfall(short) > 1 > timer.shortfall(long)
