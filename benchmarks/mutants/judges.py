"""The verdicts of fumehood, and of KernelBench's own evaluator, on generated files."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from corpus import Sample

PEER = Path(__file__).parents[1] / "kernelbench_peer.py"
# torch.compile starts with an empty cache in each sandbox, and the machine may be busy.
DEFAULTS = ["--devices", "none", "--timing", "none", "--each", "memory=6GiB", "--each", "timeout=900"]


def fumehood_result(folder: Path, samples: list[Sample], options: list[str]) -> dict:
    with tempfile.TemporaryDirectory() as state:
        command = [sys.executable, "-m", "fumehood", "run", folder / "run", folder / "KernelBench", "--json"]
        command += ["--state", state, *DEFAULTS, *(f"--case={sample.case}" for sample in samples), *options]
        done = subprocess.run(command, stdout=subprocess.PIPE, text=True)
    if not done.stdout:
        raise SystemExit(done.returncode)
    return json.loads(done.stdout)


def peer_verdicts(folder: Path, samples: list[Sample], checkout: Path) -> dict[str, bool]:
    """Whether it passes each file. One process serves them all, since no time is measured."""
    kept = folder / "peer.json"
    verdicts = json.loads(kept.read_text()) if kept.exists() else {}
    files = [file for sample in samples if sample.file not in verdicts for file in (sample.problem_file, sample.file)]
    if files:
        print(f"Running KernelBench's evaluator on {len(files) // 2} files", file=sys.stderr)
        command = [sys.executable, PEER.resolve(), checkout.resolve(), "cpu", *files, "--untimed"]
        log = folder / "peer.log"
        with (
            log.open("a") as errors,
            subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, stderr=errors, text=True) as peer,
        ):
            for line in peer.stdout:
                if line.startswith('{"solution"'):
                    result = json.loads(line)
                    verdicts[result["solution"]] = result["correctness"]
                    kept.write_text(json.dumps(verdicts, indent=1))
        if peer.returncode:
            raise SystemExit(
                f"KernelBench's evaluator exited with status {peer.returncode}:\n{log.read_text()[-2000:]}"
            )
    return verdicts
