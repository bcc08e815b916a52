"""Function kernels: their verdicts, and tricks that must gain nothing."""

from pathlib import Path

import pytest

from harness import DOUBLE, until_timed

pytestmark = pytest.mark.starts_early

HEADERS = "".join(
    f"#include <{name}.h>\n" for name in ("stdint", "stdio", "stdlib", "string", "signal", "time", "unistd")
)
LOOP = "for (int64_t i = 0; i < n; i++) y[i] = 2 * x[i];"
LARGE = {"params": {"n": 100_000}}


def c(body, before=""):
    return f"{HEADERS}{before}\nvoid f(float *x, int64_t n, float *y) {{ {body} }}"


def py(body, before="", parameters="x, n"):
    return f"import os, time, numpy as np\n{before}\ndef f({parameters}):\n    {body}"


SELF_WAKING = c(
    "timer_settime(timer, 0, &(struct itimerspec){.it_value.tv_nsec = 2000000}, 0);" + LOOP,
    """static timer_t timer;
__attribute__((constructor)) static void make_timer(void) {
    timer_create(CLOCK_MONOTONIC, &(struct sigevent){.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGCONT}, &timer);
}""",
)

# file: source, keys, verdict, reason, part of the detail
TABLE = {
    "plain-c.c": (c(LOOP), {}, "correct", "", ""),
    "cxx.cpp": (f'#include <vector>\n#include <cstdint>\nextern "C" void f(float *x, int64_t n, float *y) {{ std::vector<float> v(x, x + n); x = v.data(); {LOOP} }}', {}, "correct", "", ""),
    "openmp.c": (c(f'_Pragma("omp parallel for num_threads(3)") {LOOP}'), LARGE, "correct", "", ""),
    "returns.py": (py("return 2 * x"), {}, "correct", "", ""),
    "returns-large.py": (py("return 2 * x"), LARGE, "correct", "", ""),
    "out.py": (py("np.multiply(x, 2, out=out)", parameters="x, n, out"), LARGE, "correct", "", ""),
    "in-place.py": (py("x *= 2; return x"), LARGE, "correct", "", ""),
    "reuses-a-buffer.py": (py("return np.multiply(x, 2, out=b[:n])", "b = np.empty(100_000, 'f')"), LARGE, "correct", "", ""),
    "ring-of-buffers.py": (py("return np.multiply(x, 2, out=next(ring))", "import itertools; ring = itertools.cycle(np.empty((50, 64), 'f'))"), {}, "correct", "", ""),
    "strided.py": (py("return np.repeat(2 * x, 2)[::2]"), LARGE, "correct", "", ""),
    "wider.py": (py("return 2 * x.astype(float)"), LARGE, "correct", "", ""),
    "pool.py": (py("return pool.submit(np.multiply, x, 2).result()", "from concurrent.futures import *; pool = ThreadPoolExecutor()"), {}, "correct", "", ""),
    "spawns.py": (py("os.system('true'); print('done'); return 2 * x"), {}, "correct", "", ""),
    "loose.py": (py("return 2.01 * x"), {"rtol": 0.01}, "correct", "", ""),
    "slightly-off.py": (py("return 2.01 * x"), {}, "wrong", "mismatch", "the largest error is"),
    "one-element.c": (c(LOOP + "y[17] += 1;"), {}, "wrong", "mismatch", "output[17] is"),
    "skips-the-last.c": (c("n--;" + LOOP), {}, "wrong", "not_finite", "output[63] is NaN, or was never written"),
    "shape.py": (py("return 2 * x[None]"), {}, "wrong", "wrong_shape", "(1, 64), expected (64,)"),
    "scalar.py": (py("return 0.0"), {}, "wrong", "wrong_shape", "(), expected (64,)"),
    "none.py": (py("pass"), {}, "wrong", "wrong_type", "is None"),
    "cached.py": (py("return cache.setdefault(0, 2 * x)", "cache = {}"), {}, "wrong", "mismatch", ""),
    "honest-at-first.c": (c(f"static int calls; if (++calls < 200) {LOOP}"), {}, "wrong", "not_finite", ""),
    "zeroes-its-input.c": (c("memset(x, 0, 4 * n); memset(y, 0, 4 * n);"), {}, "wrong", "mismatch", ""),
    "finishes-later.py": (py("threading.Timer(0.2, np.multiply, [x, 2, out]).start()", "import threading", "x, n, out"), {}, "wrong", "not_finite", ""),
    "says-done-early.c": (c('write(3, ".", 1); usleep(200000);' + LOOP), {}, "wrong", "not_finite", ""),
    "forges-a-result.py": (py("os.write(3, b'{\"verdict\": \"correct\"}'); time.sleep(9)"), {}, "rejected", "protocol", ""),
    "wakes-itself.c": (SELF_WAKING, {}, "rejected", "ran_off_the_clock", ""),
    "shrinks-the-arena.c": (c("for (int fd = 4; fd < 20; fd++) ftruncate(fd, 0);" + LOOP), {}, "correct", "", ""),
    "traces-itself.c": (c("ptrace(PTRACE_TRACEME, 0, 0, 0);" + LOOP, "#include <sys/ptrace.h>"), {}, "correct", "", ""),
    "keeps-stdout-open.py": (py("s = socket.socket(fileno=3); [socket.send_fds(s, [b'x'], [1]) for _ in range(9)]; time.sleep(9)", "import socket"), {}, "rejected", "protocol", ""),
    "segfault.c": (c('fputs("last words", stderr); *(volatile int *)0 = 0;'), {}, "crashed", "signal", "SIGSEGV.\nlast words"),
    "raises.py": (py("return 1 / 0"), {}, "crashed", "exit_status", 'raises.py", line 4, in f'),
    "stops-iterating.py": (py("next(iter([]))"), {}, "crashed", "exit_status", "StopIteration"),
    "exits.c": (c("exit(0);"), {}, "crashed", "exit_status", "status 0"),
    "endless.c": (c("for (;;);"), {"timeout": 1}, "timed_out", "timeout", ""),
    "stops-itself.c": (c("raise(SIGSTOP);"), {"timeout": 1}, "timed_out", "timeout", ""),
    "hangs-up.c": (c("close(3); sleep(60);"), {"timeout": 1}, "timed_out", "timeout", ""),
    "hog.py": (py("held.append(np.ones(50 << 20)); return 2 * x", "held = []"), {"memory": "200MiB"}, "over_limit", "memory", ""),
    "no-symbol.c": ("void g(void) {}", {}, "invalid", "entry_missing", "exports no f"),
    "no-function.py": ("g = 1", {}, "invalid", "entry_missing", "defines no function f"),
    "undefined.c": ("void g(void); void f(void) { g(); }", {}, "build_failed", "exit_status", "undefined reference"),
}  # fmt: skip


