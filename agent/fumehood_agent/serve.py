"""The main loop of a process that the referee starts: it loads its code, and then serves one request at a time.

`fumehood.kernels.timing` describes these processes, and their parts in a timed round.
"""

import _socket
import ctypes
import json
import os
import signal
import sys
from typing import Any

from fumehood_agent import emulation, failures, findings, rpc
from fumehood_agent.channel import receive_packet, send_packet
from fumehood_agent.chips import load_chip
from fumehood_agent.driver import heap, protocol
from fumehood_agent.driver.kernel import KernelDriver
from fumehood_agent.driver.protocol import ROUND, SOCKET_FD, Complaint, DriverTask


def _load(task: DriverTask) -> object:
    """The object whose methods the referee calls. Only the trusted roles import `trusted`."""
    chip = load_chip(task.chip)
    findings.keep_in(os.getcwd())
    if task.emulation_seconds:
        # A problem's `inputs` makes tensors on the GPU without naming a device, so none counts as the host's.
        emulation.start(task.emulation_seconds, tracks_host_tensors=task.role == "kernel")
    if task.role == "kernel":
        return KernelDriver(task, chip)
    if task.role == "problem":
        from fumehood_agent.trusted.problem import ProblemDriver

        return ProblemDriver(task, chip)
    if task.role == "program_problem":
        from fumehood_agent.trusted.program_problem import ProgramProblemDriver

        return ProgramProblemDriver(task)
    from fumehood_agent.trusted.device_buffers import DeviceBuffers

    return DeviceBuffers(chip)


def _serve(referee: _socket.socket, served: Any, *, survives_complaints: bool) -> None:
    while True:
        message, fds = receive_packet(referee, protocol.MAX_MESSAGE)
        if message[:1] != protocol.METHOD:  # the referee's clock is running
            served.run_round(message[:1], *ROUND.unpack(message[1:]))
            referee.send(protocol.DONE)
            continue
        call = rpc.decode(message[1:], fds)
        try:
            value = getattr(served, call.name)(*call.arguments, **call.keywords)
        except Complaint as complaint:
            if not survives_complaints:
                raise
            referee.send(_encoded(complaint))
            continue
        if isinstance(value, rpc.Descriptor):
            send_packet(referee, protocol.DONE, (value,))
            os.close(value)
        else:
            referee.send(protocol.DONE if value is None else json.dumps({"value": value}).encode())


def _encoded(complaint: Complaint) -> bytes:
    return json.dumps({"complaint": complaint.args}).encode()


def main(task: str) -> None:
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them at its start, and a kernel should not
        signal.signal(number, signal.SIG_DFL)
    heap.keep_freed_memory()
    heap.merge_freed_chunks_at_once()
    heap.ask_for_huge_pages()
    referee = _socket.socket(fileno=SOCKET_FD)
    status = 1
    try:
        given = DriverTask(*json.loads(task))
        # The buffer process complains about a kernel's results, not about itself, and is still needed afterwards.
        _serve(referee, _load(given), survives_complaints=given.role == "buffers")
    except Complaint as complaint:
        referee.send(_encoded(complaint))
        while referee.recv(1):  # until the referee ends the case
            pass
    except SystemExit as exit:
        status = exit.code if isinstance(exit.code, int) else int(exit.code is not None)
        if isinstance(exit.code, str):
            print(exit.code, file=sys.stderr)
    except Exception as error:
        failures.report(error)
    ctypes.CDLL(None).fflush(None)
    os._exit(status)  # without waiting for the kernel's threads
