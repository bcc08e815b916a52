"""The cost for each item at the usual size and at ten times that, through each door, and the daemon's memory."""

import argparse
import json
import os
import re
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from common import FUMEHOOD, model_server, timed, write
from fumehood.client import Client

TRIVIAL = {"snapshot.toml": 'template = "c"\nkernels.k.run = "true"'}


def many(count: int) -> dict[str, str]:
    return {"cases.toml": f'[[case]]\nid = "c"\nkernel = "k"\nrepeats = 1\nmatrix.n = {list(range(count))}'}


class Doors:
    def __init__(self, top: Path, client: Client, address: str, url: str) -> None:
        self.top, self.client, self.address, self.url, self.state = top, client, address, url, top / "state"

    def command(self, *words: object, remote: bool = False, status: int = 0) -> None:
        where = ["--server", self.address] if remote else ["--state", self.state]
        done = subprocess.run([*FUMEHOOD, *map(str, words), *where], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
        assert done.returncode == status, done.stderr[-2000:]

    def evaluate(self, door: str, snapshot: Path, cases: Path, rate: int = 1) -> float:
        """`rate` is the share of its cases that must be correct: all or none."""
        began = time.perf_counter()
        if door == "command line":
            self.command("run", snapshot, cases, "--json", status=1 - rate)
        elif door == "gRPC":
            assert self.client.score([snapshot], cases)[0].summary.correct_rate == rate
        else:
            name = f"{time.time_ns()}.json"
            (self.state / "inbox" / name).write_text(json.dumps({"snapshot": str(snapshot), "cases": str(cases)}))
            while not (self.state / "outbox" / name).exists():
                time.sleep(0.02)
            assert json.loads((self.state / "outbox" / name).read_bytes())["summary"]["correct_rate"] == rate
        return time.perf_counter() - began

    def reading(self) -> dict[str, float]:
        page = ("report", "last", "--output", self.top / "page.html")
        commands = {"show": ("show", "last"), "report": page, "export": ("export", "last", "--format", "csv")}
        times = {name: timed(lambda words=words: self.command(*words)) for name, words in commands.items()}
        return times | {"show by gRPC": timed(lambda: self.command("show", "last", "--json", remote=True))}


def cases(doors: Doors, size: int, every_door: bool) -> dict[str, float]:
    """Their kernel is missing, so no sandbox starts: what is left is the cost that could grow with their number."""
    inputs = write(doors.top / "snapshot", {"snapshot.toml": 'template = "c"'}), write(doors.top / "cases", many(size))
    names = ("command line", "gRPC", "inbox") if every_door else ("inbox", "inbox")
    times = {f"run by {door}": doors.evaluate(door, *inputs, rate=0) for door in names} | doors.reading()
    commands = {
        "compare": ("compare", *sorted(os.listdir(doors.state / "evals"))[-2:]),
        "list": ("list",),
        "delete": ("delete", "last"),
    }
    return times | {name: timed(lambda words=words: doors.command(*words)) for name, words in commands.items()}


def snapshot_megabytes(doors: Doors, size: int, every_door: bool) -> dict[str, float]:
    inputs = write(doors.top / "snapshot", TRIVIAL), write(doors.top / "cases", many(1))
    for number in range(size // 10):
        (inputs[0] / f"{number}.bin").write_bytes(os.urandom(10**7))
    return {f"run by {door}": doors.evaluate(door, *inputs) for door in ("command line", "gRPC", "inbox")}


def tensor_megabytes(doors: Doors, size: int, every_door: bool) -> dict[str, float]:
    files = {
        "snapshot.toml": 'template = "python"\nkernels.k.entry = "k.py:f"',
        "k.py": "def f(x): return x.max(axis=1)",
    }
    problem = f"def inputs(params, rng): return [rng.random(({size * 250}, 1000), 'float32')]\n"
    problem += "def reference(x): return x.max(axis=1) "
    case = 'case = [{ id = "a", kernel = "k", problem = "p.py", repeats = 3, memory = "12GiB" }]'
    inputs = write(doors.top / "snapshot", files), write(doors.top / "cases", {"cases.toml": case, "p.py": problem})
    return {
        f"run by {door}": doors.evaluate(door, *inputs) for door in ("command line", "gRPC", "inbox")[not every_door :]
    }


def stored_evaluations(doors: Doors, size: int, every_door: bool) -> dict[str, float]:
    inputs = write(doors.top / "snapshot", TRIVIAL), write(doors.top / "cases", many(1))
    doors.evaluate("gRPC", *inputs)
    (first,) = (doors.state / "evals").iterdir()
    for number in range(size):
        id = f"20200101-000000-{number:012x}"
        files = {name: (first / name).read_text().replace(first.name, id) for name in ("record.json", "results.jsonl")}
        write(doors.state / "evals" / id, files)
    times = {
        f"list{door}": timed(lambda door=door: doors.command("list", remote=bool(door))) for door in ("", " by gRPC")
    }
    return times | {"show": doors.reading()["show"], "run by gRPC": doors.evaluate("gRPC", *inputs)}


def repository_files(doors: Doors, size: int, every_door: bool) -> dict[str, float]:
    for folder in range(size // 100):
        text = "def f{0}(x):\n    if x > {0}:\n        return [x, {1}]\n    return f{0}(x + 1)\n"
        write(doors.top / f"repository/{folder}", {f"{n}.py": text.format(n, folder) for n in range(100)})
    words = ("complete", doors.top / "repository", "--url", doors.url, "--rounds", 1000, "--json")
    return {
        f"complete{door}": timed(lambda door=door: doors.command(*words, remote=bool(door)))
        for door in ("", " by gRPC")
    }


PARTS = {
    cases: 10_000,
    snapshot_megabytes: 100,
    tensor_megabytes: 200,
    stored_evaluations: 1000,
    repository_files: 10_000,
}


@contextmanager
def daemon(url: str) -> Iterator[Doors]:
    top = Path(tempfile.mkdtemp())
    (top / "config.toml").write_text(f'model = [{{ url = "{url}" }}]')
    command = [*FUMEHOOD, "serve", "--state", top / "state", "--config", top / "config.toml"]
    address = f"unix:{top}/state/fumehood.sock"
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process, Client(address) as client:
        try:
            while not (top / "state/inbox").exists() and process.poll() is None:
                time.sleep(0.05)
            yield Doors(top, client, address, url)
            peak = re.findall(r"VmHWM:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text())[0]
            print(f"  the daemon's memory peaked at {int(peak) // 1000} MB", flush=True)
        finally:
            process.terminate()
    shutil.rmtree(top)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(part.__name__ for part in PARTS)}")
    parser.add_argument("--times", type=float, nargs="*", default=[1, 10], help="of the usual size")
    parser.add_argument("--one-door", action="store_true", help="for the slow parts")
    given = parser.parse_args()
    with model_server(lambda _: "x") as url:
        for part, usual in PARTS.items():
            for size in (
                int(usual * times) for times in given.times if part.__name__ in (given.parts or [part.__name__])
            ):
                print(f"{size:,} {part.__name__.replace('_', ' ')}", flush=True)
                with daemon(url) as doors:
                    for name, seconds in part(doors, size, not given.one_door).items():
                        print(f"  {name}: {seconds:.2f} s, {seconds / size * 1e3:.3g} ms each", flush=True)


if __name__ == "__main__":
    main()