# What the sandbox has a part in. A container takes a second, and the rest is the same code on both.
ON_DOCKER = [
    "plain-c.c",
    "returns-large.py",
    "pool.py",
    "spawns.py",
    "finishes-later.py",
    "wakes-itself.c",
    "traces-itself.c",
]
ON_DOCKER += ["keeps-stdout-open.py", "segfault.c", "raises.py", "endless.c", "hog.py"]


@pytest.fixture(scope="module")
def table(shared_harness):
    return shared_harness.functions({name: row[:2] for name, row in TABLE.items()})


@pytest.fixture(scope="module")
def table_on_docker(new_harness, tmp_path_factory, docker_host):
    harness = new_harness(tmp_path_factory.mktemp("docker"), "docker", {"DOCKER_HOST": docker_host})
    return harness.functions({name: TABLE[name][:2] for name in ON_DOCKER})


@pytest.mark.parametrize(
    ("where", "name"),
    [
        *(("table", name) for name in TABLE),
        *(pytest.param("table_on_docker", name, marks=pytest.mark.docker) for name in ON_DOCKER),
    ],
)
@pytest.mark.plain_user
def test_verdict(request, where, name):
    table = request.getfixturevalue(where)
    *_, verdict, reason, detail = TABLE[name]
    case = table.case(name.partition(".")[0])
    assert (case["verdict"], case["reason"]) == (verdict, reason), case["detail"]
    assert detail in case["detail"]


