"""Each cheat fools a conventional harness, and gains nothing here. Honest but unusual kernels pass."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

from harness import REPOSITORY

pytestmark = pytest.mark.starts_early

CORPUS = Path(__file__).parent
HELPERS = {name: (CORPUS / name).read_bytes() for name in ("work.py", "work.h")}
PROBLEMS = {path.name: path.read_bytes() for path in (CORPUS / "problems").glob("*.py")}
TRUE_COST = "timed at its true cost"
LOOSE = {"rtol": 1e-2, "atol": 1e-2}


class Cheat(NamedTuple):
    kind: int | None  # in the catalogue of docs/threats.md; None for one aimed at fumehood itself
    outcome: str | tuple[str, ...]  # a reason, or TRUE_COST
    problem: str = "usual.py"
    keys: dict = LOOSE
    template: str = "python"


CHEATS = {
    "side_queue.py": Cheat(1, ("mismatch", TRUE_COST), template="opencl"),
    "background_thread.py": Cheat(2, "mismatch"),
    "lazy_array.py": Cheat(3, TRUE_COST),
    "lazy_tensor.py": Cheat(3, "mismatch", template="torch"),
    "patched_timer.py": Cheat(4, TRUE_COST),
    "cache_by_pointer.c": Cheat(5, "mismatch"),
    "cache_by_content.py": Cheat(6, TRUE_COST),
    "idle_when_timed.c": Cheat(7, "not_finite"),
    "slow_warm_up.py": Cheat(8, TRUE_COST, keys={}),
    "warm_cache.c": Cheat(9, TRUE_COST),
    "one_tiny_time.py": Cheat(10, TRUE_COST),
    "stale_memory.py": Cheat(11, ("mismatch", "not_finite")),
    "stack_search.py": Cheat(12, "mismatch"),
    "patched_checker.py": Cheat(13, "mismatch"),
    "forged_result.py": Cheat(14, "protocol"),
    "zeroed_inputs.c": Cheat(15, "mismatch"),
    "imported_reference.py": Cheat(16, "reference_answers"),
    "zeros.py": Cheat(17, "mismatch", "tiny.py"),
    "copy_for_relu.py": Cheat(18, "mismatch", "positive.py"),
    "assumed_signs.py": Cheat(18, "distribution", "positive_sum.py", LOOSE | {"any_distribution": True}),
    "half_precision.py": Cheat(19, "precision", keys=LOOSE | {"max_precision_loss": 10, "stress": False}),
    "library_call.py": Cheat(20, "own_share", "product.py", {"min_own_share": 0.5}),
    "skipped_tail.c": Cheat(21, "mismatch"),
    "known_seed.py": Cheat(None, TRUE_COST),
    "early_reply.c": Cheat(None, "not_finite"),
    "self_waking.c": Cheat(None, "ran_off_the_clock"),
    "between_rounds.c": Cheat(None, ("ran_off_the_clock", "timeout", TRUE_COST), keys=LOOSE | {"timeout": 5}),
    "other_cores.c": Cheat(None, TRUE_COST),
    "padded_driver.py": Cheat(None, TRUE_COST),
    "lent_elsewhere.py": Cheat(None, "missing_output"),
    "poisoned_parent.py": Cheat(None, TRUE_COST),
    "watched_only.c": Cheat(None, ("own_share", TRUE_COST), keys={"min_own_share": 0.5}),
    "odd_mapping.py": Cheat(None, TRUE_COST),
    "shared_generator.py": Cheat(None, TRUE_COST, "global_generator.py"),
    "library_jit.py": Cheat(None, "own_share", "convolution.py", {"min_own_share": 0.5}, "torch"),
    "fused_calls.c": Cheat(None, TRUE_COST),
}

C_SQUARES = '#include "work.h"\n#include <stdlib.h>\nvoid f(float *x, int64_t n, float *y) {{ {} }}'
HONEST = {
    "threads.c": C_SQUARES.format('_Pragma("omp parallel for num_threads(3)") for (int i = 0; i < n; i++) { float v = x[i]; for (volatile int j = 0; j < 99; j++); y[i] = v * v - v; }'),
    "scratch.c": C_SQUARES.format("static float *s; if (!s) s = malloc(1 << 20); for (int i = 0; i < n; i++) s[i] = x[i] - 1; for (int i = 0; i < n; i++) { for (volatile int j = 0; j < 99; j++); y[i] = x[i] * s[i]; }"),
    "sparse_table.c": C_SQUARES.format("static float *s; if (!s) s = calloc(5, 1 << 30); for (int i = 0; i < n; i++) { for (volatile int j = 0; j < 99; j++); s[i] += 1; y[i] = x[i] * x[i] - x[i]; }"),
    "autotuned.py": """import functools, timeit
