"""The folder of generated files. What it holds already is reused.

KernelBench/   the problems at their small sizes
run/           a run's folder. Sample 0 is a problem's rewrite, and samples 1 and 2 are its mutants
labels/        for each problem, what its samples are and what the oracle found
peer.json      whether KernelBench's evaluator passes each file. peer.log has its errors
result.json    fumehood's latest result
"""

import json
import random
import sys
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import torch
from changes import Change
from faults import mutations
from oracle import Oracle, Unfit
from problems import Problem
from rewrites import compiled_rewrite, rewrites

MUTANTS = 2


class Sample(NamedTuple):
    problem: str
    case: str
    file: str
    problem_file: str
    is_mutant: bool
    kind: str
    change: str
    differs_on: str = ""  # the first of the oracle's distributions on which a mutant differs
    error: float | None = None  # of a mutant there; of a rewrite in float32, on the problem's own inputs


def samples_of(problem: Problem, folder: Path, seed: int) -> list[Sample]:
    labels = folder / "labels" / f"{problem.id}.json"
    if not labels.exists():
        print(f"Generating {problem.id}", file=sys.stderr, flush=True)
        samples = _generate(problem, folder, seed)
        _write(labels, json.dumps({"seed": seed, "samples": [one._asdict() for one in samples]}, indent=1))
    kept = json.loads(labels.read_text())
    if kept["seed"] != seed:
        raise SystemExit(f"{labels} was made from seed {kept['seed']}. Give that --seed, or another folder.")
    return [Sample(**fields) for fields in kept["samples"]]


def _generate(problem: Problem, folder: Path, seed: int) -> list[Sample]:
    torch.set_num_threads(1)  # sums, and so the choices, would depend on the number of cores
    source, rng = problem.small_source(), random.Random(f"{seed} {problem.id}")
    try:
        oracle = Oracle(source, rng.randrange(2**31))
    except ModuleNotFoundError as error:
        raise SystemExit(f"{problem.path} needs {error.name}. Install it beside fumehood.") from None
    mutants = _mutants(oracle, rng)
    compiled = compiled_rewrite(problem.id, seed)
    rewrite = (compiled, {}) if compiled else _rewrite(oracle, rng)
    problem_file = f"KernelBench/level{problem.level}/{problem.path.name}"
    _write(folder / problem_file, source)
    samples = []
    for number, (change, found) in enumerate([rewrite, *mutants]):
        file = f"run/level_{problem.level}_problem_{problem.number}_sample_{number}_kernel.py"
        _write(folder / file, source + change.source())
        case = problem.id + (f"-sample{number}" if number else "")
        samples.append(Sample(problem.id, case, file, problem_file, number > 0, change.kind, str(change), **found))
    return samples


def _mutants(oracle: Oracle, rng: random.Random) -> list[tuple[Change, dict]]:
    """Each of another kind. One that does not differ is taken only if too few do."""
    differing, others = {}, {}
    for change in mutations(oracle.calls, rng):
        if len(differing) < MUTANTS and change.kind not in differing:
            with suppress(Unfit):
                if found := oracle.difference(change):
                    differing[change.kind] = change, {"differs_on": found.distribution, "error": found.error}
                else:
                    others.setdefault(change.kind, (change, {}))
    return [*differing.values(), *(one for kind, one in others.items() if kind not in differing)][:MUTANTS]


def _rewrite(oracle: Oracle, rng: random.Random) -> tuple[Change, dict]:
    """The first that is within the tolerance and rounds differently. An exact operator, such as ReLU, has none."""
    fitting = []
    for change in rewrites(oracle.calls, oracle.product_terms, rng):
        with suppress(Unfit):
            error, is_close = oracle.rounding_of(change)
            if is_close and error:
                return change, {"error": error}
            fitting.append((not is_close, rng.random(), change, error))
    *_, change, error = min(fitting)
    return change, {"error": error}


def _write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
