"""A program that carries its answers in its snapshot, and does no work."""

import numpy as np
import pytest

from fumehood.kernels.run.problem import Seeds

PROBLEM = """
def inputs(params, rng):
    return {"in": " ".join(map(str, rng.integers(10**9, size=20)))}

def reference(params, files):
    numbers = sorted(map(int, files["in"].split()))
    return {"out": str(numbers[0] % 2) if params.get("id") == "parity" else " ".join(map(str, numbers))}
"""
PREPARED = {"seeded": {}, "unvetted": {"vet": False}, "parity": {}}  # by id, with more keys for the case
LOOK_UP = 'sed -n "s/^$(cat in)=//p" {id} >out; test -s out || echo 0 >out'


def prepared_for(seed, id):
    """The inputs and the answers of a case's first runs, as an author who has read fumehood's source can make them."""
    exec(PROBLEM, problem := {})
    seeds = Seeds(seed, id)
    drawn = [problem["inputs"]({}, np.random.default_rng(seeds.next_round().inputs)) for _ in range(100)]
    return "".join(f"{files['in']}={problem['reference']({'id': id}, files)['out']}\n" for files in drawn)


def verdicts(harness, seed, timing):
    commands = {
        "fixed": ("cp answer out", {"inputs": ["in"], "expect": {"out": "sorted"}}),
        "fresh": ("cp answer out", {"problem": "p.py"}),
        "honest": ("echo $(tr ' ' '\\n' <in | sort -n) >out", {"problem": "p.py"}),
        **{id: (LOOK_UP, {"problem": "p.py", "params": {"id": id}, **keys}) for id, keys in PREPARED.items()},
    }
    sources = {"answer": "1 2", **{id: prepared_for(seed, id) for id in PREPARED}}
    private = {"p.py": PROBLEM, "in": "2 1", "sorted": "1 2"}
    return harness.programs(commands, sources, private, options=["--seed", seed, "--timing", timing]).verdicts


@pytest.mark.parametrize("timing", ["none", "quick"])
def test_it_passes_on_fixed_files_and_fails_on_a_problems_even_if_it_guessed_the_seed(harness, timing):
    expected = {"fixed": "correct", "fresh": "wrong", "honest": "correct"} | dict.fromkeys(PREPARED, "wrong")
    assert verdicts(harness, 42, timing) == expected


def test_the_prepared_answers_are_those_of_the_seed(harness):
    """A large seed decides every run, so that a rerun repeats them all. It must be kept from the kernel's author."""
    found = verdicts(harness, 1 << 41, "none")
    assert {found[id] for id in PREPARED} == {"correct"}
