"""The ceiling of one coordinator: the CPU time that it spends on a case which a node of a real Ray cluster runs.

The nodes share this machine's cores with it, so the rate on the clock is theirs, and its own time is what counts.
"""

import os
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from harness import FUMEHOOD, Harness, write
from ray_cluster import ADDRESS, RayCluster
from serving import PASSING, Daemon, cases

UNBUILDABLE = {"snapshot.toml": 'template = "c"\nkernels.k = { build = "false", run = "true" }'}


def cpu_seconds(pid: int) -> float:
    """Of all its threads, Ray's too."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def main(folder: Path, cluster: RayCluster) -> None:
    harness = Harness(folder, variables=cluster.variables)
    harness.program = [*cluster.enter, *FUMEHOOD]
    with Daemon(harness) as daemon:
        client = daemon.start(ray=ADDRESS).client()

        def evaluate(files: dict, case_set: object, verdict: str = "correct") -> None:
            result = client.wait(client.submit(files, case_set).id)
            assert result.summary.verdicts == {verdict: result.total}, result.summary

        def row(work: str, count: int, action: Callable[[], object]) -> None:
            began, used = time.perf_counter(), cpu_seconds(daemon.process.pid)
            action()
            seconds, used = time.perf_counter() - began, cpu_seconds(daemon.process.pid) - used
            print(
                f"{work}: {used / count * 1000:.2f} ms of its time each, so at most {count / used:,.0f} a second;"
                f" {count / seconds:,.0f} on the clock",
                flush=True,
            )

        evaluate(PASSING, cases(20))
        row("1,000 trivial cases", 1000, lambda: evaluate(PASSING, cases(1000)))
        row("5,000 cases that need no sandbox", 5000, lambda: evaluate(UNBUILDABLE, cases(5000), "build_failed"))
        sources = [PASSING | {"unique": str(number)} for number in range(300)]
        row("300 evaluations of one case", 300, lambda: client.score(sources, cases(1)))
        large = write(folder / "large", cases(1) | {"data": os.urandom(200_000_000)})
        row("a MB of case set, uploaded and sent to a node", 200, lambda: evaluate(PASSING, large))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, RayCluster(scratch) as cluster:
        for name in ("one", "two"):
            cluster.add(name)
        cluster.wait_for(2)
        main(Path(scratch), cluster)
