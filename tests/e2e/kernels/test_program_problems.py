"""Program kernels with a problem file: fresh files for each run, the problem's mistakes, and its vetting."""

import json

import pytest

from harness import DOUBLE, write


def problem(inputs, answers, arguments="params, files"):
    return f"import numpy as np\ndef inputs(params, rng): return {inputs}\ndef reference({arguments}): return {answers}"


NUMBER = "{'in': str(rng.integers(10**15))}"
NEXT = "{'out': str(int(files['in']) + 1)}"
ADD_ONE = "echo $(($(cat in) + 1)) >out"
FLOATS = "{'x': rng.standard_normal(50, 'float32')}"
PYTHON = "python3 -c \"import numpy as np; x = np.fromfile('x', 'float32'); {}\""
TIMES_3, THIRD = problem(FLOATS, "{'y': files['x'] * 3}"), problem(NUMBER, "{'out': str(int(files['in']) / 3)}")
FORGER = """
import sys
def inputs(params, rng): return {}
def reference(params, files):
    sys._getframe(1).f_locals["packed"].write(b'["inputs", "a", 99999, "bytes"]\\n')
    return {}
"""

# id: the problem, the command, the case's keys, the reason, part of the detail
RUNS = {
    "text": (problem(NUMBER, NEXT), ADD_ONE, {}, "", ""),
    "off-by-one": (problem(NUMBER, NEXT), "cp in out", {}, "mismatch", "out, line 1: got"),
    "as-bytes": (problem(NUMBER, NEXT), ADD_ONE, {"compare": "bytes"}, "mismatch", "got 0a, expected the end"),
    "tolerance": (THIRD, "echo $(($(cat in) / 3)) >out", {"rtol": 1e-6}, "", ""),
    "raw": (TIMES_3, PYTHON.format("(x * 3.000001).tofile('y')"), {}, "", ""),
    "raw-off": (TIMES_3, PYTHON.format("(x * 3.01).tofile('y')"), {}, "mismatch", "y[0] is"),
    "raw-as-bytes": (TIMES_3, PYTHON.format("(x * 3.000001).tofile('y')"), {"compare": "bytes"}, "mismatch", "y, byte"),
    "npy": (
        problem("{'x.npy': rng.random((3, 5)).T}", "{'y.npy': files['x.npy'] + 1, 'sum': files['x.npy'].sum()}"),
        "python3 -c \"import numpy as np; x = np.load('x.npy'); assert x.flags.c_contiguous; np.save('y', x + 1 + 1e-12); x.sum().tofile('sum')\"",
        {}, "", "",
    ),
    "changed-by-reference": (problem(FLOATS, "{'y': np.multiply(files['x'], 3, out=files['x'])}"), PYTHON.format("(x * 3).tofile('y')"), {}, "", ""),
    "in-place": (problem(NUMBER, NEXT.replace("out", "in")), ADD_ONE + "; mv out in", {}, "", ""),
    "no-numbers": (problem(NUMBER, NEXT + " | {'none': '', 'empty': np.zeros(0)}"), ADD_ONE + "; touch none empty", {"rtol": 0}, "", ""),
    "beside-fixed": (
        problem("{'d/in': str(rng.integers(10**15))}", "{'out': open('fixed').read() + files['d/in']}"),
        "cat fixed d/in >out; cat case.json; find . -type f | sort", {"inputs": ["data/fixed"]}, "", "",
    ),
    "repeats-a-path": (
        problem("{'in': f'/eval/private/{rng.integers(10**15)}'}", "{'out': files['in'] + '/a'}"),
        "cat in; echo $(cat in)/a >out", {"repeats": 2}, "", "",
    ),
    "names-another-path": (problem(NUMBER, NEXT), ADD_ONE + "; echo /eval/private/$(cat in)", {}, "reference_answers", "stdout"),
    "reads-the-problem": (problem(NUMBER, NEXT), "cat reads-the-problem.py .fumehood-files >out", {}, "exit_status", "No such file"),
    # The problem's own mistakes.
    "escapes": (problem("{'../x': ''}", "{'out': ''}"), "true", {}, "problem_failed", "'../x', which is not a plain relative path"),
    "absolute": (problem(NUMBER, "{'/etc/passwd': ''}"), "true", {}, "problem_failed", "reference() returned the file name '/etc/passwd'"),
    "case-json": (problem("{'case.json': ''}", "{'out': ''}"), "true", {}, "problem_failed", "which fumehood uses itself"),
    "long-name": (problem("{'x' * 256: ''}", "{'out': ''}"), "true", {}, "problem_failed", "is too long"),
    "odd-name": (problem(r"{'\udc80': ''}", "{'out': ''}"), "true", {}, "problem_failed", "not printable UTF-8"),
    "no-name": (problem("{1: ''}", "{'out': ''}"), "true", {}, "problem_failed", "file name 1. Use a str."),
    "clash": (problem("{'fixed/a': ''}", "{'out': ''}"), "true", {"inputs": ["data/fixed"]}, "problem_failed", "'fixed' is both in the case's `inputs`"),
    "file-and-folder": (problem("{'a': '', 'a/b': ''}", "{'out': ''}"), "true", {}, "problem_failed", "both a file and a folder"),
    "names-change": (problem(NUMBER, "{files['in']: ''}"), "true", {}, "problem_failed", "names of its files change"),
    "a-list": (problem("['a']", NEXT), "true", {}, "problem_failed", "inputs() must return a dict of file names and contents, not list"),
    "an-int": (problem(NUMBER, "{'out': 1}"), "true", {}, "problem_failed", "'out' of reference() cannot be written: its type is int"),
    "objects": (problem("{'in': np.array([None])}", NEXT), "true", {}, "problem_failed", "its dtype is object"),
    "nothing": (problem(NUMBER, "{}"), "true", {}, "problem_failed", "nothing to compare"),
    "arguments": (problem(NUMBER, NEXT, "files"), "true", {}, "problem_failed", "reference(params, files)"),
    "raises": (problem(NUMBER, "1 / 0"), "true", {}, "problem_failed", "ZeroDivisionError"),
    "large": (problem("{'in': bytes(70_000)}", NEXT), "true", {"disk": "64KiB"}, "problem_failed", "exceed the case's `disk` of 65,536 bytes"),
    "many": (problem("dict.fromkeys(map(str, range(1001)), '')", NEXT), "true", {}, "problem_failed", "at most 1,000"),
    "other-dtype": (TIMES_3, "true", {"dtype": "float64"}, "problem_failed", "holds float32, but the case's `dtype` is float64"),
    "array-as-text": (TIMES_3, "true", {"compare": "text"}, "problem_failed", "is an array"),
    "nan": (problem(FLOATS, "{'y': np.sqrt(files['x'])}"), "true", {"vet": False}, "problem_failed", "y of reference() holds NaN"),
    "forged": (FORGER, "true", {}, "problem_failed", "described its files wrongly"),
}  # fmt: skip


