"""Stops every process of the sandbox, and proves afterwards that none of them ran.

A process can arrange its own SIGCONT, so the stop alone proves nothing.
It also measures what the threads did between a resume and the next stop, which shows whether others had their cores.
"""

import _signal  # type: ignore[import-not-found]
import _thread
import os
import time

_STOPPED = (b"T", b"t")
_DEAD = (b"Z", b"X", b"")
_STOP_TIMEOUT_SECONDS = 0.05


def signal_everyone(number: int) -> None:
    """From PID 1 this reaches every other process at once: none can fork its way out."""
    try:
        os.kill(-1, number)
    except ProcessLookupError:
        pass


class _Thread:
    """Keeps its files open, because the referee's clock runs while they are read."""

    def __init__(self, folder: str) -> None:
        self.folder = folder
        self._stat = open(f"{folder}/stat", "rb", buffering=0)  # noqa: SIM115
        self._schedstat = open(f"{folder}/schedstat", "rb", buffering=0)  # noqa: SIM115

    def look(self) -> "tuple[bytes, int]":
        """Its state, and its CPU time in nanoseconds. That time is exact unless it is running."""
        try:
            state = os.pread(self._stat.fileno(), 128, 0).rpartition(b") ")[2][:1]
            return state, int(os.pread(self._schedstat.fileno(), 64, 0).split()[0])
        except ProcessLookupError:
            return b"", 0

    def queued(self) -> int:
        """The nanoseconds for which it was ready to run, and had to wait for a core."""
        try:
            return int(os.pread(self._schedstat.fileno(), 64, 0).split()[1])
        except ProcessLookupError:
            return 0

    def sleeps(self) -> "int | None":
        """How often it has slept, or been stopped, and woken again. None if it has ended, or the kernel won't say."""
        try:
            with open(f"{self.folder}/status", "rb", buffering=0) as file:
                status = file.readall()  # a newline in the thread's name is escaped, so it cannot forge a line
            switches = int(status.partition(b"\nvoluntary_ctxt_switches:")[2].partition(b"\n")[0])
        except (OSError, ValueError):
            return None
        return switches - (b"\nState:\tR" not in status)


class _Activity:
    """What the threads do from one resume on. It is made while they are still stopped."""

    def __init__(self, stopped: "list[tuple[_Thread, int]]", newest_pid: bytes, counts_sleeps: bool) -> None:
        self._before = [(thread, used, thread.queued()) for thread, used in stopped]
        self._newest_pid = newest_pid
        self._sleeps = [(thread, thread.sleeps()) for thread, _ in stopped] if counts_sleeps else []
        self._never_slept = False

    def before_stop(self) -> None:
        """A thread that has not slept has woken once, from the stop. It may be asleep now, with its work done."""
        woke_once = (before is not None and thread.sleeps() == before + 1 for thread, before in self._sleeps)
        self._never_slept = bool(self._sleeps) and all(woke_once)

    def totals(self, newest_pid: bytes) -> "tuple[float, float, bool] | None":
        """The seconds on a core and in the queue for one, and whether no thread slept before its work was done.

        None if a thread has started or ended, since its counters are lost with it.
        """
        cpu = queued = 0
        for thread, used_before, queued_before in self._before:
            state, used = thread.look()
            if state not in _STOPPED:
                return None
            cpu += used - used_before
            queued += thread.queued() - queued_before
        return (cpu / 1e9, queued / 1e9, self._never_slept) if newest_pid == self._newest_pid else None


