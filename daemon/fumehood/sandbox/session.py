"""One sandbox from start to end: the worker's side of the agent's channel, and the enforcement of limits."""

import ast
import os
import resource
import select
import shlex
import signal
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from typing import Any, NamedTuple, Self

from fumehood import cancellation
from fumehood.errors import HarnessError
from fumehood.sandbox.cgroups.cgroup import Cgroup
from fumehood.sandbox.contract import Backend, SandboxSpec, python_command
from fumehood.sandbox.timeouts import Timeout
from fumehood.sandbox.usage import Usage
from fumehood.sandbox.workspace import Workspace
from fumehood_agent.channel import encode_order, receive_packet, send_packet
from fumehood_agent.counters import scheduled_seconds
from fumehood_agent.init.sampler import Places, wake_promptly

_WATCH_INTERVAL_SECONDS = 0.025
_AGENT_TIMEOUT_SECONDS = 60.0
_STARVED_AGENT_SECONDS = 5.0  # the wait for an agent whose command is over a limit, and may be starving it of CPU
_MAX_COMMAND_BYTES = 64_000  # with the environment, it must fit one packet
# Writes fail only this far beyond the disk and output limits, so that a breach is seen and reported as such.
_SPARE_BYTES = 1 << 20
_PIPE_BYTES = 1 << 16
_ORDERS = {
    name: encode_order(name)
    for name in ("resume", "stop", "yield", "sample", "forget", "places", "account", "memory", "newest", "finish")
}

Command = str | list[str]  # for the shell; or a module of the spec's `preload`, and the arguments of its `main`
Witnessed = list[tuple[bytes, float]]  # each path that the command tried to use, and when


class Ending(NamedTuple):
    """Why a command ended, kept apart from what that means for its score."""

    status: int | None = None  # the exit status, or minus the number of a signal
    seconds: float = 0.0
    breach: str | None = None  # the limit that it exceeded, as a field of Limits
    cpu_seconds: float = 0.0  # that all of its processes used within `seconds`

    @property
    def succeeded(self) -> bool:
        return self.status == 0 and self.breach is None