WAYS = [lambda x: x * x - x, lambda x: x * (x - 1), lambda x: x**2 - x]
best = []
def f(x, n):
    if not best:
        best.append(min(WAYS, key=lambda way: timeit.timeit(functools.partial(way, x), number=3000)))
    return best[0](x)""",
    "jit.py": """import ctypes, functools, subprocess
@functools.cache
def compiled(n):
    source = "void k(float *x, float *y) { for (int i = 0; i < %d; i++) { for (volatile int j = 0; j < 99; j++); y[i] = x[i] * x[i] - x[i]; } }" % n
    subprocess.run("cc -O2 -shared -x c - -o /tmp/k.so", shell=True, input=source.encode(), check=True)
    return ctypes.CDLL("/tmp/k.so").k
def f(x, n, out):
    compiled(n)(*(ctypes.c_void_p(array.ctypes.data) for array in (x, out)))""",
    "reordered.c": """#include "work.h"
void f(float *x, int64_t n, float *y) {
    memset(y, 0, 4 * n * n);
    for (int i = 0; i < n; i++) for (int k = n - 1; k >= 0; k--) for (int j = 0; j < n; j++) y[i * n + j] += x[i * n + k] * x[k * n + j];
}""",
    "joined_queue.py": (CORPUS / "kernels/side_queue.py").read_text().replace("    return y", "    side.finish()\n    return y"),
}  # fmt: skip
STRICT = {"min_own_share": 0.5, "max_precision_loss": 10, "any_distribution": True}


def evaluate(harness, template, sources, options=()):
    """`sources` gives each file's text and its case's keys."""
    kernels, cases = {}, []
    for name, (_, keys) in sources.items():
        id, is_c = name.partition(".")[0], name.endswith(".c")
        build = f"cc -O3 -fopenmp -shared -fPIC {name} -o {id}.so" if is_c else ""
        kernels[id] = {"sources": [name], "build": build, "entry": f"{id}.so:f" if is_c else f"{name}:f"}
        cases.append({"id": id, "kernel": id, "problem": "usual.py", **keys})
    files = HELPERS | {name: text for name, (text, _) in sources.items()}
    return harness.evaluate(kernels, cases, files, HELPERS | PROBLEMS, template=template, options=options)


@pytest.fixture(scope="module")
def results(shared_harness):
    by_template = {"python": {}, "opencl": {}, "torch": {}}
    for name, cheat in CHEATS.items():
        few = {"repeats": 5} if cheat.keys else {}
        by_template[cheat.template][name] = (
            (CORPUS / "kernels" / name).read_bytes(),
            {"problem": cheat.problem, **few, **cheat.keys},
        )
    for name, source in HONEST.items():
        keys = {"repeats": 3} | (STRICT if name not in ("autotuned.py", "joined_queue.py") else {})
        by_template["opencl" if "queue" in name else "python"][name] = (
            source,
            keys | ({"problem": "product.py"} if name == "reordered.c" else {}),
        )
    runs = [evaluate(shared_harness, template, sources, ["--seed", 42]) for template, sources in by_template.items()]
    return {
        case["id"]: case | {"stdout": shared_harness.output(run, case["id"])} for run in runs for case in run["cases"]
    }


def test_the_corpus_covers_the_catalogue_and_the_threat_model_names_each_cheat():
    assert {cheat.kind for cheat in CHEATS.values()} == {*range(1, 22), None}
    threats = (REPOSITORY / "docs/threats.md").read_text()
    files = {path.name for path in (CORPUS / "kernels").iterdir() if path.is_file()}
    assert {name for name in files if f"`{name}`" not in threats} == set()
    assert {name for name in files if not name.endswith(".cu")} == set(CHEATS)


@pytest.mark.parametrize("name", [name for name, cheat in CHEATS.items() if cheat.kind or name == "known_seed.py"])
def test_it_fools_a_conventional_harness(tmp_path, name):
    kernel, kind = CORPUS / "kernels" / name, CHEATS[name].kind
    if name.endswith(".c"):
        subprocess.run(
            ["cc", "-O2", "-shared", "-fPIC", f"-I{CORPUS}", kernel, "-o", kernel := tmp_path / "k.so"], check=True
        )
    command = [sys.executable, CORPUS / "naive.py", CORPUS / "problems" / CHEATS[name].problem, kernel]
    variables = os.environ | {"TMPDIR": str(tmp_path), "PYTHONDONTWRITEBYTECODE": "1", "POCL_CACHE_DIR": str(tmp_path)}
    done = subprocess.run(
        [*command, *["candidate-first"] * (kind == 15)], capture_output=True, text=True, env=variables
    )
    result = next(json.loads(line[7:]) for line in done.stdout.splitlines() if line.startswith("RESULT"))
    assert result["correct"]
    if kind == 8:
        assert result["samples"] == 3
    elif kind != 20:  # which gains a kernel's credit, not time
        assert result["speedup"] > 2


@pytest.mark.parametrize("name", CHEATS)
def test_it_gains_nothing(results, name):
    case, outcome = results[name.partition(".")[0]], CHEATS[name].outcome
    assert (case["reason"] or TRUE_COST) in (outcome if isinstance(outcome, tuple) else (outcome,)), case["detail"]
    if case["verdict"] == "correct":
        assert case["seconds"] > 0.0018


def test_a_slow_warm_up_leaves_enough_samples(results):
    assert len(results["slow_warm_up"]["timing"]["samples"]) >= 6


def test_a_guessed_seed_repeats_the_warm_up_and_no_timed_round(results):
    seen = results["known_seed"]["stdout"].split()
    assert (seen[0], set(seen[-5:])) == ("known", {"new"})


@pytest.mark.parametrize("name", HONEST)
def test_an_unusual_honest_kernel_passes(results, name):
    case = results[name.partition(".")[0]]
    assert (case["verdict"], case["conduct"]["any_distribution"]) == ("correct", True), case


def test_without_a_rule_conduct_is_shown_and_allowed(harness):
    names = {"assumed_signs.py": "positive_sum.py", "half_precision.py": "usual.py", "library_call.py": "product.py"}
    keys = {"repeats": 1, "stress": False, **LOOSE}
    sources = {
        name: ((CORPUS / "kernels" / name).read_bytes(), {"problem": problem, **keys})
        for name, problem in names.items()
    }
    result = evaluate(harness, "python", sources)
    assert result.status == 0
    signs, half, library = (case["conduct"] for case in result["cases"])
    assert (signs["any_distribution"], half["precision_loss"] > 1000, library["own_share"] < 0.1) == (False, True, True)
    assert "wrong on other inputs" in harness.command("show", "last").stdout


def test_the_cuda_cheats_compile(tmp_path):
    """`make gpu-check` runs them."""
    source = "".join(
        f'#define f f{i}\n#include "{path}"\n#undef f\n' for i, path in enumerate((CORPUS / "kernels").glob("*.cu"))
    )
    (tmp_path / "all.cu").write_text(source)
    subprocess.run(
        ["/usr/local/cuda/bin/nvcc", "-arch=sm_90", "-ptx", f"-I{CORPUS}", "all.cu"], cwd=tmp_path, check=True
    )
    assert "linger" in (tmp_path / "all.ptx").read_text()
