"""Which rounds count. The readings are given, and so are the time and whether the cores are busy."""

import os
import subprocess
import sys
from itertools import cycle
from types import SimpleNamespace

import pytest

from fumehood.kernels.timing import contention
from fumehood.kernels.timing import rounds as rounds_module
from fumehood.kernels.timing.contention import ClockReading, Contention
from fumehood.kernels.timing.rounds import Rounds

MS = 1e-3


def clean(ms, left_out=0):
    return ClockReading(ms * MS, cpu_bound=ms * MS, left_out=left_out * MS)


def waited(ms, cpu):
    return ClockReading(ms * MS, unused=(ms - cpu) * MS, queued=(ms - cpu) * MS, cpu_bound=cpu * MS)


def uncounted(ms):
    """Its threads have ended, with their counters."""
    return ClockReading(ms * MS, unused=ms * MS)


@pytest.fixture
def host(monkeypatch):
    host = SimpleNamespace(is_busy=True, now=0.0, stolen=0, steal_per_round=0)
    monkeypatch.setattr(contention, "_is_busy", lambda *_: host.is_busy)
    monkeypatch.setattr(contention, "_stolen_ticks", lambda _: host.stolen)
    for module in (rounds_module, contention):
        monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: host.now))
    return host


def sampled(host, own, baseline=None, quick=False, seconds=0.1):
    rounds = Rounds(Contention([0]), sides=2, repeats=None, quick=quick)
    pairs = zip(cycle(own), cycle(baseline or [clean(6)]))
    while not rounds.is_over:
        readings = next(pairs)
        host.now += seconds
        host.stolen += host.steal_per_round
        rounds.add([reading.seconds for reading in readings], readings)
    return rounds


def test_a_round_is_repeated_if_either_side_was_disturbed(host):
    rounds = sampled(host, [clean(3), waited(9, cpu=3), clean(3)], [clean(6), clean(6), waited(20, cpu=6)])
    assert (rounds.series, rounds.dropped) == ([[3 * MS] * 6, [6 * MS] * 6], 10)


@pytest.mark.parametrize(("quick", "seconds"), [(False, 10), (True, 5)])
def test_without_clean_rounds_the_time_is_withheld_after_a_while(host, quick, seconds):
    rounds = sampled(host, [waited(9, cpu=3)], quick=quick)
    assert (rounds.stopped_by, host.now) == (None, pytest.approx(seconds, abs=0.2))
    assert "Other work used its cores" in rounds.why_withheld


@pytest.mark.parametrize("own", [waited(9, cpu=3), uncounted(9)])
def test_on_quiet_cores_no_use_of_threads_and_sleeps_drops_a_round(host, own):
    host.is_busy = False
    rounds = sampled(host, [own])
    assert (rounds.series[0], rounds.dropped) == ([9 * MS] * 6, 0)


def test_a_sleep_is_no_disturbance_even_on_busy_cores(host):
    rounds = sampled(host, [ClockReading(20 * MS, unused=19 * MS, queued=0.2 * MS, cpu_bound=1 * MS)])
    assert (rounds.series[0], rounds.dropped) == ([20 * MS] * 6, 0)


def test_steal_disturbs_though_no_thread_was_queued_and_the_probe_missed_it(host):
    host.is_busy, host.steal_per_round = False, 5
    assert sampled(host, [ClockReading(100 * MS, unused=50 * MS, queued=0, cpu_bound=50 * MS)]).why_withheld


def test_a_little_steal_between_the_readings_drops_no_round(host):
    host.is_busy, host.steal_per_round = False, 3
    assert sampled(host, [ClockReading(10 * MS, unused=10 * MS, queued=0, cpu_bound=0)], seconds=3).dropped == 0


def test_a_candidate_gains_nothing_if_only_its_slow_rounds_are_dropped(host):
    rounds = sampled(host, [waited(90, cpu=30), waited(90, cpu=30), clean(3)])
    assert rounds.series[0] == pytest.approx([30 * MS] * 6)
    assert sampled(host, [uncounted(90), uncounted(90), clean(3)]).why_withheld


def test_on_busy_cores_quick_takes_six_samples_and_they_must_agree(host):
    assert len(sampled(host, [clean(3)], quick=True).series[0]) == 3
    assert len(sampled(host, [clean(3, left_out=9)], quick=True).series[0]) == 6
    assert sampled(host, [clean(3, left_out=9), clean(4, left_out=9)], quick=True).why_withheld


def test_a_real_busy_loop_is_found_on_its_core():
    allowed = os.sched_getaffinity(0)
    with subprocess.Popen(
        [sys.executable, "-c", "print(flush=True)\nwhile True: pass"], stdout=subprocess.PIPE
    ) as loop:
        try:
            os.sched_setaffinity(loop.pid, [core := min(allowed)])
            loop.stdout.readline()
            assert Contention([core]).judge([waited(500, cpu=100)]).spoils
        finally:
            loop.kill()
    assert os.sched_getaffinity(0) == allowed
