"""Removes the cgroups of a process that has ended, however it ended.

Whoever uses a cgroup holds a lock on its folder, so one without a lock is abandoned. This file is also run by its path,
and so imports only the standard library.
"""

import errno
import fcntl
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

SANDBOX_PREFIX = "fumehood-sandbox-"
LEAF = "fumehood-processes"  # under v2, it holds the processes of a cgroup while that has sandboxes beneath it
_DYING_SECONDS = 30.0  # how long the processes of an abandoned sandbox may take to die


@contextmanager
def locked(folder: str, mode: int) -> Iterator[None]:
    fd = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(fd, mode)
        yield
    finally:
        os.close(fd)


def remove_abandoned(parent: str) -> bool:
    """Returns whether all are gone. One cannot be removed while it has a process."""
    are_gone = True
    for name in os.listdir(parent):
        if name.startswith(SANDBOX_PREFIX):
            try:
                with locked(f"{parent}/{name}", fcntl.LOCK_EX | fcntl.LOCK_NB):
                    os.rmdir(f"{parent}/{name}")
            except OSError as error:
                are_gone &= error.errno != errno.EBUSY
    return are_gone


def write_setting(folder: str, name: str, value: str) -> None:
    with open(f"{folder}/{name}", "r+b", buffering=0) as file:
        file.write(value.encode())


def move_processes(source: str, target: str) -> None:
    """It repeats, because a process can fork while the others are moved."""
    for _ in range(10):
        with open(f"{source}/cgroup.procs") as file:
            pids = set(file.read().split()) - {"0"}  # 0 stands for one in another PID namespace
        for pid in pids:
            with suppress(ProcessLookupError):
                write_setting(target, "cgroup.procs", pid)
        if not pids:
            return


def remove_leaf(parent: str) -> None:
    """Puts a v2 cgroup back as it was, unless its leaf is in use. The caller holds the lock on `parent`."""
    leaf = f"{parent}/{LEAF}"
    with suppress(OSError), locked(leaf, fcntl.LOCK_EX | fcntl.LOCK_NB):
        write_setting(parent, "cgroup.subtree_control", "-memory")
        move_processes(leaf, parent)
        os.rmdir(leaf)


def main(parents: list[str]) -> None:
    give_up = time.monotonic() + _DYING_SECONDS
    for parent in parents:
        while not remove_abandoned(parent) and time.monotonic() < give_up:
            time.sleep(0.02)
        with locked(parent, fcntl.LOCK_EX):
            remove_leaf(parent)


if __name__ == "__main__":
    main(sys.argv[1:])
