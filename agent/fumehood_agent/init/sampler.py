"""A sampling profiler that the sandbox cannot forge: it reads from /proc where each stopped thread is."""

import bisect
import os
import struct

from fumehood_agent.init.confine import libc
from fumehood_agent.init.syscalls import COLUMN, IGNORED

# By the file that holds the code: the seconds that were sampled there, and in how many samples.
Places = dict[str, tuple[float, int]]
# What stands for the file of code that has none. Code that was made in memory and then protected has the empty name.
UNKNOWN, WRITABLE = "?", "rwx"
_MOST_PROCESSES = 16
_MOST_CHARACTERS = 60_000  # of the names in a report
_RESET_ON_FORK = 1
_SHORT_SLICE_NANOSECONDS = 100_000
_NICER = 3  # steps of niceness, which halve its weight. More would starve a kernel on a busy host


def wake_promptly(wanted: bool) -> None:
    """From Linux 6.12 a thread that wakes waits for a busy one's slice to end, unless its own is shorter."""
    nice = libc.getpriority(0, 0)
    attributes = struct.pack(
        "IIQiIQQQ", 48, 0, _RESET_ON_FORK, nice, 0, _SHORT_SLICE_NANOSECONDS if wanted else 0, 0, 0
    )
    libc.syscall(IGNORED["sched_setattr"][COLUMN], 0, attributes, 0)


def lower_priority(threads: "list[str]") -> None:
    """So that the sampler can interrupt them. On a shared core it would otherwise find them only where they wait."""
    for folder in threads:
        libc.setpriority(0, int(folder.rpartition("/")[2]), min(19, libc.getpriority(0, 0) + _NICER))


class Sampler:
    def __init__(self) -> None:
        self._samples: list[tuple[tuple[str, int], int]] = []  # a process and an instruction; nanoseconds
        self._last: list[tuple[tuple[str, int], int]] = []

    def note(self, used: "dict[str, int]") -> None:
        """How long each stopped thread has run since it was last stopped, by its folder in /proc.

        A thread that waits in a system call did not use its time there, so that time is shared among the others.
        """
        places = {folder: place for folder, ran in used.items() if ran > 0 and (place := _instruction_of(folder))}
        total, placed = sum(used.values()), sum(used[folder] for folder in places)
        shares = [(place, total * used[folder] // placed) for folder, place in places.items()]
        self._samples += self._last
        self._last = shares or ([(("1", 0), total)] if total else [])

    def forget_last(self) -> None:
        self._last = []

    def take(self) -> Places:
        """Code that is mapped but was never found running is listed too, with no samples."""
        samples, self._samples, self._last = self._samples + self._last, [], []
        by_process = {pid: 0 for pid in os.listdir("/proc") if pid.isdigit()}
        for (pid, _), nanoseconds in samples:
            by_process[pid] = by_process.get(pid, 0) + nanoseconds
        by_process.pop("1", None)  # the agent
        maps = {pid: _code_of(pid) for pid in sorted(by_process, key=by_process.__getitem__)[-_MOST_PROCESSES:]}
        places = {name: (0.0, 0) for spans in maps.values() for _, _, name in spans}
        for (pid, instruction), nanoseconds in samples:
            after = bisect.bisect(maps.get(pid, []), (instruction + 1,))
            _, end, name = maps[pid][after - 1] if after else (0, 0, "")
            file = name if instruction < end else UNKNOWN
            seconds, count = places.get(file, (0.0, 0))
            places[file] = (seconds + nanoseconds / 1e9, count + 1)
        room, kept = _MOST_CHARACTERS, {}
        for file, found in sorted(places.items(), key=lambda pair: -pair[1][0]):
            if (room := room - len(ascii((file, found)))) > 0:
                kept[file] = found
        return kept


def _instruction_of(thread: str) -> "tuple[str, int] | None":
    try:
        with open(f"{thread}/syscall", "rb", buffering=0) as file:
            number, *_, instruction = file.read().split()
    except (OSError, ValueError):
        return None
    return (thread.split("/")[2], int(instruction, 16)) if number == b"-1" else None


def _code_of(pid: str) -> "list[tuple[int, int, str]]":
    try:
        with open(f"/proc/{pid}/maps", "rb") as file:  # a name can hold any byte but a newline
            rows = [line.rstrip(b"\n").split(maxsplit=5) for line in file]
    except OSError:
        return []
    spans = [(*row[0].split(b"-"), row[1], b"".join(row[5:])) for row in rows if b"x" in row[1]]
    return [
        (int(start, 16), int(end, 16), name[:250].decode(errors="replace") or (WRITABLE if b"w" in rights else ""))
        for start, end, rights, name in spans
    ]
