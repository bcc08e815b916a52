"""Makes a cgroup for each command, beneath this process's own, so that every limit on us binds the command too.

The agent stays outside it: a command that runs out of memory cannot take its witness with it.
"""

import fcntl
import os
import secrets
import subprocess
import sys
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from fumehood.devices.hierarchies import UNIFIED, memberships
from fumehood.sandbox.cgroups import janitor
from fumehood.sandbox.cgroups.cgroup import Cgroup, CgroupV1, CgroupV2

_held_for_life = ExitStack()


class _Parents(NamedTuple):
    """The cgroups in which this process makes those of its sandboxes."""

    kind: type[CgroupV1 | CgroupV2]
    memory: Path
    cpu: Path | None
    entries: dict[Path, str]  # for each of them, the name of the file by which a process enters a child


def make_cgroup(cleanup: ExitStack) -> tuple[Cgroup | None, tuple[int, ...]]:
    """A new cgroup, if the host grants one, and the descriptors to which a process writes 0 in order to enter it.

    `cleanup` removes it, and must not do so before its processes are dead.
    """
    if (parents := _parents()) is None:
        return None, ()
    name, entries = janitor.SANDBOX_PREFIX + secrets.token_hex(8), []
    for parent, entry in parents.entries.items():
        _make_locked(folder := f"{parent}/{name}", cleanup)
        entries.append(fd := os.open(f"{folder}/{entry}", os.O_WRONLY))
        cleanup.callback(os.close, fd)
    cgroup = parents.kind(parents.memory / name, parents.cpu and parents.cpu / name, holds_agent=False)
    return cgroup, tuple(entries)


def _make_locked(folder: str, cleanup: ExitStack) -> None:
    while True:  # until it is locked, another process's janitor may take it for abandoned
        os.mkdir(folder)
        with suppress(FileNotFoundError):
            cleanup.enter_context(janitor.locked(folder, fcntl.LOCK_SH))
            os.stat(folder)
            cleanup.callback(_remove, folder)
            return


def _remove(folder: str) -> None:
    with suppress(OSError):  # if a process is still dying, the janitor removes it
        os.rmdir(folder)


@cache
def _parents() -> _Parents | None:
    try:
        parents = _find_parents()
        for parent in parents.entries if parents else ():
            janitor.remove_abandoned(str(parent))  # of a process that was killed along with its janitor
            with ExitStack() as trial:
                _make_locked(f"{parent}/{janitor.SANDBOX_PREFIX}{secrets.token_hex(8)}", trial)
    except OSError:
        return None
    return parents


def _find_parents() -> _Parents | None:
    own = memberships()
    if UNIFIED in own and own[UNIFIED].folder.name == janitor.LEAF:
        own[UNIFIED] = own[UNIFIED]._replace(folder=own[UNIFIED].folder.parent)
    own = {name: found for name, found in own.items() if os.access(found.folder, os.W_OK)}
    if "memory" in own:
        # A thread that moves itself through `tasks` skips the wait for an RCU grace period that `cgroup.procs` has.
        entries, cpu = {own["memory"].folder: "tasks"}, None
        # Where `cpu` shares the hierarchy, a cgroup would change how the command is scheduled beside its agent.
        if "cpuacct" in own and "cpu" not in own["cpuacct"].controllers:
            entries[cpu := own["cpuacct"].folder] = "tasks"
        elif UNIFIED in own:
            entries[cpu := own[UNIFIED].folder] = "cgroup.procs"
        _start_janitor(list(entries))
        return _Parents(CgroupV1, own["memory"].folder, cpu, entries)
    if UNIFIED in own:
        parent = own[UNIFIED].folder
        if "memory" in (parent / "cgroup.controllers").read_text().split():
            _start_janitor([parent])
            share_memory_controller(parent)
            return _Parents(CgroupV2, parent, parent, {parent: "cgroup.procs"})
    return None


def share_memory_controller(parent: Path) -> Path:
    """Gives a v2 cgroup's children the memory controller, while this process lives. Returns where processes now go.

    Only the host's root cgroup may have both processes and such children. Any other's processes move to a leaf.
    """
    folder, leaf = str(parent), parent / janitor.LEAF
    if not (parent / "cgroup.type").exists():
        janitor.write_setting(folder, "cgroup.subtree_control", "+memory")
        return parent
    with janitor.locked(folder, fcntl.LOCK_EX):
        leaf.mkdir(exist_ok=True)
        try:
            janitor.move_processes(folder, str(leaf))
            janitor.write_setting(folder, "cgroup.subtree_control", "+memory")
        except OSError:
            janitor.remove_leaf(folder)
            raise
        _held_for_life.enter_context(janitor.locked(str(leaf), fcntl.LOCK_SH))
    return leaf


def _start_janitor(parents: list[Path]) -> None:
    """A shell waits for its input to close, which happens when this process ends, and then becomes the janitor."""
    command = [sys.executable, "-I", "-S", janitor.__file__, *map(str, parents)]
    shell = subprocess.Popen(
        ["/bin/sh", "-c", 'read -r _; exec "$@"', "janitor", *command],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        cwd="/",
        start_new_session=True,
    )
    _held_for_life.callback(shell.communicate)
