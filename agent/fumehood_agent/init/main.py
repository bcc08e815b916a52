"""PID 1 of a sandbox: runs one command, witnesses it, and stops it on the daemon's order.

`fumehood.sandbox.session` is the other end of its channel. `fumehood.kernels.timing` describes its part in a round.
"""

import _signal  # type: ignore[import-not-found]
import _socket
import fcntl
import marshal
import os
import resource
import select
import sys
import time

from fumehood_agent.channel import Channel, receive_packet, send_packet
from fumehood_agent.counters import counters
from fumehood_agent.init.confine import confine, hide_from_children
from fumehood_agent.init.freezer import Freezer, list_threads, signal_everyone
from fumehood_agent.init.sampler import Sampler, lower_priority, wake_promptly
from fumehood_agent.init.witness import Witness

# The shell waits here until the clock has started, so that its own start-up is not timed.
_GATE = "echo >&0; read _; exec </dev/null; "
_ALL_CHILDREN = 0x40000000  # __WALL: also those cloned with another exit signal

Command = str | list[str]  # for the shell; or a module that the warm parent imported, and the arguments of its `main`


class Agent:
    """One loop that serves the daemon's orders, the command's witnessed system calls, and the ends of children."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._poll = select.poll()
        self._freezer = Freezer()
        self._sampler = Sampler()
        self._used_before_sampling = 0
        self._times_when_resumed: dict[str, int] = {}
        self._witness: Witness | None = None
        self._pid = 0
        self._started = self._cpu_at_start = 0.0
        self._has_one_core = len(os.sched_getaffinity(0)) == 1
        self._finished = False
        self._gate, self._far_gate = _socket.socketpair()
        self._child_signals, wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        _signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        _signal.signal(_signal.SIGCHLD, lambda *_: None)
        _signal.signal(_signal.SIGINT, _signal.SIG_DFL)  # PID 1 gets only the signals that it handles

    def serve(self) -> None:
        for fd in (self._channel.fd, self._child_signals, self._gate.fileno()):
            self._poll.register(fd, select.POLLIN)
        while not self._finished:
            for fd, events in self._poll.poll(self._witness.flush_if_due() if self._witness else None):
                if fd == self._channel.fd:
                    self._obey(*self._channel.order())
                elif fd == self._child_signals:
                    self._reap()
                elif fd == self._gate.fileno():
                    self._open_gate()
                elif self._witness and events & select.POLLIN:
                    self._witness.answer()
                elif events & select.POLLHUP:
                    self._poll.unregister(fd)

    def _clock(self) -> float:
        """On a single core the command cannot run while we do, so the witness's work is left out of its time."""
        return time.perf_counter() - (time.thread_time() if self._has_one_core else 0)

    def _obey(self, order: str, arguments: bytes, fds: "list[int]") -> None:
        if order == "resume":
            self._times_when_resumed = self._freezer.times()
            self._freezer.resume()
        elif order == "stop":
            self._channel.report("stop", self._freezer.stop())
        elif order == "account":
            self._channel.report("account", *self._freezer.account())
        elif order == "yield":
            wake_promptly(wanted=True)
            self._used_before_sampling = sum(self._freezer.times().values())
            lower_priority(list(self._freezer.times()))
        elif order == "sample":
            self._sample()
        elif order == "forget":
            self._sampler.forget_last()
        elif order == "places":
            used = sum(self._freezer.times().values()) - self._used_before_sampling
            self._channel.report("places", self._sampler.take(), used / 1e9)
        elif order == "memory":
            self._send_memory_fd()
        elif order == "newest":
            self._report_newest_pid()
        elif order == "run":
            self._run(fds, *marshal.loads(arguments))
        else:
            signal_everyone(_signal.SIGKILL)
            if self._witness:
                self._witness.flush()
            self._channel.report("finish")
            self._finished = True

    def _run(
        self, fds: "list[int]", command: Command, environment: "dict[str, str]", limits: "dict[int, int]", cgroups: int
    ) -> None:
        """The first of `fds` are the entries to so many `cgroups`. The rest are the command's."""
        self._pid = os.fork()
        if self._pid == 0:
            self._far_gate.send(b"1" if _enter_cgroups(fds[:cgroups]) else b"0")
            self._become(command, environment, limits, [self._far_gate.fileno(), *fds[cgroups:]])
        self._far_gate.close()
        for fd in fds:
            os.close(fd)
        has_entered = self._gate.recv(1) == b"1"
        reply, listeners = receive_packet(self._gate)
        if reply != b"confined":
            raise RuntimeError(f"the command could not be confined: {reply.decode()}")
        if listeners:
            self._witness = Witness(listeners[0], self._channel, os.getcwdb(), self._pid)
            self._poll.register(listeners[0], select.POLLIN)
        self._gate.send(b"\n")
        self._channel.report("run", bool(self._witness and self._witness.can_read_paths), has_entered)
        self._started = self._clock()

    def _become(
        self, command: Command, environment: "dict[str, str]", limits: "dict[int, int]", fds: "list[int]"
    ) -> None:
        """In the child: keep only `fds`, as 0, 1, 2 and so on, and turn into the command."""
        gate = self._far_gate
        try:
            _signal.set_wakeup_fd(-1)
            for number in (_signal.SIGPIPE, _signal.SIGXFSZ, _signal.SIGCHLD):
                _signal.signal(number, _signal.SIG_DFL)
            for target, fd in enumerate([fcntl.fcntl(fd, fcntl.F_DUPFD, 64) for fd in fds]):
                os.dup2(fd, target)
            os.closerange(len(fds), 128)
            gate = _socket.socket(fileno=0)
            confine(limits, gate)
            gate.recv(1)
            if isinstance(command, list):
                os.dup2(null := os.open("/dev/null", os.O_RDONLY), gate.detach())
                os.close(null)
                _signal.signal(_signal.SIGPIPE, _signal.SIG_IGN)  # as in a Python that has just started
                os.environ.pop("PWD", None)
                os.environ.update(environment)
                sys.modules[command[0]].main(*command[1:])
                return
            os.execve("/bin/sh", ["sh", "-c", _GATE + command], environment)
        except OSError as error:
            gate.send(str(error).encode())
        finally:
            os._exit(127)

    def _open_gate(self) -> None:
        self._poll.unregister(self._gate)
        message = self._gate.recv(4096)
        if message == b"\n":
            try:
                self._cpu_at_start = sum(thread.look()[1] for thread in list_threads()) / 1e9
            except FileNotFoundError:  # this kernel keeps no schedstat, so the shell's start counts too
                self._cpu_at_start = 0.0
            self._started = self._clock()
            self._gate.send(b"\n")
        elif message:  # nothing at all is a syntax error, which the shell reports itself
            raise RuntimeError(f"the shell did not start: {message.decode()}")

    def _reap(self) -> None:
        os.read(self._child_signals, 4096)
        while True:
            try:
                pid, status, usage = os.wait4(-1, os.WNOHANG)
            except ChildProcessError:
                return
            if pid == 0:
                return
            if pid == self._pid and not os.WIFSTOPPED(status):
                self._end(os.waitstatus_to_exitcode(status), counters(usage))

    def _end(self, status: int, used: "dict[str, float]") -> None:
        """The clock runs until the command's last process is dead, so none finishes the work unseen."""
        self._pid = left_behind = 0
        try:
            os.wait4(-1, os.WNOHANG | _ALL_CHILDREN)
            signal_everyone(_signal.SIGSTOP)
            left_behind = len(list_threads())
            signal_everyone(_signal.SIGKILL)
            while True:
                os.wait4(-1, _ALL_CHILDREN)
        except ChildProcessError:
            seconds = self._clock() - self._started
        cpu = counters(resource.getrusage(resource.RUSAGE_CHILDREN))["cpu_seconds"] - self._cpu_at_start
        self._report_newest_pid()
        self._channel.report("exit", status, seconds, cpu, used, left_behind)

    def _report_newest_pid(self) -> None:
        """It counts the threads that were ever started here, and can be read only from inside."""
        with open("/proc/loadavg", "rb", buffering=0) as file:
            self._channel.report("newest", int(file.read().split()[-1]))

    def _sample(self) -> None:
        """Stop the sandbox, and see where it has got to since it was resumed."""
        if stopped := self._freezer.stop():
            before = self._times_when_resumed
            self._sampler.note({thread: used - before.get(thread, 0) for thread, used in self._freezer.times().items()})
        self._channel.report("sample", stopped)

    def _send_memory_fd(self) -> None:
        try:
            memory = os.open(f"/proc/{self._pid}/mem", os.O_RDONLY)
        except OSError:
            self._channel.report("memory")
        else:
            self._channel.report("memory", fds=(memory,))
            os.close(memory)


