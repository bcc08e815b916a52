"""The Docker backend. The engine must be on this host: the agent's channel is a unix socket."""

import io
import os
import secrets
import select
import socket
import struct
import tarfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import cached_property
from http.client import HTTPException
from pathlib import Path
from typing import Any

import docker
import docker.errors
import docker.types
from docker.transport.unixconn import UnixHTTPConnection

from fumehood import cancellation, text
from fumehood.errors import HarnessError, ProbeFailed
from fumehood.files.atomic import opened
from fumehood.files.tree import digest_of
from fumehood.sandbox.backends import first_process
from fumehood.sandbox.cgroups.cgroup import Cgroup, cgroup_of_container
from fumehood.sandbox.contract import RUNTIME, Image, SandboxSpec, agent_command
from fumehood.sandbox.staging import SANDBOX_UID
from fumehood.sandbox.toolchain import root_links

STATE_LABEL, OWNER_LABEL = "fumehood.state", "fumehood.owner"
_CHANNEL = "/opt/channel"
_START_TIMEOUT_SECONDS = _ENGINE_RESTART_SECONDS = 60.0
_KILL_TIMEOUT_SECONDS = 1.0  # after that, the Docker engine is asked to kill the container
# Where NVIDIA's runtime is the engine's default, it adds the GPUs that this variable names, and CUDA's images name
# all of them. With `void` it adds nothing, so a container has only the nodes of its leased device.
_NO_GPUS_FROM_THE_RUNTIME = {"NVIDIA_VISIBLE_DEVICES": "void"}
_REMEDY = "Start the Docker engine, and check DOCKER_HOST and that this user may open its socket."


@contextmanager
def _engine_faults() -> Iterator[None]:
    try:
        yield
    except (docker.errors.DockerException, OSError) as error:
        cause = getattr(error, "explanation", None) or error
        raise HarnessError(f"The Docker engine failed: {text.printable(str(cause))[-1000:]}", _REMEDY) from None