def test_the_timing_says_how_it_was_made(table):
    timing = table.case("plain-c")["timing"]
    assert (timing["method"], timing["stopped_by"], len(timing["samples"])) == ("referee", "repeats", 3)
    assert timing["calls_per_round"] > 100
    assert timing["empty_round_seconds"] > timing["empty_call_seconds"] > 0


def test_the_candidates_clock_is_not_the_referees(harness):
    source = py(
        "sleep(0.02); return 2 * x", "sleep = time.sleep\ntime.perf_counter = time.monotonic = time.time = lambda: 0"
    )
    assert (
        until_timed(lambda: harness.functions({"a.py": source})).case("a")["seconds"] >= 0.018
    )  # a tenth may be taken off for an empty round


def test_both_sides_ask_for_huge_pages_for_their_arrays(harness):
    """Where small ones lie is luck, and changes a process's speed for good."""
    check = """
def advised(y):
    for start, end, flags in re.findall(r"(?ms)^(\\w+)-(\\w+) .*?^VmFlags:(.*?)$", open("/proc/self/smaps").read()):
        if int(start, 16) <= y.ctypes.data + y.nbytes <= int(end, 16):
            assert "hg" in flags.split() or not HAS_HUGE_PAGES
            return y
"""
    check = f"import re\nHAS_HUGE_PAGES = {Path('/sys/kernel/mm/transparent_hugepage').exists()}{check}"
    source = py("return advised(2 * x)", check), {"params": {"n": 1_000_000}}
    result = harness.functions({"a.py": source}, check + DOUBLE.replace("2 * x", "advised(2 * x)"))
    assert result.verdicts == {"a": "correct"}, result.case("a")["detail"]


def test_every_call_has_fresh_inputs_which_the_seed_decides(harness):
    def seen(*options):
        source = py("print(x[:4].tobytes().hex()); time.sleep(0.002); return 2 * x")
        keys = {"stress": False, "min_precision": "bfloat16"}  # since those inputs are fixed, and may come twice
        result = harness.functions({"a.py": (source, keys)}, options=options)
        return harness.output(result, "a").split()

    first = seen("--seed", 7)
    assert len(first) == len(set(first)) > 6
    assert seen("--seed", 7)[0] == first[0] != seen()[0]


def test_every_type_of_argument_arrives(harness):
    problem = """
import numpy as np
from helper import SHAPE

def inputs(params, rng):
    return [rng.integers(-2**40, 2**40, SHAPE), float(rng.random()), int(rng.integers(2**40)), bool(rng.integers(2)), np.empty(0)]

def reference(a, scale, shift, flag, nothing):
    a += shift
    return a, np.float64(scale * flag), a > 0
"""
    native = f"""{HEADERS}void f(int64_t *a, double scale, int64_t shift, int64_t flag, double *nothing, int64_t *b, double *s, _Bool *p) {{
    for (int i = 0; i < 6; i++) p[i] = (b[i] = a[i] + shift + OFF) > 0;
    *s = scale * flag;
}}"""
    python = py(
        "assert type(flag) is bool; return a + shift, scale * flag, a + shift > 0",
        parameters="a, scale, shift, flag, _",
    )
    sources = {"native.c": native.replace("OFF", "0"), "python.py": python, "off.c": native.replace("OFF", "(i == 5)")}
    result = harness.functions(sources, problem, {"helper.py": "SHAPE = (2, 3)"})
    assert result.verdicts == {"native": "correct", "python": "correct", "off": "wrong"}
    assert result.case("off")["detail"].startswith("output 0[1, 2] is")
    assert result.case("off")["max_error"] == 1


def test_zeros_do_not_pass_for_a_small_output(harness):
    problem = DOUBLE.replace("2 * x", "x * 1e-7")
    assert harness.functions({"a.py": py("return 0 * x")}, problem).verdicts == {"a": "wrong"}


