"""Worker processes, one task at a time each.

A worker has a single thread, for three reasons. A referee's clock never waits for the GIL. A worker that runs as root
can enter a mount namespace. And bubblewrap's --die-with-parent, which follows the parent thread, follows the process.
"""

import fcntl
import gc
import os
import queue
import resource
import select
import signal
import socket
import subprocess
import sys
import threading
import traceback
from collections import deque
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection
from typing import Any, Self

from fumehood import cancellation
from fumehood.devices.memory import ShortOfMemory
from fumehood.engine.memory_queue import USUAL_CLAIM_BYTES, MemoryQueue
from fumehood.errors import HarnessError, InputError, ProbeFailed
from fumehood.files.disk import is_disk_full

_RETRY_PAUSES_SECONDS = (0.2, 2.0)  # before each further attempt, so that a Docker engine has time to restart
_ABANDON_SECONDS = 10.0  # a worker that has not given an abandoned task up by then is killed


class Task:
    """A call for a worker to make. After a harness fault it is tried again, up to three attempts in all.

    `done` gets the function's value, the error of the last attempt, or None if the task was abandoned. It waits until
    the host has `memory` bytes for it. Once it has been killed for the host's lack of memory, it runs alone.
    """

    def __init__(self, function: Callable[..., Any], *args: Any, memory: int | None = None) -> None:
        self.call = function, args
        self.memory = memory or USUAL_CLAIM_BYTES
        self.done: Future[Any] = Future()
        self.on_fault: Callable[[int, HarnessError], None] = lambda *_: None
        self.abandoned = threading.Event()
        self.interrupt: Callable[[], object] = lambda: None  # set by whoever runs it

    def abandon(self) -> None:
        """Asks the worker to stop. `done` is set only when it has, and its sandboxes are dead."""
        self.abandoned.set()
        self.interrupt()


class Workers:
    """A pool of up to `count` worker processes.

    A task goes to the idle worker that was busy last, whose imports and warm parents most likely suit it.
    """

    def __init__(
        self,
        count: int,
        preload: str,
        on_start: Callable[[int], None] = lambda _: None,
        variables: Mapping[str, str] = {},
    ) -> None:
        """Each worker imports the module `preload` when it starts, and has `variables` in its environment."""
        self.count = count
        self._new_slot = partial(_Slot, self._next_for, MemoryQueue(), preload, on_start, variables)
        self._lock = threading.Lock()
        self._slots: list[_Slot] = []
        self._idle: list[_Slot] = []
        self._waiting: deque[Task] = deque()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """Abandons the tasks, and returns when their sandboxes are dead."""
        for slot in self._slots:
            slot.close()
        for slot in self._slots:
            slot.join()
        for task in self._waiting:
            task.done.set_result(None)

    def start(self, wanted: int) -> None:
        """Starts workers until there are `wanted` of them. The others start when they are needed."""
        with self._lock:
            while len(self._slots) < min(wanted, self.count):
                self._slots.append(slot := self._new_slot())
                self._idle.insert(0, slot)

    def submit(self, task: Task) -> Future[Any]:
        self.start(len(self._slots) + (not self._idle))
        with self._lock:
            (self._idle.pop().tasks.put if self._idle else self._waiting.append)(task)
        return task.done

    def _next_for(self, slot: "_Slot") -> None:
        with self._lock:
            if self._waiting:
                slot.tasks.put(self._waiting.popleft())
            else:
                self._idle.append(slot)


