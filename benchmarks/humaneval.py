"""HumanEval-Infilling, executed with a sandbox for each sample, beside its own harness from a checkout."""

import argparse
import gzip
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from common import FUMEHOOD, alternate, model_server, row, timed
from fumehood.devices.cores import usable_cores

# Its harness ships with the line that runs a sample commented out, for the user to enable.
PEER = """
import re, sys, types
sys.path.insert(0, sys.argv[1])
module = sys.modules["human_eval_infilling.execution"] = types.ModuleType("human_eval_infilling.execution")
source = open(sys.argv[1] + "/human_eval_infilling/execution.py").read()
exec(re.sub(r"(?m)^# ?( *)(exec\\(check_program.*)", r"                    \\2", source), vars(module))
from human_eval_infilling.evaluation import evaluate_functional_correctness
assert evaluate_functional_correctness("single-line", sys.argv[2], [1], int(sys.argv[3])) == {"pass@1": 1}
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path, help="of openai/human-eval-infilling")
    parser.add_argument("--repeats", type=int, default=2)
    given = parser.parse_args()
    file = given.checkout / "data/HumanEval-SingleLineInfilling.jsonl.gz"
    tasks = [json.loads(line) for line in gzip.decompress(file.read_bytes()).splitlines()]
    truth = {(task["prompt"], task["suffix"]): task["canonical_solution"] for task in tasks}
    with (
        tempfile.TemporaryDirectory() as folder,
        model_server(lambda b: truth.get((b["prompt"], b["suffix"]), "")) as url,
    ):
        samples = Path(folder, "samples.jsonl")
        rows = ({"task_id": task["task_id"], "completion": task["canonical_solution"]} for task in tasks)
        samples.write_text("\n".join(map(json.dumps, rows)))

        def ours() -> None:
            command = [*FUMEHOOD, "complete", file, "--url", url, "--state", Path(folder, "state"), "--json"]
            rounds = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)["rounds"]
            assert [round["tests"] for round in rounds] == ["passed"] * len(tasks)

        def theirs() -> None:
            command = [sys.executable, "-c", PEER, given.checkout, samples, str(len(usable_cores()))]
            done = subprocess.run(command, capture_output=True, text=True)
            assert not done.returncode, done.stderr[-2000:]

        mine, peer = alternate(given.repeats, lambda: len(tasks) / timed(ours), lambda: len(tasks) / timed(theirs))
    row("HumanEval-Infilling", mine, "its own harness", peer, "samples a second", least=2)


if __name__ == "__main__":
    main()