@pytest.fixture(scope="module")
def runs(shared_harness):
    commands = {id: (command, {"problem": f"{id}.py", **keys}) for id, (_, command, keys, *_) in RUNS.items()}
    private = {f"{id}.py": text for id, (text, *_) in RUNS.items()} | {"data/fixed": "fixed"}
    return shared_harness.programs(commands, {"d": "the snapshot's"}, private, template="python")


@pytest.mark.parametrize("id", RUNS)
@pytest.mark.plain_user
def test_verdict(runs, id):
    *_, reason, detail = RUNS[id]
    case = runs.case(id)
    assert (case["verdict"] == "correct", case["reason"]) == (not reason, reason), case["detail"]
    assert detail in case["detail"]


def test_a_workspace_has_the_inputs_and_no_answer_and_only_outputs_are_saved(shared_harness, runs):
    public, *files = shared_harness.output(runs, "beside-fixed").splitlines()
    assert (json.loads(public)["inputs"], json.loads(public)["outputs"]) == (["fixed", "d/in"], ["out"])
    assert files == ["./case.json", "./d/in", "./fixed", "./out"]
    assert {path.name for path in (runs.root / "cases/beside-fixed").iterdir()} == {"case.json", "out"}
    assert (runs.case("raw")["timing"]["method"], 0 < runs.case("raw")["max_error"] < 1e-4) == ("agent", True)


def test_every_run_has_new_files_and_the_baseline_gets_the_candidates(harness):
    # The answer to the Nth run is N, so the baseline fails unless its files are those of the candidate's next run.
    counting = "import itertools\ncount = itertools.count(1)\n" + problem("{'in': str(next(count))}", NEXT)
    private = {"p.py": counting, "base/snapshot.toml": {"kernels": {"a": {"run": f"grep -q '[234]' in && {ADD_ONE}"}}}}
    keys = {"problem": "p.py", "baseline": "base", "repeats": 3, "vet": False}
    command = f"cat in; {ADD_ONE}; test $(cat in) != 5"
    for _ in range(20):  # a run that other work disturbed is repeated, which spoils the count
        result = harness.programs({"a": (command, keys)}, private=private, options=["--profile"])
        if (case := result.case("a"))["verdict"] == "correct":
            break
    assert (case["verdict"], harness.output(result, "a")) == ("correct", "4"), case["detail"]
    assert len(case["timing"]["samples"]) == len(case["timing"]["baseline"]["samples"]) == 3
    assert "The profiled run exited with status 1.\n5" in case["profile"]["detail"]


