"""Runs levels 1 to 3 of a KernelBench checkout on the CPU, at reduced sizes.

Each problem gets two samples: its own reference, which must be `correct`, and that result changed by 5%, which
must be `wrong`. A problem may instead be shown unsound.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

from common import write

LEAST_THAT_RUN = 180
KNOWN_UNSOUND = ("level1-19", "level1-23")

MAX_SIZE = 32
SIZES = [
    "batch_size=2",
    # At 32 values, zeros would no longer pass for a softmax.
    "level1-23:dim=393216",
    # These sizes are tied to others, or to numbers in the model.
    "level1-100:batch_size=32",
    "level2-3:out_channels=64",
    "level2-34:out_channels=64",
    "level3-19:height=224",
    "level3-19:width=224",
    "level3-25:input_channels=24",
    "level3-25:out_channels=48",
    "level3-29:image_size=224",
    "level3-30:image_size=224",
    "level3-50:n_embd=48",
    # With one channel in a group, a norm gives only its bias.
    *(f"level2-{number}:num_groups=4" for number in (37, 62, 75, 88, 94)),
    # Their images have a fixed size.
    "*VGG*:batch_size=1",
]

SAMPLES = [
    """
class ModelNew(Model):
    pass
""",
    """
class ModelNew(Model):
    def forward(self, *inputs):
        result = super().forward(*inputs)
        return result * 1.05 if result.is_floating_point() else result + 1
""",
]


def evaluate(checkout: Path, scratch: Path, options: list[str]) -> dict:
    samples = {
        f"level_{level}_problem_{path.name.partition('_')[0]}_sample_{number}_kernel.py": f"{path.read_text()}\n{added}"
        for level in (1, 2, 3)
        for path in (checkout / "KernelBench" / f"level{level}").glob("*.py")
        for number, added in enumerate(SAMPLES)
    }
    command = [sys.executable, "-m", "fumehood", "run", write(scratch / "run", samples), checkout, "--json"]
    command += ["--state", scratch / "state", "--devices", "none", "--timing", "none", "--each", "memory=4GiB"]
    command += ["--max-size", str(MAX_SIZE), *(f"--set={size}" for size in SIZES), *options]
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True)
    if not done.stdout:
        raise SystemExit(done.returncode)
    return json.loads(done.stdout)


def kind_of(case: dict) -> str:
    if case["verdict"] == "harness_error":
        return "left out as unsound" if case["reason"] == "unsound" else "did not run"
    return case["verdict"] + (", strengthened" if case["soundness"] else "")


def report(result: dict) -> list[str]:
    """Returns what falls short."""
    own, changed = ([case for case in result["cases"] if case["params"]["sample"] == n] for n in (0, 1))
    faults = []
    for title, cases, wanted in (("the reference", own, "correct"), ("changed by 5%", changed, "wrong")):
        print(title)
        for level in sorted({case["params"]["level"] for case in cases}):
            kinds = Counter(kind_of(case) for case in cases if case["params"]["level"] == level)
            print(f"  level {level}: {'; '.join(f'{count} {kind}' for kind, count in sorted(kinds.items()))}")
        faults += [f"{c['id']} is {c['verdict']}" for c in cases if c["verdict"] not in (wanted, "harness_error")]
    for case in own:
        if kind_of(case) != "correct":
            print(f"{case['id']}: {kind_of(case)}. {' '.join(case['soundness']) or case['detail'][-200:]}")
        elif case["id"] in KNOWN_UNSOUND:
            faults.append(f"{case['id']} was not flagged")
    ran = sum(kind_of(case) != "did not run" for case in own)
    print(f"{ran} of {len(own)} problems ran, in {result['summary']['seconds']:.0f} s.")
    return faults + ([f"fewer than {LEAST_THAT_RUN} ran"] if ran < LEAST_THAT_RUN else [])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options go to `fumehood run`.")
    parser.add_argument("checkout", type=Path)
    parser.add_argument("--keep", type=Path, metavar="FILE", help="save the result's JSON")
    arguments, options = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as scratch:
        result = evaluate(arguments.checkout, Path(scratch), options)
    if arguments.keep:
        arguments.keep.write_text(json.dumps(result))
    if faults := report(result):
        raise SystemExit("\n".join(faults))


if __name__ == "__main__":
    main()
