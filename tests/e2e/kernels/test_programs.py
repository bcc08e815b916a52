"""Program kernels: their verdicts, builds, parameters and repeats."""

import io
import json

import numpy as np
import pytest

from harness import until_timed


def npy(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


def expect(answer, **keys):
    return {"expect": {"out": answer}, **keys}


def save(array):
    return f"python3 -c \"import numpy as np; np.save(open('out', 'wb'), {array})\""


ANSWERS = {
    "lines.txt": "1\n2\n3\n",
    "windows.txt": "\ufeff1\r\n2\r\n3\r\n\r\n",
    "numbers.txt": "sum: 1.5, 2.5\n100\n",
    "bytes.bin": b"\0\1\r\n",
    "array.npy": npy(np.arange(6.0).reshape(2, 3)),
    "raw.f32": np.float32([1, 2]).tobytes(),
}
HUGE_HEADER = (
    r"""printf '\223NUMPY\1\0F\0{"descr": "<f8", "fortran_order": False, "shape": (999999999999,)}    ' >out"""
)

# id: command, keys, verdict, reason, part of the detail
TABLE = {
    "exit-0": ("true", {}, "correct", "", ""),
    "same": ("seq 3 >out", expect("lines.txt"), "correct", "", ""),
    "answer-from-windows": ("seq 3 >out", expect("windows.txt"), "correct", "", ""),
    "exact": ("seq 3 >out", expect("windows.txt", compare="bytes"), "wrong", "mismatch", "byte 0"),
    "other-line": ("printf '1\\n5\\n3\\n' >out", expect("lines.txt"), "wrong", "mismatch", "line 2: got '5', expected '2'"),
    "short": ("seq 2 >out", expect("lines.txt"), "wrong", "mismatch", "line 3: got the end of the file, expected '3'"),
    "long": ("seq 4 >out", expect("lines.txt"), "wrong", "mismatch", "line 4: got '4', expected the end of the file"),
    "binary": (r"printf '\0\1\n' >out", expect("bytes.bin"), "wrong", "mismatch", "byte 2: got 0a, expected 0d 0a"),
    "no-output": ("true", expect("lines.txt"), "wrong", "missing_output", "out was not written"),
    "link": ("seq 3 >real; ln -s real out", expect("lines.txt"), "wrong", "missing_output", "is a link"),
    "near": ("echo sum: 1.5001 2.5 1e2 >out", expect("numbers.txt", rtol=1e-3), "correct", "", ""),
    "far": ("printf 'sum: 1.5 2.5\\n101' >out", expect("numbers.txt", rtol=1e-3), "wrong", "mismatch", "line 2 (value 4) is 101.0, expected 100.0"),
    "nan": ("echo sum: 1.5 nan 100 >out", expect("numbers.txt", atol=1e9), "wrong", "not_finite", "is nan"),
    "few": ("echo sum: 1.5 2.5 >out", expect("numbers.txt", rtol=1e-3), "wrong", "wrong_shape", "3 values, expected 4"),
    "word": ("echo max: 1.5 2.5 100 >out", expect("numbers.txt", rtol=1e-3), "wrong", "mismatch", "'max', expected 'sum'"),
    "npy": (save("np.arange(6.0).reshape(2, 3) + 1e-7"), expect("array.npy", atol=1e-6), "correct", "", ""),
    "npy-off": (save("np.arange(6.0).reshape(2, 3).clip(0, 4)"), expect("array.npy", atol=0.1), "wrong", "mismatch", "out[1, 2] is 4.0"),
    "npy-shape": (save("np.arange(6.0)"), expect("array.npy", atol=0.1), "wrong", "wrong_shape", "(6,), expected (2, 3)"),
    "npy-bomb": (HUGE_HEADER, expect("array.npy", atol=0.1), "wrong", "wrong_type", "does not describe"),
    "npy-odd-shape": (HUGE_HEADER.replace("999999999999", "        True") + "; printf 12345678 >>out", expect("array.npy", atol=0.1), "wrong", "wrong_type", "does not describe"),
    "long-command": (": " + "{a} " * 3000, {"params": {"a": "x" * 60}}, "crashed", "exit_status", "once it is expanded"),
    "raw": (r"printf '\1\0\200?\0\0\0@' >out", expect("raw.f32", dtype="float32"), "correct", "", ""),
    "status": ("echo before; echo why >&2; exit 7", {}, "crashed", "exit_status", "status 7.\nbefore\nwhy"),
    "right-but-failed": ("seq 3 >out; false", expect("lines.txt"), "crashed", "exit_status", "status 1"),
    "signal": ("kill -SEGV $$", {}, "crashed", "signal", "SIGSEGV"),
    "syntax": ("if then", {}, "crashed", "exit_status", "Syntax error"),
    "not-found": ("./absent", {}, "crashed", "exit_status", "not found"),
    "end-of-output": ("seq 100000; false", {}, "crashed", "exit_status", "99999\n100000"),
    "escapes": (r"printf '\033[2J\377'; false", {}, "crashed", "exit_status", r"\x1b[2J\xff"),
    "odd-names": (r"touch $(printf 'a\377') $(printf '\033b'); mkdir d; echo >d/e", {}, "correct", "", ""),
    "slow": ("sleep 60", {"timeout": 0.3}, "timed_out", "timeout", "0.3 s"),
    "dev-stdout": ("echo a >/dev/stdout && echo b >/dev/stderr && cat", {}, "correct", "", ""),
}  # fmt: skip


@pytest.fixture(scope="module")
def table(shared_harness):
    commands = {id: (command, keys) for id, (command, keys, *_) in TABLE.items()}
    return shared_harness.programs(commands, private=ANSWERS, template="python")


@pytest.mark.parametrize("id", TABLE)
@pytest.mark.plain_user
def test_verdict(table, id):
    *_, verdict, reason, detail = TABLE[id]
    case = table.case(id)
    assert (case["verdict"], case["reason"]) == (verdict, reason), case["detail"]
    assert detail in case["detail"]


def test_the_largest_error_is_a_field(table):
    assert table.case("far")["max_error"] == 1.0
    assert table.case("near")["max_error"] == pytest.approx(1e-4)


def test_a_failed_build_shows_the_compilers_words(harness):
    kernels = {"k": {"sources": ["k.c"], "run": "./k"}, "fine": {"run": "true"}}
    cases = [{"id": "a", "kernel": "k"}, {"id": "b", "kernel": "fine", "repeats": 1}]
    result = harness.evaluate(kernels, cases, {"k.c": "int main(void) { return undeclared; }"})
    assert result.verdicts == {"a": "build_failed", "b": "correct"}
    assert result.case("a")["stage"] == "build"
    assert "undeclared" in result.case("a")["detail"]


def test_a_missing_kernel_makes_its_own_cases_invalid(harness):
    cases = [{"id": "a", "kernel": "sortt"}, {"id": "b", "kernel": "sort", "repeats": 1}]
    result = harness.evaluate({"sort": {"run": "true"}}, cases)
    assert result.verdicts == {"a": "invalid", "b": "correct"}
    assert "Did you mean 'sort'?" in result.case("a")["detail"]


def test_one_build_serves_every_case_with_its_command(harness):
    kernels = {
        "k": {"build": "cat /proc/sys/kernel/random/uuid >made-{size}", "run": "cat made-*; echo changed >>made-{size}"}
    }
    cases = [{"id": "c", "kernel": "k", "matrix": {"size": [1, 2], "n": [1, 2, 3]}, "repeats": 2}]
    result = harness.evaluate(kernels, cases)
    outputs = {id: harness.output(result, id) for id in result.verdicts}
    assert len(set(outputs.values())) == 2
    assert outputs["c-size1-n1"] == outputs["c-size1-n3"] != outputs["c-size2-n1"]
    assert "changed" not in "".join(outputs.values())


def test_a_stale_product_in_the_snapshot_is_built_again(harness):
    sources = {"Makefile": "out: in\n\tcp in out\n", "in": "new", "out": "stale"}
    kernels = {"k": {"sources": ["in"], "build": "make", "run": "grep new out && make -q"}}
    assert harness.evaluate(kernels, [{"id": "a", "kernel": "k", "repeats": 1}], sources).status == 0


def test_a_workspace_starts_with_the_inputs_and_the_public_fields(harness):
    keys = {
        "inputs": ["data/x.txt", "data/more"],
        "params": {"text": "a 'b' $(id) \"c\"", "n": 3},
        **expect("secret.txt"),
    }
    private = {"data/x.txt": "x", "data/more/y.txt": "y", "secret.txt": "a 'b' $(id) \"c\"|3|{other}|xy"}
    command = "printf '%s|' {text} {n} {other} >out; cat x.txt more/y.txt >>out; cat case.json"
    result = harness.programs({"a": (command, keys)}, sources={"x.txt": "the snapshot's"}, private=private)
    assert result.verdicts == {"a": "correct"}
    public = json.loads(harness.output(result, "a"))
    assert public == {
        "id": "a",
        "kernel": "a",
        "params": keys["params"],
        "inputs": ["x.txt", "more"],
        "outputs": ["out"],
    }


def test_every_repeat_starts_afresh(harness):
    command = "test ! -e mark -a ! -e /tmp/mark -a ! -e /dev/shm/mark && touch mark /tmp/mark /dev/shm/mark"
    result = harness.programs({"a": (command, {"repeats": 4})})
    assert len(result.case("a")["timing"]["samples"]) == 4


def test_every_repeat_is_checked_and_audited(harness):
    rarely = "[ $(od -An -N1 -tu1 /dev/urandom) -lt 64 ]"
    commands = {
        "wrong": (f"if {rarely}; then echo no; else seq 3; fi >out", expect("lines.txt", repeats=100)),
        "peek": (f"if {rarely}; then echo /eval/private >note; fi", {"repeats": 100}),
    }
    assert harness.programs(commands, private=ANSWERS).verdicts == {"wrong": "wrong", "peek": "contaminated"}


def test_work_left_to_the_background_is_not_done(harness):
    result = harness.programs({"a": ("(sleep 0.5; seq 3 >out) &", expect("lines.txt"))}, private=ANSWERS)
    assert result.verdicts == {"a": "wrong"}


def test_a_program_is_timed_against_a_baseline(harness):
    private = {
        "slow/snapshot.toml": {"kernels": {"a": {"run": "sleep 0.2"}}},
        "broken/snapshot.toml": {"kernels": {"b": {"run": "false"}}},
    }
    commands = {"a": ("sleep 0.02", {"baseline": "slow", "repeats": 3}), "b": ("true", {"baseline": "broken"})}
    result = until_timed(lambda: harness.programs(commands, private=private))
    assert result.case("a")["seconds"] >= 0.02
    assert result.case("a")["timing"]["baseline"]["seconds"] >= 0.2
    assert (result.case("b")["verdict"], result.case("b")["reason"]) == ("harness_error", "baseline_failed")
    assert (result.status, result["summary"]["scored"], result["summary"]["correct_rate"]) == (3, 1, 1.0)