class Session:
    """One sandbox, which runs one command. It lives in a worker, and gives orders to the sandbox's PID 1, the agent.

    Fill `workspace`, call `run` (or `start`, `wait` and `finish`), read the results, and leave the `with` block. The
    constructor does not wait for the agent; the first use of `workspace` does.

    It has no thread: output is read and limits are checked only during its calls. `room` is the bytes of workspace for
    the caller's files, beyond the disk limit. `on_paths` gets the paths that the command tries to use, in batches.

    What the host does to a command is never its ending. A deadline moves by the time that the host took (see
    `timeouts`), and a call raises HarnessError if the host was short of memory, or the worker stalled past a deadline.
    """

    def __init__(
        self, backend: Backend, spec: SandboxSpec, room: int, on_paths: Callable[[Witnessed], None] = lambda _: None
    ) -> None:
        cancellation.check()
        self.spec = spec
        self.ending: Ending | None = None
        self.witnessed = True  # False if this host cannot record the command's paths
        self.counters: dict[str, float] = {}  # of the command, once it has ended
        self.evasion: str | None = None  # what the command did to escape that record
        self.stdout, self.stderr = bytearray(), bytearray()
        self.capacity = room + spec.limits.disk + _SPARE_BYTES
        self._on_paths = on_paths
        self._reports: dict[str, tuple[list[Any], list[int]]] = {}
        self._streams: dict[int, bytearray] = {}
        self._usage: Usage | None = None
        self._timeout: Timeout | None = None  # of the latest wait
        self._workspace: Workspace | None = None
        self._agent_times: int | None = None
        self._newest_pid: int | None = None  # as the agent last reported it
        self._next_watch = 0.0
        self._ended = False
        self._cleanup = ExitStack()
        self._after_death = self._cleanup.enter_context(ExitStack())
        self._process = backend.start(spec, self.capacity)
        self._cleanup.callback(self._process.stop)
        self._poll = select.poll()
        self._poll.register(self._process.channel, select.POLLIN)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    @property
    def workspace(self) -> Workspace:
        if self._workspace is None:
            _, self._folders = self._await("ready")  # descriptors of the workspace, /tmp, /dev/shm and /proc
            self._workspace = Workspace(self._folders[0], self._process.owner)
        return self._workspace

    @property
    def cgroup(self) -> Cgroup | None:
        """That of the command, if it has started and the host has granted one."""
        return self._usage.cgroup if self._usage else None

    def start(self, command: Command, extra_fds: tuple[int, ...] = (), sends_fds: bool = False) -> None:
        """Starts the command. `extra_fds` become its descriptors 3, 4 and so on.

        `sends_fds` raises its limit on open files. Linux refuses to send a descriptor if the user has more in flight
        than the sender's limit, so other sandboxes could otherwise block it by leaving theirs unread.
        """
        self.workspace  # noqa: B018
        limits = self.spec.limits
        if isinstance(command, list) and not self._process.is_warm:
            command = f"exec {shlex.join(python_command(self.spec.toolchain, *command))}"
        if isinstance(command, str) and len(command.encode()) > _MAX_COMMAND_BYTES:
            command = (
                f"echo 'The command is longer than {_MAX_COMMAND_BYTES:,} bytes once it is expanded.' >&2; exit 126"
            )
        cgroup, entries = self._process.provide_cgroup(self._after_death)
        self._usage = Usage(self._folders[3], self._folders[:3], limits, cgroup)
        rlimits = {
            resource.RLIMIT_CORE: 0,
            resource.RLIMIT_FSIZE: self.capacity,
            resource.RLIMIT_NOFILE: 4096 if sends_fds else 1024,
            resource.RLIMIT_SIGPENDING: 4096,  # the host's allowance is shared by all sandboxes
        }
        if not self._process.limits_processes:
            rlimits[resource.RLIMIT_NPROC] = self.spec.hard_process_limit
        with ExitStack() as far_ends:
            streams = [far_ends.enter_context(self._pipe_to(buffer)).fileno() for buffer in (self.stdout, self.stderr)]
            order = encode_order("run", command, self.spec.environment, rlimits, len(entries))
            self._send(order, (*entries, *streams, *extra_fds))
        self._next_watch = time.monotonic() + _WATCH_INTERVAL_SECONDS
        (self.witnessed, has_entered), _ = self._await("run")
        if not has_entered:
            self._usage.forget_cgroup()

    def run(self, command: Command, inner_seconds: float | None = None) -> Ending:
        """`inner_seconds` is a timeout that the command keeps itself, by the wall clock. See `lost_seconds`."""
        self.start(command)
        assert self._usage is not None
        self._timeout = Timeout(self._deadline_from_now, self._usage, inner_seconds)
        self.wait(self._timeout.deadline)
        return self.finish()

    def wait(self, deadline: float, fd: int | None = None) -> bool:
        """Reads output and checks limits until `fd` is readable. False means that the command ended first."""
        if fd is not None:
            self._poll.register(fd, select.POLLIN)
        timeout, is_readable = self._timeout_until(deadline), False
        try:
            while self.ending is None:
                now = time.monotonic()
                if is_readable := fd in self._serve(min(timeout.extended, self._next_watch) - now):
                    break
                if self.ending is None and now >= timeout.extended and self._has_run_out(timeout):
                    self._breach("timeout")
                elif now >= self._next_watch:
                    timeout.observe()
                    self.watch()
        finally:
            if fd is not None:
                self._poll.unregister(fd)
        self._refuse_if_stalled(timeout)
        return is_readable

    def lost_seconds(self) -> float:
        """How much of the latest wait the host took, for a command that keeps a timeout of its own."""
        return self._timeout.lost(self._newest_pid) if self._timeout else 0.0

    def watch(self) -> None:
        """Checks the limits immediately."""
        cancellation.check()
        assert self._usage is not None
        if self.ending is None and (limit := self._usage.breach()):
            self._breach(limit)
        self._next_watch = time.monotonic() + _WATCH_INTERVAL_SECONDS

    def allow_memory(self, extra: int) -> None:
        """Raises the memory limit by `extra` bytes, for buffers that the harness, not the candidate, asked for."""
        assert self._usage is not None
        self._usage.allow_memory(extra)

    def resume(self) -> None:
        self._next_watch = time.monotonic() + _WATCH_INTERVAL_SECONDS
        self._send(_ORDERS["resume"])

    def stop(self, deadline: float) -> bool:
        """Suspends every process until `resume`. False means that the command has ended."""
        timeout = self._timeout_until(deadline)
        while self.ending is None:
            if self._ask("stop", deadline, [False])[0] == [True]:
                self._refuse_if_stalled(timeout)
                return self.ending is None
            timeout.observe()
            if self._has_run_out(timeout):
                self._breach("timeout")
            self.watch()
        return False

    def sample_until(self, deadline: float, fd: int, interval_seconds: float) -> None:
        """Resumes the command, and suspends it at intervals to note which code it runs, until `fd` is readable."""
        timeout = self._timeout_until(deadline)
        wake_promptly(wanted=True)
        self._send(_ORDERS["yield"])
        self.resume()
        while (
            self.ending is None and time.monotonic() < deadline and not select.select([fd], [], [], interval_seconds)[0]
        ):
            self._ask("sample", deadline)
            if select.select([fd], [], [], 0)[0]:
                self._send(_ORDERS["forget"])  # the work had ended, so this sample shows only an idle process
            due = self._next_watch
            self.resume()
            self._next_watch = due
            if time.monotonic() > due:
                timeout.observe()
                self.watch()
        wake_promptly(wanted=False)

    def places(self) -> tuple[Places, float]:
        """What was sampled, by the file that held the code; and the CPU seconds used, whether sampled or not."""
        (found, used), _ = self._ask("places", self._deadline_from_now, [{}, 0.0])
        return found, used

    def account(self) -> tuple[bool, float, tuple[float, float, bool] | None]:
        """What `Freezer.account` says: whether anything ran while suspended, for how long, and what ran before."""
        (woke, seconds, activity), _ = self._ask("account", self._deadline_from_now, [False, 0.0, None])
        return woke, seconds, activity

    def harness_seconds(self) -> float:
        """A counter of the CPU time that the agent and this thread have used."""
        return self.agent_seconds()[0] + time.thread_time()

    def agent_seconds(self) -> tuple[float, float]:
        """Counters of the agent's time on a core, and in the queue for one."""
        if self._agent_times is None:
            self._agent_times = os.open("1/schedstat", os.O_RDONLY, dir_fd=self._folders[3])
            self._cleanup.callback(os.close, self._agent_times)
        return scheduled_seconds(self._agent_times)

    def open_memory(self) -> int | None:
        """A descriptor that reads the memory of the command's first process."""
        _, fds = self._ask("memory", self._deadline_from_now)
        return fds[0] if fds else None

    def finish(self) -> Ending:
        """Kills what is left. Afterwards the output, the recorded paths and the workspace are final."""
        if not self._ended:
            self.workspace  # noqa: B018
            self._ended = True
            self._ask_to_finish()
            self._poll.unregister(self._process.channel)
            self._process.stop()
            while self._serve(0):  # the pipes may never close: one can be held open in a socket's queue
                pass
            if self._usage and self._usage.disk_is_exceeded():
                self._breach("disk")
        return self.ending or Ending()

    def _ask_to_finish(self) -> None:
        if self._usage is None or (self.ending and self.ending.status is not None):  # only the agent is there
            self._send(_ORDERS["finish"])
            self._await("finish")
        elif self.ending:
            self._ask("finish", 0)
        elif self._ask("finish", self._deadline_from_now, [None])[0] == [None]:
            self.evasion = "kept its agent from reporting what it touched"

    def _timeout_until(self, deadline: float) -> Timeout:
        """The calls that make up one wait give the same deadline, and so share what the host has taken from it."""
        assert self._usage is not None
        if self._timeout is None or self._timeout.deadline != deadline:
            self._timeout = Timeout(deadline, self._usage)
        return self._timeout

    def _has_run_out(self, timeout: Timeout) -> bool:
        if time.monotonic() < timeout.extended:
            return False
        timeout.observe()
        self._newest_pid = None
        if timeout.needs_newest_pid:
            self._send(_ORDERS["newest"])
            give_up = time.monotonic() + _STARVED_AGENT_SECONDS
            while self._newest_pid is None and time.monotonic() < give_up:
                self._serve(_WATCH_INTERVAL_SECONDS)
                timeout.observe()
        return not timeout.extend(timeout.lost(self._newest_pid))

    def _refuse_if_stalled(self, timeout: Timeout) -> None:
        """A result that comes late after a stall is not used: nobody held the command to its timeout meanwhile."""
        is_late = time.monotonic() > timeout.deadline
        if is_late or self.ending:
            timeout.observe()
        if is_late and timeout.stalled and not (self.ending and self.ending.breach):
            cause = f"The worker was stopped or blocked for {timeout.stalled:.1f} s while a sandbox's timeout ran."
            raise HarnessError(cause, "Check the host's disks and swap, and that nothing suspends fumehood.")

    def _breach(self, limit: str) -> None:
        if self.ending is None or self.ending.breach is None:
            self.ending = (self.ending or Ending())._replace(breach=limit)

    def _pipe_to(self, buffer: bytearray) -> Any:
        near, far = os.pipe()
        self._cleanup.callback(os.close, near)
        if self._process.owner is not None:
            os.fchown(far, self._process.owner, self._process.owner)  # or /dev/stdout could not be opened
        self._streams[near] = buffer
        self._poll.register(near, select.POLLIN)
        return open(far, "wb", buffering=0)

    def _send(self, order: bytes, fds: tuple[int, ...] = ()) -> None:
        with suppress(ConnectionError):  # the next read finds the agent gone, and says why
            send_packet(self._process.channel, order, fds)

    @property
    def _deadline_from_now(self) -> float:
        return time.monotonic() + self.spec.limits.timeout

    def _ask(self, name: str, deadline: float, if_silent: Sequence[Any] = ()) -> tuple[Sequence[Any], list[int]]:
        """Sends an order, and awaits the report. A command can starve the agent, so silence counts as its timeout."""
        self._send(_ORDERS[name])
        timeout, earliest = self._timeout_until(deadline), time.monotonic() + _STARVED_AGENT_SECONDS
        while name not in self._reports:
            is_over_a_limit = self.ending and self.ending.breach
            if time.monotonic() > earliest and (is_over_a_limit or self._has_run_out(timeout)):
                self._breach("timeout")
                return if_silent, []
            is_quiet = not self._serve(_WATCH_INTERVAL_SECONDS * 4)
            if name not in self._reports:
                timeout.observe()
            if is_quiet and not self._ended:
                self.watch()
            if not is_over_a_limit and self.ending and self.ending.breach:
                earliest = time.monotonic() + _STARVED_AGENT_SECONDS
        return self._reports.pop(name)

    def _await(self, kind: str) -> tuple[list[Any], list[int]]:
        deadline = time.monotonic() + _AGENT_TIMEOUT_SECONDS
        while kind not in self._reports:
            if time.monotonic() > deadline:
                raise HarnessError(f"The sandbox's agent did not answer {kind!r} in {_AGENT_TIMEOUT_SECONDS:g} s.")
            self._serve(1.0)
        return self._reports.pop(kind)

    def _serve(self, seconds: float) -> list[int]:
        """Reads the output and the reports that arrive in one poll. Returns the descriptors that were readable."""
        ready = [fd for fd, _ in self._poll.poll(max(seconds, 0) * 1000)]
        for fd in ready:
            if fd in self._streams:
                self._read_stream(fd)
            elif fd == self._process.channel.fileno():
                self._read_report()
        return ready

    def _read_stream(self, fd: int) -> None:
        chunk = os.read(fd, _PIPE_BYTES)
        if self._timeout and len(chunk) == _PIPE_BYTES:
            self._timeout.is_output_held_up = True
        room = self.spec.limits.output - len(self.stdout) - len(self.stderr)
        if room > -_SPARE_BYTES:
            self._streams[fd] += chunk
        if len(chunk) > room:
            self._breach("output")
        if not chunk:
            self._poll.unregister(fd)
            del self._streams[fd]

    def _read_report(self) -> None:
        try:
            data, fds = receive_packet(self._process.channel)
        except ConnectionError:
            data, fds = b"", []
        if not data:
            self._ended = True
            raise HarnessError(*self._process.explain_failure())
        for fd in fds:
            self._cleanup.callback(os.close, fd)
        kind, *values = ast.literal_eval(data.decode())
        if kind == "paths":
            self._on_paths([*zip(values[0].split(b"\0"), memoryview(values[1]).cast("d"), strict=True)])
        elif kind == "evasion":
            self.evasion = values[0]
        elif kind == "newest":
            self._newest_pid = values[0]
        elif kind == "exit":
            self._exited(*values)
        else:
            self._reports[kind] = values, fds

    def _exited(self, status: int, seconds: float, cpu: float, counters: dict[str, float], left_behind: int) -> None:
        """Checks the limits once more, since a command can exceed one and exit between two calls of `watch`."""
        assert self._usage is not None
        self.ending = (self.ending or Ending())._replace(status=status, seconds=seconds, cpu_seconds=cpu)
        self.counters = counters
        if self._usage.peak_is_exceeded(int(counters["peak_memory"])):
            self._breach("memory")
        elif left_behind >= self._usage.limits.processes:
            self._breach("processes")
        elif status in (-signal.SIGXFSZ, 128 + signal.SIGXFSZ):
            self._breach("disk")
        elif not self.ending.breach and (limit := self._usage.breach_that_killed(has_failed=status != 0)):
            self._breach(limit)
