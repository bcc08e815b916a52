"""Finds a process's cgroups in the mounted hierarchies, and reads their files. It changes nothing."""

import os
import re
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

UNIFIED = ""  # in place of a controller: the one hierarchy of cgroup v2


class Membership(NamedTuple):
    """A process's cgroup in one hierarchy."""

    folder: Path
    top: Path  # where the hierarchy is mounted. In a container, that hides the ancestors
    controllers: frozenset[str]  # under v1, those that share this hierarchy

    @property
    def lineage(self) -> list[Path]:
        """The cgroup and its visible ancestors, whose limits all bind it."""
        return [folder for folder in (self.folder, *self.folder.parents) if folder.is_relative_to(self.top)]


def memberships(pid: int | str = "self") -> dict[str, Membership]:
    """By v1 controller, and UNIFIED. A hierarchy that is not mounted here is left out."""
    found: dict[str, Membership] = {}
    with suppress(OSError):
        for line in os.fsdecode(Path(f"/proc/{pid}/cgroup").read_bytes()).splitlines():
            _, names, path = line.split(":", 2)
            controllers = frozenset(names.split(","))
            for options, root, top in _mounts():
                if controllers <= options and Path(path).is_relative_to(root) and ".." not in Path(path).parts:
                    folder = top / Path(path).relative_to(root)
                    if os.path.exists(folder / "cgroup.procs"):
                        found |= dict.fromkeys(controllers, Membership(folder, top, controllers))
    return found


@cache
def _mounts() -> list[tuple[frozenset[str], Path, Path]]:
    """The controllers, the cgroup at the top and the mount point of each mount that no other covers."""
    mounts = []
    for line in os.fsdecode(Path("/proc/self/mountinfo").read_bytes()).splitlines():
        _, _, device, root, top, *rest = line.split(" ")
        kind, _, options = rest[rest.index("-") + 1 :][:3]
        root, top = (re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), path) for path in (root, top))
        with suppress(OSError):
            if kind in ("cgroup", "cgroup2") and os.stat(top).st_dev == os.makedev(*map(int, device.split(":"))):
                mounts.append((frozenset(options.split(",") if kind == "cgroup" else [UNIFIED]), Path(root), Path(top)))
    return mounts


def read_figures(folder: Path | str, name: str) -> dict[str, int]:
    """A file with a name and a number on each line. Empty if the file or its cgroup is not there."""
    words = _read(folder, name).split()
    return dict(zip(words[::2], map(int, words[1::2]), strict=True))


def read_number(folder: Path | str, name: str) -> int | None:
    """None if the file is not there, or says `max`."""
    text = _read(folder, name).strip()
    return int(text) if text.isdigit() else None


def cached_bytes(stat: dict[str, int], prefix: str = "") -> int:
    """The page cache in a memory.stat. Files in a tmpfs are not on these lists, since they cannot be dropped."""
    return stat.get(f"{prefix}active_file", 0) + stat.get(f"{prefix}inactive_file", 0)


def _read(folder: Path | str, name: str) -> str:
    try:
        with open(f"{folder}/{name}", "rb", buffering=0) as file:
            return file.read(1 << 14).decode()
    except OSError:
        return ""


def throttled_seconds() -> float:
    """A counter of the time for which a CPU quota, such as a container's, has held this process's cgroups back."""
    own = memberships()
    cpu = own.get("cpu") or own.get(UNIFIED)
    figures = [read_figures(folder, "cpu.stat") for folder in (cpu.lineage if cpu else ())]
    return sum(one.get("throttled_usec", 0) / 1e6 + one.get("throttled_time", 0) / 1e9 for one in figures)
