"""The bubblewrap backend, which is the default."""

import contextlib
import json
import os
import shutil
import signal
import socket
import subprocess
from collections.abc import Iterator
from dataclasses import replace
from functools import cache

from fumehood import capabilities, text
from fumehood.errors import HarnessError
from fumehood.sandbox.backends.warm import WarmParents
from fumehood.sandbox.cgroups.maker import make_cgroup
from fumehood.sandbox.contract import ROOT, Process, SandboxSpec, agent_command, python_command
from fumehood.sandbox.staging import SANDBOX_UID, covered_proc_error, mount_uncovered_proc, staged
from fumehood.sandbox.toolchain import root_links

_INSTALL = "Install bubblewrap 0.8 or later: `make setup`, or `apt-get install bubblewrap`."
_NAMESPACES = (
    "The host must allow unprivileged user namespaces. On Ubuntu, `make setup` adds the AppArmor profile for that; "
    "elsewhere check the sysctl user.max_user_namespaces, and a container's seccomp profile."
)
_PARENT_MODULE, _PARENT_TMP_BYTES = "fumehood_agent.init.warm", 16 << 20
_ISOLATION = (
    *("--unshare-all", "--unshare-user", "--cap-drop", "ALL"),
    *("--uid", "1000", "--gid", "1000", "--hostname", "fumehood"),
    *("--as-pid-1", "--new-session", "--die-with-parent"),
)


class Bubblewrap:
    """Forks each sandbox from a warm parent (see warm.py). If the host forbids that, it runs bwrap for each one."""

    def __init__(self) -> None:
        self._parents = WarmParents(lambda spec: BwrapProcess(spec, room=None))
        self._can_nest: bool | None = None

    def find_image(self, name: str | None) -> None:
        return None

    def sweep(self) -> int:
        return 0  # its sandboxes die with their worker

    def start(self, spec: SandboxSpec, room: int) -> Process:
        if self._can_nest is None:
            self._can_nest = self._try_to_nest(spec)
        return self._parents.fork(spec, room) if self._can_nest else BwrapProcess(spec, room)

    def _try_to_nest(self, spec: SandboxSpec) -> bool:
        """Some hosts let bubblewrap make namespaces, but not the programs that it starts."""
        child = None
        try:
            child = self._parents.fork(replace(spec, preload=(), device=None), 4096)
            return bool(child.channel.recv(16))
        except (HarnessError, ConnectionError):
            return False
        finally:
            if child:
                child.stop()


class BwrapProcess:
    """One run of bwrap: a sandbox, or a warm parent."""

    limits_processes = is_warm = False
    provide_cgroup = staticmethod(make_cgroup)

    def __init__(self, spec: SandboxSpec, room: int | None) -> None:
        """Without `room` it is a warm parent, whose children get their own folders, masks and device."""
        self.owner = SANDBOX_UID if os.geteuid() == 0 else None
        if self.owner is not None:
            mount_uncovered_proc()
        program, options = _program(), list(_options(spec, room, as_root=self.owner is not None))
        self.channel, far_end = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._info, info = os.pipe()
        self._errors = b""
        # The options name host paths, and a sandbox can read its first process's command line, so they go in a file.
        with far_end, open(info, "wb"), open(os.memfd_create("options"), "wb", buffering=0) as file:
            file.write(b"".join(os.fsencode(word) + b"\0" for word in (*options, "--info-fd", str(info))))
            file.seek(0)
            with capabilities.withheld():  # bubblewrap refuses to start with any
                self._process = subprocess.Popen(
                    [program, "--args", str(file.fileno()), *_command(spec, is_parent=room is None)],
                    stdin=far_end.fileno(),
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.PIPE,
                    pass_fds=(file.fileno(), info),
                    env={"LC_ALL": "C"},
                    cwd="/",
                    user=self.owner,
                    group=self.owner,
                    extra_groups=None if self.owner is None else spec.groups,
                )

    def stop(self) -> None:
        if self._process.stderr is None or self._process.stderr.closed:
            return
        if self._process.poll() is None:
            # Kill the agent rather than bwrap. bwrap then exits only once every process in the namespace is dead.
            with contextlib.suppress(ProcessLookupError):
                os.kill(self._agent_pid() or self._process.pid, signal.SIGKILL)
        self.channel.close()
        with self._process:
            self._errors = self._process.stderr.read()
        os.close(self._info)

    def _agent_pid(self) -> int | None:
        """Waits for bwrap to report it. Killing bwrap earlier would leave its child blocked, holding our pipes."""
        try:
            with open(self._info, "rb", closefd=False) as info:
                return int(json.load(info)["child-pid"])
        except ValueError:
            return None

    def explain_failure(self) -> tuple[str, str]:
        self.stop()
        errors = text.tail(self._errors) or f"its agent ended with status {self._process.returncode}"
        if "mount proc" in errors and (covered := covered_proc_error()):
            return covered.cause, covered.remedy
        remedy = ""
        if "Unknown option" in errors:
            remedy = _INSTALL
        elif errors.startswith("bwrap:"):
            denied = any(word in errors for word in ("namespace", "uid map", "RTM_NEW", "mount proc"))
            remedy = _NAMESPACES if denied else "Check that the template's mounts and Python are readable by all users."
        return f"The sandbox failed: {errors}", remedy


@cache
def _program() -> str:
    if program := shutil.which("bwrap"):
        return program
    raise HarnessError("bwrap is not on the PATH.", _INSTALL)


def _command(spec: SandboxSpec, is_parent: bool) -> list[str]:
    if is_parent and spec.preload:
        return python_command(spec.toolchain, _PARENT_MODULE, *spec.preload)
    return agent_command(spec.toolchain, module=_PARENT_MODULE) if is_parent else agent_command(spec.toolchain)


def _options(spec: SandboxSpec, room: int | None, as_root: bool) -> Iterator[str]:
    yield from _ISOLATION
    yield from ("--proc", "/proc", "--dev", "/dev")
    if room is None:
        yield from ("--size", str(_PARENT_TMP_BYTES), "--tmpfs", "/tmp", "--dir", ROOT, "--unsetenv", "LC_ALL")
        for name, value in spec.common_environment.items() if spec.preload else ():
            yield from ("--setenv", name, value)
    else:
        for folder in ("/tmp", "/dev/shm", spec.workspace):
            yield from ("--size", str(room), "--tmpfs", folder)
        yield from ("--disable-userns", "--chdir", spec.workspace)
    for path, target in root_links().items():
        yield from ("--symlink", target, path)
    steps: list[tuple[str, tuple[str, ...]]] = [
        (target, ("--ro-bind", staged(source) if as_root else source, target)) for source, target in spec.mounts
    ]
    nodes, masks = (spec.all_nodes, []) if room is None else (spec.nodes, spec.masks)
    steps += [(node, ("--dev-bind", staged(source) if as_root else source, node)) for source, node in nodes]
    for target, is_folder in masks:
        steps.append((target, ("--tmpfs", target) if is_folder else ("--ro-bind", "/dev/null", target)))
    for _, step in sorted(steps, key=lambda step: step[0]):  # parents first
        yield from step
    for folder in (*(mask.target for mask in masks if mask.is_folder), "/dev", "/"):
        yield from ("--remount-ro", folder)
