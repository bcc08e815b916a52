"""The referee's end of the socket to a process that runs `fumehood_agent.serve`.

A request names a method of the class that the process serves, so mypy checks its arguments against that method:

    driver.call(KernelDriver.set_up, seed, values)

`fumehood.kernels.timing` says which processes there are, and how far each is trusted.
"""

import json
import shlex
import socket
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import cache
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar, get_type_hints

from pydantic import TypeAdapter

from fumehood.errors import HarnessError
from fumehood.kernels.run.endings import failure_of
from fumehood.results.kernels import Failure, Stage, Verdict
from fumehood.sandbox.contract import python_command
from fumehood.sandbox.session import Command, Session
from fumehood_agent import rpc
from fumehood_agent.channel import receive_packet, send_packet
from fumehood_agent.driver import protocol
from fumehood_agent.driver.protocol import DriverTask

MAIN_MODULE = "fumehood_agent.serve"

Served = TypeVar("Served", covariant=True)
Arguments = ParamSpec("Arguments")
Returned = TypeVar("Returned")

# A driver's complaint about its kernel is accepted, since it can only harm its own case.
_DRIVER_COMPLAINTS: dict[str, tuple[Verdict, Stage]] = {
    "entry_missing": ("invalid", "run"),
    "problem": ("invalid", "run"),
    "wrong_shape": ("wrong", "check"),
    "wrong_type": ("wrong", "check"),
    "out_of_bounds": ("wrong", "check"),
}
_BUFFERS_COMPLAINTS: dict[str, tuple[Verdict, Stage]] = {
    "mismatch": ("wrong", "check"),
    "not_finite": ("wrong", "check"),
    "missing_output": ("wrong", "check"),
    "busy_device": ("rejected", "run"),
}


def failure_for(reason: str, detail: str, max_error: float | None = None) -> Failure:
    """The verdict for the arguments of a `Complaint`."""
    return Failure(*(_DRIVER_COMPLAINTS | _BUFFERS_COMPLAINTS)[reason], reason, detail, max_error)


class _Channel:
    def __init__(self, session: Session, task: DriverTask, cleanup: ExitStack, wrapper: str = "") -> None:
        """Starts the process, and returns at once. `wrapper` is a profiler's shell command, with {command} in it."""
        self.session = session
        self._is_profiled = bool(wrapper)
        self._socket, far_end = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._socket.setblocking(False)
        cleanup.enter_context(self._socket)
        with far_end:
            command: Command = [MAIN_MODULE, json.dumps(task)]
            if wrapper:
                words = shlex.join(python_command(session.spec.toolchain, *command))
                command = f"exec {wrapper.replace('{command}', words)}"
            session.start(command, (far_end.fileno(),), sends_fds=task.role == "buffers")

    def _send(self, message: bytes, fds: tuple[int, ...] = ()) -> None:
        with suppress(OSError):  # if the process has ended or does not read, waiting for its reply shows that
            send_packet(self._socket, message, fds)

    def _send_call(self, method: Callable[..., object], *arguments: object, **keywords: object) -> None:
        message, fds = rpc.encode(rpc.MethodCall(method.__name__, arguments, keywords))
        self._send(protocol.METHOD + message, fds)

    def _deadline(self) -> float:
        return time.monotonic() + self.session.spec.limits.timeout


class DriverChannel(_Channel, Generic[Served]):
    """To a process that runs submitted code: a kernel or a problem file. Its sandbox is stopped between requests.

    A profiled process is never stopped, because ncu takes a stop of its child for the child's exit.
    """

    def call(
        self,
        method: Callable[Concatenate[Served, Arguments], object],
        /,
        *arguments: Arguments.args,
        **keywords: Arguments.kwargs,
    ) -> object:
        """The reply can be any JSON value, whatever the method declares. The caller must check it."""
        self._send_call(method, *arguments, **keywords)
        return self._await_reply(expects_value=True)

    def run_round(self, request: bytes, sample_every: float = 0) -> None:
        """A binary request, such as CALL. With `sample_every`, the agent samples the threads every so many seconds."""
        self._send(request)
        self._await_reply(expects_value=False, sample_every=sample_every)

    def _await_reply(self, *, expects_value: bool, sample_every: float = 0) -> object:
        """Resume the sandbox, wait for its reply, and return once all of it has stopped again."""
        session, deadline, reply = self.session, self._deadline(), b""
        if sample_every:
            session.sample_until(deadline, self._socket.fileno(), sample_every)
        elif not self._is_profiled:
            session.resume()
        if session.wait(deadline, self._socket.fileno()):
            with suppress(OSError):
                reply = self._socket.recv(protocol.MAX_MESSAGE)  # which drops any descriptors
            if not reply:
                session.wait(deadline)
        has_ended = session.ending if self._is_profiled else not session.stop(deadline)
        if has_ended:
            raise failure_of(session, "run")
        return None if reply == protocol.DONE else parse_reply(reply, expects_value=expects_value)


def parse_reply(reply: bytes, *, expects_value: bool) -> object:
    """The value in a driver's reply. A complaint, or anything unexpected, raises a `Failure`."""
    with suppress(ValueError, RecursionError):
        match json.loads(reply):
            case {"value": value} if expects_value:
                return value
            case {"complaint": [str(reason), str(detail)]} if reason in _DRIVER_COMPLAINTS:
                raise failure_for(reason, detail[:1000])
    raise Failure("rejected", "run", "protocol", f"It wrote {reply[:60]!r} to the referee's channel.")


class TrustedChannel(_Channel, Generic[Served]):
    """To the buffer process. It runs no submitted code, so it is never stopped, and its end is a harness error."""

    def begin(
        self,
        method: Callable[Concatenate[Served, Arguments], Returned],
        /,
        *arguments: Arguments.args,
        **keywords: Arguments.kwargs,
    ) -> Callable[[], Returned]:
        """Send the call. Returns a function that waits for its result, which must be called before the next `begin`."""
        self._send_call(method, *arguments, **keywords)
        return lambda: self._await_result(method)

    def _await_result(self, method: Callable[..., object]) -> Any:
        session, deadline, reply, fds = self.session, self._deadline(), b"", list[int]()
        if session.wait(deadline, self._socket.fileno()):
            with suppress(OSError):
                reply, fds = receive_packet(self._socket, protocol.MAX_MESSAGE)
            if not reply:
                session.wait(deadline)
        if session.ending:
            detail = failure_of(session, "run").outcome.detail
            raise HarnessError(f"The referee's process on the device failed. {detail}")
        if reply == protocol.DONE:
            return rpc.Descriptor(fds[0]) if fds else None
        fields = json.loads(reply)
        if "complaint" in fields:
            raise failure_for(*fields["complaint"])
        return _return_type(method).validate_python(fields["value"])


@cache
def _return_type(method: Callable[..., object]) -> TypeAdapter[Any]:
    """Which turns a JSON value back into the type that the method declares, such as a named tuple."""
    return TypeAdapter(get_type_hints(method)["return"])
