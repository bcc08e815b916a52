"""Admission by memory, on a host whose figures the test sets."""

import threading
from contextlib import ExitStack

import pytest

from fumehood.devices.memory import HostMemory
from fumehood.engine import memory_queue
from harness import wait_for


class Host:
    def __init__(self):
        self.available = 100
        self.queue = memory_queue.MemoryQueue(lambda: HostMemory(100, self.available))

    def admits(self, claim, *, alone=False):
        """Whether a task would start at once. One that has to wait is abandoned."""
        asked = []

        def is_abandoned():
            asked.append(True)
            return len(asked) > 1

        with self.queue.admitted(claim, alone=alone, is_abandoned=is_abandoned):
            return len(asked) == 1

    def running(self, claim, *, alone=False):
        return self.queue.admitted(claim, alone=alone, is_abandoned=lambda: False)


@pytest.fixture
def host(monkeypatch):
    monkeypatch.setattr(memory_queue, "_POLL_SECONDS", 0)
    return Host()


def test_claims_must_fit_together(host):
    with host.running(60):
        assert (host.admits(40), host.admits(41)) == (True, False)
    assert host.admits(41)


def test_a_task_that_is_too_large_for_the_host_runs_when_nothing_else_does(host):
    assert host.admits(500)


def test_memory_that_other_programs_hold_is_not_given_out(host):
    with host.running(10):
        host.available = 30
        assert (host.admits(30), host.admits(31)) == (True, False)


def test_a_task_that_was_killed_runs_alone_once_memory_is_free(host):
    with host.running(1):
        assert not host.admits(1, alone=True)
    with host.running(1, alone=True):
        assert not host.admits(1)
    host.available = 30
    assert (host.admits(30, alone=True), host.admits(31, alone=True)) == (True, False)


def test_small_tasks_do_not_overtake_a_large_one(host):
    with ExitStack() as large:
        with host.running(50):
            waiter = threading.Thread(target=large.enter_context, args=[host.running(90)])
            waiter.start()
            wait_for(lambda: not host.admits(1))
        waiter.join()
        assert host.admits(10)
