"""What a sandbox is asked for (SandboxSpec), and what a backend must guarantee (Backend and Process)."""

import os
import socket
import stat
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Annotated, NamedTuple, Protocol

from pydantic import BaseModel, BeforeValidator, ByteSize, Field, TypeAdapter, ValidationError

from fumehood.devices.device import Device, Tool
from fumehood.files.schema import Declaration
from fumehood.files.tree import is_within
from fumehood.sandbox.cgroups.cgroup import Cgroup

ROOT = "/eval"
CASES = f"{ROOT}/cases"
RUNTIME = "/opt/fumehood"
PACKAGES = "/opt/packages"
DRIVER = "/opt/driver"

_SYSFS_FOR_DRIVERS = ("/sys/bus", "/sys/class", "/sys/dev", "/sys/devices", "/sys/module")
_CORES = "/sys/devices/system/cpu"  # masked: a sandbox could otherwise take the locks that lease cores
_BYTE_SIZE = TypeAdapter(ByteSize)


def _size(value: object) -> object:
    try:
        return int(_BYTE_SIZE.validate_python(value)) if isinstance(value, str) else value
    except ValidationError:
        raise ValueError(f"{value!r} is not a size", 'Write it like "512MiB" or "2GiB".') from None


Size = Annotated[int, BeforeValidator(_size), Field(le=1 << 50)]


class Limits(NamedTuple):
    timeout: float = 60  # seconds
    memory: int = 4 << 30  # bytes, as are `disk` and `output`
    processes: int = 256  # threads count too
    disk: int = 1 << 30
    output: int = 16 << 20


class LimitChoices(Declaration):
    """The limits that a file may set."""

    timeout: float | None = Field(None, gt=0, le=86_400)
    memory: Size | None = Field(None, ge=16_000_000)
    processes: int | None = Field(None, ge=1, le=32_768)
    disk: Size | None = Field(None, ge=65_536)
    output: Size | None = Field(None, ge=1000, le=1 << 30)

    def over(self, defaults: Limits) -> Limits:
        chosen = {name: getattr(self, name) for name in Limits._fields}
        return defaults._replace(**{name: value for name, value in chosen.items() if value is not None})


class Mount(NamedTuple):
    source: str
    target: str


class Mask(NamedTuple):
    """A private path under a mount, which the sandbox sees as empty."""

    target: str
    is_folder: bool


class Image(NamedTuple):
    id: str
    variables: dict[str, str]
    volumes: list[str]


class Toolchain(BaseModel):
    """All that a sandbox sees of the host, read-only."""

    image: str | None  # in place of the host's /usr and Python
    volumes: list[str]
    python: str
    mounts: list[Mount]
    numpy_mounts: list[Mount]  # mounted only in sandboxes that have modules to preload
    masks: list[Mask]
    environment: dict[str, str]
    tool: Tool | None = None
    devices: list[Device] = []  # a sandbox sees one of them at most. With none, kernels run on the CPU
    target: str = ""  # the GPU that builds are for, if there is none
    times_functions: bool = True  # False if the clock check found the timing biased
    copies_results: bool = False  # True if torch cannot allocate in shareable device memory here, so results are copied


