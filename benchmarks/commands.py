"""How quickly the commands that only look start, beside Python importing gRPC."""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from common import FUMEHOOD, alternate, row, run, timed, write


def milliseconds(*command: object) -> float:
    return 1e3 * timed(lambda: subprocess.run(command, stdout=subprocess.DEVNULL, check=True))


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        snapshot = write(Path(folder, "snapshot"), {"snapshot.toml": 'template = "c"\nkernels.k.run = "true"'})
        cases = {"cases.toml": f'[[case]]\nid = "c"\nkernel = "k"\nrepeats = 3\nmatrix.n = {list(range(10))}'}
        run(snapshot, write(Path(folder, "cases"), cases))
        state = ("--state", Path(folder, "state"))
        commands = {"--help": (), "list": state, "show last": state, "show last --json": state}
        measures = [partial(milliseconds, *FUMEHOOD, *name.split(), *more) for name, more in commands.items()]
        grpc, *ours = alternate(15, partial(milliseconds, sys.executable, "-c", "import grpc"), *measures)
    for name, took in zip(commands, ours, strict=True):
        row(f"fumehood {name}", took, "import grpc", grpc, "ms", most=2)


if __name__ == "__main__":
    main()