class Docker:
    """Starts a container for each sandbox. Labels name the state folder and the owning process, for `sweep`."""

    def __init__(self, state: Path) -> None:
        self._state = state
        self._sockets = state / "cache"
        self._has_answered = self._has_swept = False
        self._unremoved: set[str] = set()
        self._removal: tuple[str, UnixHTTPConnection] | None = None
        self._address = os.environ.get("DOCKER_HOST") or "unix:///var/run/docker.sock"

    @cached_property
    def api(self) -> docker.APIClient:
        if not (address := self._address).startswith("unix://"):
            raise HarnessError(f"DOCKER_HOST is {address}.", "The engine must be on this host, at a unix:// address.")
        return docker.APIClient(address, version="auto", timeout=120)

    def find_image(self, name: str | None) -> Image | None:
        """Only an engine that has answered before is waited for, so a host without one fails its probe at once."""
        with _engine_faults(), suppress(docker.errors.ImageNotFound):
            self._await_engine() if self._has_answered else self.api.ping()
            self._has_answered = True
            if name:
                found = self.api.inspect_image(name)  # type: ignore[no-untyped-call]
                variables = dict(pair.partition("=")[::2] for pair in found["Config"].get("Env") or ())
                variables |= _NO_GPUS_FROM_THE_RUNTIME
                return Image(found["Id"], variables, sorted(found["Config"].get("Volumes") or ()))
        return None

    def start(self, spec: SandboxSpec, room: int) -> "Container":
        self._await_engine()
        if not self._has_swept:  # this worker may follow one that was killed
            self.sweep()
            self._has_swept = True
        with _engine_faults():
            for name in list(self._unremoved):
                with suppress(docker.errors.APIError):
                    self.remove(name)
            return Container(
                self, spec, room, self._sockets / f"channel-{_identity(os.getpid())}-{secrets.token_hex(4)}"
            )

    def _await_engine(self) -> None:
        """Waits for an engine that may be restarting. If it stays down, the evaluation aborts, and can be resumed."""
        give_up = time.monotonic() + _ENGINE_RESTART_SECONDS
        while True:
            try:
                with _engine_faults():
                    self._has_answered |= self.api.ping()
                return
            except HarnessError as error:
                if time.monotonic() > give_up:
                    raise ProbeFailed(error.cause, error.remedy) from None
            cancellation.check()
            time.sleep(0.2)

    def sweep(self) -> int:
        """Remove this state folder's containers whose process is gone. Their agents ended with it."""
        for path in self._sockets.glob("channel-*"):
            if not _is_alive(path.name.removeprefix("channel-").rpartition("-")[0]):
                path.unlink(missing_ok=True)
        with _engine_faults():
            found = self.api.containers(all=True, filters={"label": f"{STATE_LABEL}={self._state}"})
            orphans = [one["Id"] for one in found if not _is_alive(one["Labels"].get(OWNER_LABEL, ""))]
            for id in orphans:
                self.remove(id)
        return len(orphans)

    def remove(self, container: str) -> None:
        """Returns once the container's processes are dead. If that fails, it is tried again before the next start."""
        self._unremoved.add(container)
        try:
            self.api.remove_container(container, force=True, v=True)
        except docker.errors.APIError as error:
            if error.status_code not in (404, 409):  # gone, or going
                raise
        self._unremoved.discard(container)

    def remove_without_waiting(self, container: str) -> None:
        """For a container whose processes are dead. The SDK would block, so this reads the answer in its next call."""
        if self._removal:
            (name, connection), self._removal = self._removal, None
            with closing(connection), suppress(OSError, HTTPException):
                self._unremoved.add(name)
                if connection.getresponse().status in (204, 404, 409):
                    self._unremoved.discard(name)
        connection = UnixHTTPConnection("", self._address.removeprefix("unix://"), self.api.timeout)
        try:
            connection.request("DELETE", f"/v{self.api.api_version}/containers/{container}?force=1&v=1")
            self._removal = container, connection
        except OSError:
            self._unremoved.add(container)

    @property
    def labels(self) -> dict[str, str]:
        return {STATE_LABEL: str(self._state), OWNER_LABEL: _identity(os.getpid())}

    def skeleton(self) -> str:
        """An image of nothing but links, for the host's toolchain to be mounted in. It needs no registry."""
        links = root_links()
        name, tag = "fumehood-skeleton", digest_of(links)[:12]
        try:
            self.api.inspect_image(f"{name}:{tag}")  # type: ignore[no-untyped-call]
        except docker.errors.ImageNotFound:
            data = io.BytesIO()
            with tarfile.open(fileobj=data, mode="w") as archive:
                for path, target in links.items():
                    info = tarfile.TarInfo(path.lstrip("/"))
                    info.type, info.linkname = tarfile.SYMTYPE, target
                    archive.addfile(info)
            self.api.import_image_from_data(data.getvalue(), repository=name, tag=tag)
        return f"{name}:{tag}"


