"""The daemon's side of its unit: the notify protocol, the watchdog and the delegated cgroup."""

import asyncio
import os
import socket
from contextlib import suppress
from pathlib import Path

import structlog

from fumehood.sandbox.cgroups.maker import share_memory_controller

_CGROUPS = Path("/sys/fs/cgroup")
_WORKERS_SHARE_OF_MEMORY = 0.9

log = structlog.get_logger()


class Notifier:
    """Outside systemd it does nothing."""

    def __init__(self) -> None:
        address = os.environ.pop("NOTIFY_SOCKET", "")  # removed, so that no worker inherits it
        self._address = "\0" + address[1:] if address.startswith("@") else address
        self._interval = int(os.environ.pop("WATCHDOG_USEC", 0)) / 2e6

    def send(self, message: str) -> None:
        if self._address:
            with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender, suppress(OSError):
                sender.sendto(message.encode(), socket.MSG_DONTWAIT, self._address)

    async def keep_alive(self) -> None:
        """It runs in the loop that schedules the work, so a scheduler that hangs gets the daemon restarted."""
        while self._interval:
            self.send("WATCHDOG=1")
            await asyncio.sleep(self._interval)


class Cgroups:
    """Splits the unit's cgroup between the daemon and its workers with their sandboxes.

    However many processes the cases start, the daemon keeps an equal claim to the CPU. And the cases' memory is
    bounded together here, where the kernel kills a case and not the daemon. The sandboxes' cgroups lie below.
    """

    def __init__(self) -> None:
        self._workers: Path | None = None
        try:
            self._split()
        except (OSError, StopIteration) as error:
            log.warning("the cgroup is not delegated", error=repr(error))

    def adopt(self, pid: int) -> None:
        if self._workers:
            (self._workers / "cgroup.procs").write_text(str(pid))

    def _split(self) -> None:
        lines = Path("/proc/self/cgroup").read_text().splitlines()
        own = _CGROUPS / next(line.removeprefix("0::/") for line in lines if line.startswith("0::"))
        controllers = {"cpu", "memory"} & set((own / "cgroup.controllers").read_text().split())
        for leaf in ("daemon", "workers"):
            (own / leaf).mkdir(exist_ok=True)
        (own / "daemon/cgroup.procs").write_text(str(os.getpid()))  # a cgroup with controlled children holds none
        self._workers = own / "workers"
        for controller in controllers:
            (own / "cgroup.subtree_control").write_text(f"+{controller}")
        if "memory" in controllers:
            total = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
            (self._workers / "memory.max").write_text(str(int(total * _WORKERS_SHARE_OF_MEMORY)))
            self._workers = share_memory_controller(self._workers)
