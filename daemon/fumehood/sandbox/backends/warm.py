"""Forks sandboxes from a warm parent: a fork server, itself sandboxed, that has the mounts and the imports ready.

Each child gets new namespaces and empty writable folders. The parent's side is fumehood_agent.init.warm.
"""

import marshal
import os
import select
import socket
from collections.abc import Callable
from contextlib import suppress

from fumehood import text
from fumehood.errors import HarnessError
from fumehood.files.tree import is_within
from fumehood.sandbox.backends import first_process
from fumehood.sandbox.cgroups.maker import make_cgroup
from fumehood.sandbox.contract import Mask, Process, SandboxSpec
from fumehood_agent.channel import send_packet

_START_TIMEOUT_SECONDS = 120.0
_MAX_PARENTS = 6  # a case uses four at most


class WarmParents:
    """A worker's warm parents, one for each set of mounts and preloaded modules. The least recently used is evicted."""

    def __init__(self, start: Callable[[SandboxSpec], Process]) -> None:
        self._start = start
        self._parents: dict[object, Process] = {}

    def fork(self, spec: SandboxSpec, room: int) -> "ForkedProcess":
        key = _parent_key(spec)
        if key in self._parents and _has_died(self._parents[key]):
            self._parents.pop(key).stop()
        self._parents[key] = parent = self._parents.pop(key, None) or self._new_parent(spec)
        while len(self._parents) > _MAX_PARENTS:
            self._parents.pop(next(iter(self._parents))).stop()
        return ForkedProcess(parent, spec, room)

    def _new_parent(self, spec: SandboxSpec) -> Process:
        parent = self._start(spec)
        with suppress(ConnectionError):
            if select.select([parent.channel], [], [], _START_TIMEOUT_SECONDS)[0] and parent.channel.recv(16):
                return parent
        raise HarnessError(*parent.explain_failure())


def _has_died(parent: Process) -> bool:
    return bool(select.select([parent.channel], [], [], 0)[0])  # a live parent sends nothing after its greeting


def _parent_key(spec: SandboxSpec) -> object:
    """Equal for specs that can share a parent. It has inodes, because a mount keeps a file that has been replaced."""
    files = tuple((target, os.stat(source).st_ino) for source, target in spec.mounts + spec.all_nodes)
    if not spec.preload:
        return files
    # Libraries count their cores, and read their settings, when they are imported.
    return files, spec.preload, len(os.sched_getaffinity(0)), *spec.common_environment.items()


class ForkedProcess:
    limits_processes = False
    provide_cgroup = staticmethod(make_cgroup)

    def __init__(self, parent: Process, spec: SandboxSpec, room: int) -> None:
        self.owner = parent.owner
        self.is_warm = bool(spec.preload)
        self.channel, far_end = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._errors: int | None = os.memfd_create("errors")
        self._error_output = b""
        replaced = ("/tmp", "/dev") if spec.device else ("/tmp", "/dev/shm")
        visible = sorted(target for _, target in spec.mounts + spec.nodes)
        kept = [path for path in visible if any(is_within(path, folder) for folder in replaced)]
        other_devices = [Mask(target, is_folder=False) for _, target in spec.all_nodes if target not in visible]
        masks = [tuple(mask) for mask in other_devices + spec.masks]  # marshal takes only plain tuples
        request = [*os.sched_getaffinity(0)], spec.workspace, room, kept, masks, bool(spec.device)
        with far_end, suppress(ConnectionError):
            send_packet(parent.channel, marshal.dumps(request, 2), (far_end.fileno(), self._errors))
        self._agent = first_process.receive_pidfd(self.channel, _START_TIMEOUT_SECONDS)
        if self._agent is None:
            raise HarnessError(*self.explain_failure())

    def stop(self) -> None:
        if self._errors is None:
            return
        if self._agent is not None:
            first_process.kill(self._agent)
        self.channel.close()
        self._error_output = os.pread(self._errors, 1 << 16, 0)
        os.close(self._errors)
        self._errors = None

    def explain_failure(self) -> tuple[str, str]:
        self.stop()
        return f"The sandbox failed: {text.tail(self._error_output) or 'its agent ended'}", ""