@dataclass(frozen=True)
class SandboxSpec:
    """Everything that a backend needs in order to start one sandbox."""

    workspace: str  # its path inside the sandbox, and the working directory
    toolchain: Toolchain
    limits: Limits
    preload: tuple[str, ...] = ()  # Python modules that its command needs, which a backend may import in advance
    device: Device | None = None

    @property
    def mounts(self) -> list[Mount]:
        mounts = self.toolchain.mounts + (self.toolchain.numpy_mounts if self.preload else [])
        if self.device:
            mounts += [Mount(source, f"{DRIVER}/{name}") for name, source in self.device.libraries.items()]
            mounts += [Mount(path, path) for path in _SYSFS_FOR_DRIVERS if os.path.isdir(path)]
        return mounts

    @property
    def nodes(self) -> list[Mount]:
        return [Mount(os.path.realpath(node), node) for node in (self.device.nodes if self.device else ())]

    @property
    def all_nodes(self) -> list[Mount]:
        """The device files of every device in the toolchain, if this sandbox has one. A warm parent needs them all."""
        nodes = {node for device in self.toolchain.devices if self.device for node in device.nodes}
        return [Mount(os.path.realpath(node), node) for node in sorted(nodes) if os.path.exists(node)]

    @property
    def groups(self) -> list[int]:
        """The groups needed to open the device files, such as `render`. Never root's group."""
        statuses = [os.stat(node.source) for node in self.all_nodes]
        return sorted({status.st_gid for status in statuses if status.st_gid and not status.st_mode & stat.S_IWOTH})

    @property
    def common_environment(self) -> dict[str, str]:
        """The variables that do not depend on which device the sandbox gets."""
        variables = self.toolchain.environment
        libraries = ":".join(filter(None, [DRIVER, variables.get("LD_LIBRARY_PATH")]))
        return variables | {"LD_LIBRARY_PATH": libraries} if self.device else variables

    @property
    def environment(self) -> dict[str, str]:
        own = {"FUMEHOOD_DEVICE": self.device.id, **self.device.environment} if self.device else {}
        return self.common_environment | own

    @property
    def masks(self) -> list[Mask]:
        masks, mounts = [*self.toolchain.masks, Mask(_CORES, is_folder=True)], self.mounts
        return [mask for mask in masks if any(is_within(mask.target, mount.target) for mount in mounts)]

    @property
    def hard_process_limit(self) -> int:
        """A little above the user's limit, so that Session can see the breach and report it before forks fail."""
        return self.limits.processes + 16


class Process(Protocol):
    """A started sandbox, whose PID 1 is the agent."""

    channel: socket.socket  # SOCK_SEQPACKET, to the agent. No other process in the sandbox may hold its far end
    limits_processes: bool  # whether the backend enforces `hard_process_limit`. If not, Session sets RLIMIT_NPROC
    is_warm: bool  # whether the agent has imported the spec's `preload` already
    owner: int | None  # the host uid that its files must have, if not ours

    def provide_cgroup(self, cleanup: ExitStack) -> tuple[Cgroup | None, tuple[int, ...]]:
        """The command's cgroup, if it can have one, and the descriptors by which it enters, if it is not there yet.

        `cleanup` is closed after `stop`.
        """

    def stop(self) -> None:
        """Kills whatever is left, and returns only when every process is dead. It may be called more than once."""

    def explain_failure(self) -> tuple[str, str]:
        """The cause and the remedy, after the agent has closed its channel unexpectedly or never started."""


class Backend(Protocol):
    """Starts sandboxes. To add one, implement this and Process, and name it in SandboxKind and in `backends`.

    For each sandbox, a backend must guarantee that:
    - PID 1 is the agent (see `agent_command`), in a PID namespace with its own /proc, and starts in `spec.workspace`.
    - Of the host's files it sees only `spec.mounts`, read-only, with `spec.masks` empty. A toolchain's image, if it has
      one, replaces the host's system. Beyond basic ones like /dev/null, it can open only the devices in `spec.nodes`.
    - The workspace, /tmp and /dev/shm are each a new, empty tmpfs. No other folder is writable.
    - It has no network but its own loopback, shares no IPC with others, and inherits none of our environment.
    - It does not run as the host's root, has no capability, and cannot gain one.
    - It runs on the cores that the caller is pinned to, and ends when the caller dies.

    The rest is the same for every backend: Session enforces the limits, and the agent filters and records system calls.
    A backend that cannot keep a guarantee raises HarnessError. It never falls back to weaker isolation.
    """

    def find_image(self, name: str | None) -> Image | None:
        """The template's image, if this backend runs images and has it."""

    def sweep(self) -> int:
        """Removes the sandboxes that killed processes left behind, and returns their number."""

    def start(self, spec: SandboxSpec, room: int) -> Process:
        """Starts a sandbox whose agent waits for orders. `room` is the size of each tmpfs, in bytes."""


def agent_command(toolchain: Toolchain, *arguments: str, module: str = "fumehood_agent.init.main") -> list[str]:
    """Runs a module of the agent. Python starts quickly this way: it ignores the environment and site packages."""
    start = f"import sys; sys.path[:0] = ['{RUNTIME}/lib']; from {module} import main; main(*sys.argv[1:])"
    return [toolchain.python, "-I", "-S", "-c", start, *arguments]


def python_command(toolchain: Toolchain, module: str, *arguments: str) -> list[str]:
    """Runs a module's `main` with the template's packages importable."""
    start = f"import sys; sys.path += ['{RUNTIME}/lib']; from {module} import main; main(*sys.argv[1:])"
    return [toolchain.python, "-P", "-u", "-c", start, *arguments]