class Freezer:
    """At each stop it notes every thread's CPU time. Before the next resume it sums up how much those have grown."""

    def __init__(self) -> None:
        self._loadavg = os.open("/proc/loadavg", os.O_RDONLY)
        self._listed_at = b""
        self._threads: list[_Thread] = []
        self._stopped: list[tuple[_Thread, int]] | None = None
        self._last_stopped: list[tuple[_Thread, int]] = []  # which is kept while they run
        self._woke = False
        self._stray_nanoseconds = 0
        self._activity: _Activity | None = None
        # Counting sleeps is slow, and only on a single core is our own time left out of the referee's.
        self._has_one_core = len(os.sched_getaffinity(0)) == 1
        self._holder: _thread.LockType | None = None  # on which a thread of ours waits

    def stop(self) -> bool:
        """Returns whether everything stopped. If not, everything runs again."""
        if self._activity:
            self._activity.before_stop()
        if self._has_one_core and self._listed_at == self._newest_pid() and not self._is_newest_pid_held():
            self._hold_newest_pid()
        signal_everyone(_signal.SIGSTOP)
        give_up = time.monotonic() + _STOP_TIMEOUT_SECONDS
        while time.monotonic() < give_up:
            os.sched_yield()  # a thread has to run in order to stop
            newest = self._newest_pid()
            if newest != self._listed_at:
                self._listed_at, self._threads = newest, list_threads()
            looks = [(thread, *thread.look()) for thread in self._threads]
            if all(state in _STOPPED + _DEAD for _, state, _ in looks) and self._newest_pid() == newest:
                self._stopped = [(thread, used) for thread, state, used in looks if state in _STOPPED]
                self._last_stopped = self._stopped
                return True
        signal_everyone(_signal.SIGCONT)  # the parent in a vfork cannot stop until its child moves on
        return False

    def resume(self) -> None:
        self._verify()
        counts_sleeps = self._has_one_core and self._is_newest_pid_held()
        self._activity = _Activity(self._stopped, self._listed_at, counts_sleeps) if self._stopped else None
        self._stopped = None
        signal_everyone(_signal.SIGCONT)

    def account(self) -> "tuple[bool, float, tuple[float, float, bool] | None]":
        """Whether anything was seen awake while stopped, and the CPU seconds used while stopped since last asked.

        Then the `_Activity.totals` since the last resume.
        """
        self._verify()
        stray, self._stray_nanoseconds = self._stray_nanoseconds, 0
        return self._woke, stray / 1e9, self._activity.totals(self._newest_pid()) if self._activity else None

    def times(self) -> "dict[str, int]":
        """The CPU time of each stopped thread, by its folder in /proc."""
        return {thread.folder: used for thread, used in self._stopped or ()}

    def _verify(self) -> None:
        if self._stopped is None:
            return
        for i, (thread, before) in enumerate(self._stopped):
            state, used = thread.look()
            self._woke |= state not in _STOPPED
            self._stray_nanoseconds += max(0, used - before)
            self._stopped[i] = (thread, used)
        self._woke |= self._newest_pid() != self._listed_at

    def _is_newest_pid_held(self) -> bool:
        """Pids wrap around. So threads could do work, end, and leave the newest pid as it was, unless that is taken."""
        suffix = f"/task/{self._listed_at.decode()}"
        is_theirs = any(thread.folder.endswith(suffix) for thread, _ in self._last_stopped)
        return is_theirs or os.path.exists(f"/proc/1{suffix}")

    def _hold_newest_pid(self) -> None:
        """Starts a thread that only waits, in place of the last such thread."""
        if self._holder:
            self._holder.release()
        self._holder = _thread.allocate_lock()
        self._holder.acquire()
        try:
            _thread.start_new_thread(self._holder.acquire, ())
        except RuntimeError:  # the sandbox has used up its threads, and no wait will be left out of its time
            pass

    def _newest_pid(self) -> bytes:
        """Changes whenever a process or a thread starts in this namespace, however briefly."""
        return os.pread(self._loadavg, 128, 0).split()[-1]


def list_threads() -> "list[_Thread]":
    threads = []
    for pid in os.listdir("/proc"):
        if not pid.isdigit() or pid == "1":
            continue
        try:
            ids = os.listdir(f"/proc/{pid}/task")
        except (FileNotFoundError, ProcessLookupError):
            continue
        for tid in ids:
            try:
                threads.append(_Thread(f"/proc/{pid}/task/{tid}"))
            except (FileNotFoundError, ProcessLookupError):
                if os.path.exists(f"/proc/{pid}/task/{tid}/stat"):
                    raise  # it has not ended: this kernel keeps no schedstat
    return threads
