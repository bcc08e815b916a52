"""What a daemon, its workers and their sandboxes hold of the host."""

import os
import re
from contextlib import suppress
from pathlib import Path

import docker

from harness import descendants


def status(pid, field):
    """The last number of its line."""
    return int(re.search(rf"^{field}:.*\b(\d+)", Path(f"/proc/{pid}/status").read_text(), re.MULTILINE)[1])


def megabytes(pid, field="VmRSS"):
    return round(status(pid, field) * 1024 / 1e6)


def workers(daemon):
    return descendants(daemon.process.pid, "workers.serve")


def containers(harness):
    if harness.sandbox != "docker":
        return []
    with docker.APIClient(harness.env["DOCKER_HOST"], version="auto") as api:
        return [one["Id"] for one in api.containers(all=True, filters={"label": f"fumehood.state={harness.state}"})]


def holdings(daemon):
    """None if a process ended while it was being counted."""
    pid, state = daemon.process.pid, daemon.harness.state
    family = descendants(pid, "")
    # Idempotency keys outlive their evaluations until the next upkeep.
    kept = [path for path in state.rglob("*") if state / "keys" not in path.parents]
    with suppress(OSError):
        return {
            "MB of the daemon": megabytes(pid),
            "MB of its largest worker": max(map(megabytes, workers(daemon))),
            "descriptors": sum(len(os.listdir(f"/proc/{one}/fd")) for one in (pid, *workers(daemon))),
            "threads": sum(status(one, "Threads") for one in family),
            "processes": len(family),
            "mounts": sum(_mounts(one, daemon.harness) for one in family),
            "cgroups": len({Path(f"/proc/{one}/cgroup").read_text() for one in family})
            + _abandoned_cgroups(daemon.harness),
            "containers": len(containers(daemon.harness)),
            "files": len(kept),
            "bytes on disk": sum(path.lstat().st_size for path in kept if not path.is_dir()),
        }
    return None


def _mounts(pid, harness):
    """Of the host's own, which other programs change too, those of our folder and our engine."""
    lines = Path(f"/proc/{pid}/mountinfo").read_text().splitlines()
    if os.readlink(f"/proc/{pid}/ns/pid") != os.readlink("/proc/self/ns/pid"):
        return len(lines)
    engine = (
        [os.path.dirname(harness.env["DOCKER_HOST"].removeprefix("unix://"))] if harness.sandbox == "docker" else []
    )
    return sum(any(place in line for place in (str(harness.folder), "/run/fumehood", *engine)) for line in lines)


def _abandoned_cgroups(harness):
    """A container's, with nothing in it."""
    if harness.sandbox != "docker":
        return 0
    folders = (folder for folder, _, _ in os.walk("/sys/fs/cgroup") if re.search("[0-9a-f]{64}", folder))
    return sum(not Path(folder, "cgroup.procs").read_text() for folder in folders)