class _Slot(threading.Thread):
    """A thread that feeds tasks to one worker process, and replaces that process if it dies."""

    def __init__(
        self,
        on_free: Callable[["_Slot"], None],
        memory: MemoryQueue,
        preload: str,
        on_start: Callable[[int], None],
        variables: Mapping[str, str],
    ) -> None:
        super().__init__(daemon=True)
        self.tasks: queue.SimpleQueue[Task | None] = queue.SimpleQueue()
        self._on_free = on_free
        self._memory = memory
        self._preload = preload
        self._on_start = on_start
        self._variables = variables
        self._lock = threading.Lock()
        self._closing = False
        self._running: Task | None = None
        self._worker: tuple[subprocess.Popen[bytes], Connection] | None = None
        self.start()

    def run(self) -> None:
        with suppress(OSError):  # the first task tries again, and reports it
            self._connection()
        while task := self.tasks.get():
            task.interrupt = partial(self.interrupt, task)
            try:
                finish = partial(task.done.set_result, self._perform(task))
            except (HarnessError, InputError) as error:
                finish = partial(task.done.set_exception, error)
            if not self._closing:
                self._on_free(self)  # first, so that the task which follows from this one finds it free
            finish()
            del task, finish  # or an idle worker would keep a whole evaluation in memory
        self._end_worker()
        while not self.tasks.empty():
            if task := self.tasks.get():
                task.done.set_result(None)

    def interrupt(self, task: Task) -> None:
        with self._lock, suppress(OSError):
            if self._running is task and self._worker:
                self._worker[1].send(None)

    def close(self) -> None:
        self._closing = True
        self.tasks.put(None)
        if task := self._running:
            task.abandon()

    def _perform(self, task: Task) -> Any:
        def is_abandoned() -> bool:
            return self._closing or task.abandoned.is_set()

        alone = False
        for attempt, pause in enumerate((0, *_RETRY_PAUSES_SECONDS), 1):
            task.abandoned.wait(pause)
            try:
                connection = self._connection()
                with self._memory.admitted(task.memory, alone=alone, is_abandoned=is_abandoned):
                    with self._lock:
                        self._running = task
                        if is_abandoned():
                            return None
                        connection.send(task.call)
                    error, value = self._reply(connection, task)
            except (EOFError, OSError) as cause:
                error = HarnessError(f"A worker process ended with status {self._end_worker()} ({cause!r}).")
            finally:
                with self._lock:
                    self._running = None
            if error is None or task.abandoned.is_set():
                return None if error else value
            if isinstance(error, InputError | ProbeFailed):  # it would only happen again
                break
            alone |= isinstance(error, ShortOfMemory)
            task.on_fault(attempt, error)
        raise error

    def _reply(self, connection: Connection, task: Task) -> Any:
        while not connection.poll(_ABANDON_SECONDS):
            if task.abandoned.is_set() and not connection.poll(_ABANDON_SECONDS):
                raise TimeoutError("it did not give its task up")
        return connection.recv()

    def _connection(self) -> Connection:
        if self._worker is None:
            near, far = socket.socketpair()
            start = f"import {__name__} as workers; workers.serve({far.fileno()}, {self._preload!r})"
            with near, far:
                process = subprocess.Popen(
                    # -P, because the working directory may hold a candidate's numpy.py
                    [sys.executable, "-P", "-Xutf8", "-c", start],
                    stdin=subprocess.PIPE,  # never written to: it closes when we die
                    stdout=subprocess.DEVNULL,
                    pass_fds=[far.fileno()],
                    env={**os.environ, **self._variables, "OPENBLAS_NUM_THREADS": "1"},
                    start_new_session=True,  # Ctrl-C is ours to handle
                )
                self._worker = process, Connection(near.detach())
            self._on_start(process.pid)
        return self._worker[1]

    def _end_worker(self) -> int | None:
        with self._lock:
            worker, self._worker = self._worker, None
        if worker is None:
            return None
        process, connection = worker
        with process, connection:  # leaving closes its stdin, which kills it
            pass
        return process.returncode


def _die_with(pipe: int) -> None:
    """Has this process killed when the pipe's other end closes. PR_SET_PDEATHSIG would be cleared by setfsuid."""
    fcntl.fcntl(pipe, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(pipe, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(pipe, fcntl.F_SETFL, os.O_ASYNC)
    if select.select([pipe], [], [], 0)[0]:
        os._exit(1)


def serve(fd: int, preload: str) -> None:
    _die_with(sys.stdin.fileno())
    gc.set_threshold(50_000)
    __import__(preload)
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))  # an agent keeps two open for each thread
    # Copied to a low number, which select() needs.
    connection = Connection(os.dup(fd))
    os.close(fd)
    cancellation.listen_on(connection.fileno())
    with suppress(EOFError, ConnectionError):
        while True:
            if call := connection.recv():  # None is an order to abandon a task that has ended
                connection.send(_attempt(*call))
    os._exit(0)


def _attempt(function: Callable[..., Any], args: Any) -> tuple[Exception | None, Any]:
    try:
        return None, function(*args)
    except cancellation.Abandoned:
        return None, None
    except (HarnessError, InputError) as error:
        return error, None
    except OSError as error:
        kind = ProbeFailed if is_disk_full(error) else HarnessError  # ProbeFailed leaves the case unfinished
        return kind(f"{error}.", "Check the host's free disk space, memory and limits."), None
    except Exception:
        return HarnessError(f"fumehood failed:\n{traceback.format_exc(limit=-6)}", "This is a bug in it."), None