class Container:
    """One sandbox as a container. Its agent connects to a unix socket that is mounted into it."""

    # With no user namespace, RLIMIT_NPROC would count every container of the uid together.
    limits_processes = True
    is_warm = False

    def __init__(self, engine: Docker, spec: SandboxSpec, room: int, path: Path) -> None:
        self._engine = engine
        self._name: str | None = f"fumehood-{secrets.token_hex(8)}"
        self.owner = SANDBOX_UID if os.geteuid() == 0 else None
        with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener, opened(path.parent) as folder:
            listener.bind(f"/proc/self/fd/{folder}/{path.name}")  # a socket's path has room for 107 bytes
            try:
                path.chmod(0o666)
                listener.listen(1)
                settings = _settings(engine, spec, room, path, self.owner)
                self._id: str = engine.api.create_container(name=self._name, **settings)["Id"]
                engine.api.start(self._name)
                self._await_agent(listener)
                self.channel, _ = listener.accept()  # the only connection: it closes before any command runs
                self._agent = first_process.receive_pidfd(self.channel, _START_TIMEOUT_SECONDS)
            except BaseException:
                with suppress(HarnessError):
                    self._remove()
                raise
            finally:
                path.unlink()

    def _await_agent(self, listener: socket.socket) -> None:
        assert self._name is not None
        deadline = time.monotonic() + _START_TIMEOUT_SECONDS
        while not select.select([listener], [], [], 0.5)[0]:
            if time.monotonic() > deadline or not self._engine.api.inspect_container(self._name)["State"]["Running"]:
                raise HarnessError(*self.explain_failure())

    def provide_cgroup(self, cleanup: ExitStack) -> tuple[Cgroup | None, tuple[int, ...]]:
        """The container's own. In another, the command would escape the engine's rules for devices and processes."""
        agent, _, _ = struct.unpack("iII", self.channel.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
        return cgroup_of_container(agent, self._id), ()

    def stop(self) -> None:
        self.channel.close()
        agent, self._agent = self._agent, None
        if agent is not None and first_process.kill(agent, _KILL_TIMEOUT_SECONDS) and self._name:
            self._engine.remove_without_waiting(self._name)
            self._name = None
        self._remove()

    def explain_failure(self) -> tuple[str, str]:
        output = b""
        with suppress(docker.errors.DockerException, OSError):
            output = self._engine.api.logs(self._name or "", tail=20)
        cause = f"The container failed: {text.tail(output) or 'its agent ended, or never started'}"
        return cause, "An image needs /bin/sh, and Python 3.11 or later as python3."

    def _remove(self) -> None:
        name, self._name = self._name, None
        if name:
            with _engine_faults():
                self._engine.remove(name)


def _settings(engine: Docker, spec: SandboxSpec, room: int, channel: Path, owner: int | None) -> dict[str, Any]:
    toolchain, limits = spec.toolchain, spec.limits
    uid, gid = (os.geteuid(), os.getegid()) if owner is None else (owner, owner)
    binds = [*(mount for mount in spec.mounts if not mount.target.startswith("/sys/")), (str(channel), _CHANNEL)]
    binds += [(f"{source}/etc/hosts", "/etc/hosts") for source, target in spec.mounts if target == RUNTIME]
    binds += [("/dev/null", mask.target) for mask in spec.masks if not mask.is_folder]
    # Docker would expose these, or make them writable without a limit, so an empty read-only tmpfs covers each.
    hidden = ["/dev/mqueue", *toolchain.volumes, *(mask.target for mask in spec.masks if mask.is_folder)]
    hidden += [] if spec.device else ["/sys"]
    tmpfs = dict.fromkeys(hidden, "ro,size=4k,mode=755")
    tmpfs |= dict.fromkeys((spec.workspace, "/tmp", "/dev/shm"), f"exec,size={room},uid={uid},gid={gid},mode=755")
    # Session detects and reports breaches by polling. The cgroup's limits stop what is too fast for that, or hidden.
    backstop = 2 * limits.memory + 3 * room + (1 << 30)
    host = engine.api.create_host_config(
        mounts=[docker.types.Mount(target, source, "bind", read_only=True) for source, target in binds],
        tmpfs=tmpfs,
        devices=[f"{source}:{node}:rw" for source, node in spec.nodes],
        group_add=list(spec.groups),
        read_only=True,
        network_mode="none",
        ipc_mode="private",
        cap_drop=["ALL"],
        security_opt=["no-new-privileges"],
        init=False,
        mem_limit=backstop,
        memswap_limit=backstop,
        pids_limit=spec.hard_process_limit,
        log_config=docker.types.LogConfig(type="json-file", config={"max-size": "1m"}),
    )
    return {
        "image": toolchain.image or engine.skeleton(),
        "entrypoint": agent_command(toolchain, _CHANNEL, ",".join(map(str, os.sched_getaffinity(0)))),
        "command": [],
        "user": f"{uid}:{gid}",
        "working_dir": spec.workspace,
        "hostname": "fumehood",
        "network_disabled": True,  # skips Docker's slow network setup. The container still has its own loopback
        "environment": {"LC_ALL": "C", **_NO_GPUS_FROM_THE_RUNTIME},
        "healthcheck": {"test": ["NONE"]},
        "labels": engine.labels,
        "host_config": host,
        "use_config_proxy": False,
    }


def _identity(pid: int) -> str:
    """The pid with its start time, which is unique although pids are reused. Empty for a zombie."""
    state, *fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].decode().split()
    return "" if state in "ZX" else f"{pid}.{fields[18]}"


def _is_alive(identity: str) -> bool:
    try:
        return _identity(int(identity.partition(".")[0])) == identity
    except (OSError, ValueError):
        return False