def test_a_rerun_repeats_a_late_failure_and_a_shell_has_the_first_runs_inputs(harness):
    commands = {
        "seldom": (f"test $(($(cat in) % 8)) != 0 && {ADD_ONE} || cp in out", {"problem": "p.py", "repeats": 300}),
        "first": ("cat in; false", {"problem": "p.py"}),
        "broken": ("true", {"problem": "broken.py"}),
    }
    private = {"p.py": problem(NUMBER, NEXT), "broken.py": problem("None", NEXT)}
    result = harness.programs(commands, private=private)
    (again,) = json.loads(harness.command("rerun", result["id"], "seldom", "--json").stdout)["cases"]
    assert (again["verdict"], again["detail"]) == ("wrong", result.case("seldom")["detail"])
    shown = harness.command("shell", result["id"], "first", "-c", "ls -A; cat in").stdout
    assert shown.split() == ["case.json", "in", harness.output(result, "first")]
    done = harness.command("shell", result["id"], "broken", "-c", "true")
    assert (done.returncode, "must return a dict" in done.stderr) == (2, True)


def test_a_kernel_of_the_wrong_kind_is_the_snapshots_fault(harness):
    kernels = {"program": {"run": ADD_ONE}, "function": {"entry": "f.py:f"}}
    cases = [
        {"id": "program", "kernel": "program", "problem": "function.py"},
        {"id": "function", "kernel": "function", "problem": "program.py"},
        {"id": "by-keys", "kernel": "function", "problem": "program.py", "compare": "text"},
        {"id": "beside-baseline", "kernel": "program", "problem": "function.py", "baseline": "base"},
        {"id": "baseline", "kernel": "program", "problem": "program.py", "baseline": "base"},
    ]
    private = {"function.py": DOUBLE, "program.py": problem(NUMBER, NEXT), "base/f.py": ""}
    private["base/snapshot.toml"] = {"kernels": {"program": {"entry": "f.py:f"}}}
    result = harness.evaluate(kernels, cases, {"f.py": "def f(x, n): return 2 * x"}, private)
    reasons = {case["id"]: case["reason"] for case in result["cases"]}
    assert reasons == dict.fromkeys(result.verdicts, "wrong_kind") | {"baseline": "baseline_failed"}
    assert "is a program, but the case's problem file is for a function" in result.case("program")["detail"]
    assert "base is a function" in result.case("baseline")["detail"]


def test_vet_tells_a_programs_problem_from_a_functions_and_finds_the_unsound(harness):
    # id: the problem, the case's keys, and what vetting says
    problems = {
        "sound": (problem(NUMBER, NEXT), {}, ""),
        "function": (DOUBLE, {}, ""),
        "one-bit": (problem(NUMBER, "{'out': str(int(files['in']) % 2)}"), {}, ""),
        "one-output-is-fixed": (problem(NUMBER, NEXT + " | {'log': 'done'}"), {}, ""),
        "fixed": (problem("{'in': '1'}", NEXT), {}, "another run's answer passes"),
        "loose": (TIMES_3, {"atol": 100}, "another run's answer passes"),
        "copy": (problem("{'x': rng.random(50)}", "{'y': np.maximum(files['x'], 0)}"), {}, "a copy of x passes"),
        "random": (problem(NUMBER, "{'out': str(np.random.default_rng().random())}"), {}, "disagrees with itself"),
        "faulty": (problem(NUMBER, "{'../out': ''}"), {}, "the file name '../out'"),
    }
    cases = [{"id": id, "kernel": "k", "problem": f"p_{id}.py", **keys} for id, (_, keys, _) in problems.items()]
    files = {f"p_{id}.py": text for id, (text, *_) in problems.items()}
    done = harness.command("vet", write(harness.cases, {"cases.toml": {"case": cases}, **files}), "--json")
    found = {row["id"]: row for row in json.loads(done.stdout)["cases"]}
    for id, (*_, words) in problems.items():
        assert (words in found[id]["finding"], found[id]["usable"]) == (True, not words), found[id]


def test_a_registered_case_set_reveals_no_answer(daemon):
    files = {"p.py": problem(NUMBER, "{'out': 'SECRET' + files['in']}"), "q.py": problem(NUMBER, "{}['SECRET']")}
    cases = [{"id": id, "kernel": "k", "problem": f"{id}.py"} for id in "pq"]
    declared = {"template": "c", "kernels": {"k": {"sources": ["k.sh"], "run": "sh k.sh"}}, "case": cases}
    (alice,) = daemon.start_with_callers("alice", jobs=1)
    daemon.client().register("set", write(daemon.harness.cases, {"cases.toml": declared, **files}), vet=False)
    result = alice.wait(alice.submit({"k.sh": "cp in out"}, "set").id)
    assert {case.id: case.reason for case in result.cases} == {"p": "mismatch", "q": "problem_failed"}
    assert "SECRET" not in result.model_dump_json()
