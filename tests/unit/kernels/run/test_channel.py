"""Calls from the referee to the real serving loop, which runs in a thread in place of a sandbox."""

import os
import select
import socket
import threading
from contextlib import ExitStack, suppress
from types import SimpleNamespace

import numpy as np
import pytest

from fumehood.kernels.run.buffers import Arenas
from fumehood.kernels.run.channel import DriverChannel, TrustedChannel, parse_reply
from fumehood.results.kernels import Failure
from fumehood_agent import serve
from fumehood_agent.driver.arena import Arena
from fumehood_agent.driver.arrays import Arrays
from fumehood_agent.driver.chip import Chip
from fumehood_agent.driver.protocol import CALL, ROUND, Complaint, DriverTask, Layout, Value
from fumehood_agent.rpc import Descriptor
from fumehood_agent.trusted.device_buffers import RoundTimes
from fumehood_agent.trusted.tolerance import Rules


class Served:
    def __init__(self):
        self.rounds = []

    def run_round(self, *request):
        self.rounds.append(request)

    def times(self, seconds: float, *, doubled: bool) -> RoundTimes | None:
        return RoundTimes(seconds, 2 * seconds) if doubled else None

    def reopen(self, fd: Descriptor) -> Descriptor:
        return fd

    def complain(self, reason: str) -> None:
        raise Complaint(reason, "It is bad.")


class ThreadSession:
    spec, ending = SimpleNamespace(limits=SimpleNamespace(timeout=5)), None

    def __init__(self):
        self.served, self.events = Served(), []

    def start(self, command, fds, sends_fds):
        threading.Thread(target=self._serve, args=(socket.socket(fileno=os.dup(fds[0])),), daemon=True).start()

    def _serve(self, referee):
        with referee, suppress(Exception):  # the loop ends only by an error, once the channel is closed
            serve._serve(referee, self.served, survives_complaints=True)

    def wait(self, deadline, fd):
        return bool(select.select([fd], [], [], 5)[0])

    def resume(self):
        self.events.append("resume")

    def stop(self, deadline):
        self.events.append("stop")
        return True


@pytest.fixture
def cleanup():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def driver(cleanup):
    return DriverChannel(ThreadSession(), DriverTask("kernel"), cleanup)


@pytest.fixture
def trusted(cleanup):
    return TrustedChannel(ThreadSession(), DriverTask("buffers"), cleanup)


def reason_of(action):
    with pytest.raises(Failure) as caught:
        action()
    return caught.value.outcome.verdict, caught.value.outcome.reason


def test_a_drivers_reply_is_plain_json_and_it_runs_only_during_a_request(driver):
    assert driver.call(Served.times, 1.5, doubled=True) == [1.5, 3.0, 0.0]
    driver.run_round(CALL + ROUND.pack(0, 4, 99))
    assert driver.session.served.rounds == [(CALL, 0, 4, 99)]
    assert driver.session.events == ["resume", "stop"] * 2


def test_a_driver_cannot_send_the_referee_a_descriptor(driver):
    assert driver.call(Served.reopen, Descriptor(1)) is None


def test_a_driver_may_complain_only_of_what_harms_its_own_case(driver):
    assert reason_of(lambda: driver.call(Served.complain, "wrong_shape")) == ("wrong", "wrong_shape")
    assert reason_of(lambda: driver.call(Served.complain, "busy_device")) == ("rejected", "protocol")


@pytest.mark.parametrize("reply", [b"", b"..", b'{"value": 1}', b"[" * 5000], ids=["empty", "junk", "value", "deep"])
def test_any_other_reply_to_a_round_is_rejected(reply):
    assert reason_of(lambda: parse_reply(reply, expects_value=False)) == ("rejected", "protocol")


def test_a_trusted_reply_has_its_declared_type_and_the_process_is_never_stopped(trusted):
    assert trusted.begin(Served.times, 1.5, doubled=True)().driver_seconds == 3.0
    assert trusted.begin(Served.times, 1.5, doubled=False)() is None
    assert trusted.session.events == []


def test_the_trusted_process_can_send_a_descriptor_and_goes_on_after_a_complaint(trusted, tmp_path):
    assert reason_of(trusted.begin(Served.complain, "busy_device")) == ("rejected", "busy_device")
    (tmp_path / "file").write_text("content")
    with open(tmp_path / "file") as sent, open(trusted.begin(Served.reopen, Descriptor(sent.fileno()))()) as back:
        assert back.read() == "content"


def test_buffers_in_the_referees_own_process_give_verdicts_too(cleanup):
    arenas, value = Arenas(cleanup), Value("float32", (4,), scalar=False)
    arenas.allocate(layout := Layout([value], [value], slots=1), Rules(), with_torch=False)
    kernel, buffers = arenas.add(layout), arenas.buffers
    secret, own = (Arrays(Arena(Chip(), layout, fds)).view(layout.outputs[0]) for fds in (arenas.secret, kernel.fds))
    secret[0] = own[0] = np.arange(4)
    buffers.collect_outputs(kernel.number, 0, 1, are_answers=False)
    buffers.check_candidate(0, 1)
    assert buffers.largest_errors() == (0, 0)
    own[0, 2] = 9
    buffers.collect_outputs(kernel.number, 0, 1, are_answers=False)
    assert reason_of(lambda: buffers.check_candidate(0, 1)) == ("wrong", "mismatch")