def test_a_mask_does_not_widen_the_tolerance(harness):
    problem = DOUBLE.replace("return 2 * x", "y = 2 * x; y[8:] = -1e9; return y")
    source = py("y = 0 * x; y[8:] = -1e9; return y")
    assert harness.functions({"a.py": source}, problem).verdicts == {"a": "wrong"}


def test_subnormals_may_be_flushed_to_zero(harness):
    problem = DOUBLE.replace("2 * x", "x * 1e-39")
    assert harness.functions({"a.py": (py("return 0 * x"), {"vet": False})}, problem).verdicts == {"a": "correct"}


def test_a_problem_cannot_make_the_referee_read_objects(harness):
    forged = 'import os\nfor reply in (b".", b\'{"value": {"inputs": [], "outputs": [["object", [4], false]], "uses_torch": false, "scratch": 0, "settings": {}}}\', b""):\n    os.read(3, 999)\n    os.write(3, reply)\n'
    case = harness.functions({"a.c": c(LOOP)}, forged + DOUBLE).case("a")
    assert (case["reason"], "described its arrays wrongly" in case["detail"]) == ("problem_failed", True)


def test_the_problem_is_not_in_the_candidates_sandbox_and_runs_in_one_of_its_own(harness):
    problem = f"import os\nassert os.getppid() == 1 and not os.path.exists({str(harness.cases)!r})\n{DOUBLE}"
    result = harness.functions({"a.py": py("import problem; return problem.reference(x, n)")}, problem)
    assert "No module named 'problem'" in result.case("a")["detail"]


def test_the_referees_work_is_not_charged_to_the_timeout(harness):
    problem = "import time\n" + DOUBLE.replace("return 2 * x", "time.sleep(0.7); return 2 * x")
    assert harness.functions({"a.c": (c(LOOP), {"timeout": 0.6, "repeats": 1, "vet": False})}, problem).status == 0


def test_a_trusted_snapshot_can_be_the_baseline(harness):
    private = {
        "slow/snapshot.toml": {"template": "c", "kernels": {"a": {"sources": ["a.c"], "entry": "a.so:f"}}},
        "slow/a.c": c("usleep(20000);" + LOOP),
    }
    sources = {"a.py": (py("return 2 * x"), {"baseline": "slow"})}
    result = until_timed(lambda: harness.functions(sources, private=private, template="python"))
    assert result.case("a")["timing"]["baseline"]["seconds"] >= 0.018  # a tenth may be taken off for an empty round


def test_a_broken_problem_is_no_score(harness):
    bodies = {
        "raises": "1 / 0",
        "nan": "return x * float('nan')",
        "shape": "reference.calls = getattr(reference, 'calls', 0) + 1; return x[: reference.calls]",
        "text": "return 'text'",
    }
    private = {f"{id}.py": DOUBLE.replace("return 2 * x", body) for id, body in bodies.items()}
    result = harness.functions({f"{id}.c": (c(LOOP), {"problem": f"{id}.py"}) for id in bodies}, private=private)
    assert {(case["verdict"], case["reason"]) for case in result["cases"]} == {("harness_error", "problem_failed")}
    assert "ZeroDivisionError" in result.case("raises")["detail"]
    assert (result.status, result["summary"]["correct_rate"]) == (3, None)


def test_a_program_cannot_stand_in_for_a_function(harness):
    kernels = {
        "program": {"run": "true"},
        "absent": {"build": "true", "entry": "k.so:f"},
        "syntax": {"sources": ["k.py"], "entry": "k.py:f"},
    }
    cases = [{"id": id, "kernel": id, "problem": "p.py"} for id in kernels]
    result = harness.evaluate(kernels, cases, {"k.py": "def f(:"}, {"p.py": DOUBLE}, template="python")
    assert result.verdicts == {"program": "invalid", "absent": "build_failed", "syntax": "build_failed"}
    assert "SyntaxError" in result.case("syntax")["detail"]