def _enter_cgroups(entries: "list[int]") -> bool:
    """Moves this process, which has one thread. Before Linux 5.16, v2 can refuse that from inside a sandbox."""
    try:
        for entry in entries:
            os.write(entry, b"0")
    except OSError:
        return False
    finally:
        for entry in entries:
            os.close(entry)
    return True


def main(path: str = "", cores: str = "") -> None:
    if path:  # a container inherits neither a descriptor nor its cores
        os.sched_setaffinity(0, map(int, cores.split(",")))
        connection = _socket.socket(_socket.AF_UNIX, _socket.SOCK_SEQPACKET)
        connection.connect(path)
        os.dup2(connection.fileno(), 0)
        connection.close()
        send_pidfd()
    serve()


def send_pidfd() -> None:
    """Tell the daemon that we have started. Our pidfd later tells it when the whole sandbox is dead."""
    channel = _socket.socket(fileno=0)
    try:
        send_packet(channel, b"born", (own := os.pidfd_open(1),))
        os.close(own)
    except (OSError, AttributeError):  # gVisor, or an image's Python that was built without it
        send_packet(channel, b"born")
    channel.detach()


def serve() -> None:
    """As PID 1, with the channel as descriptor 0."""
    hide_from_children()
    os.umask(0o022)
    channel = Channel(0)
    folders = tuple(os.open(path, os.O_RDONLY) for path in (".", "/tmp", "/dev/shm", "/proc"))
    channel.report("ready", fds=folders)
    Agent(channel).serve()
    os._exit(0)  # the kernel kills whatever is left in the namespace
