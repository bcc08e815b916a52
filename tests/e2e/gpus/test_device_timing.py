"""The method of timing on a device, on the fake driver's model of time; and the probe's check of the clock."""

import json
import os
import subprocess
import sys

import pytest

from fake_gpus import NODE, TEMPLATE, GpuHost, TimedGpuHost
from harness import DOUBLE, REPOSITORY, TESTS, write

pytestmark = pytest.mark.starts_early

CHEATS = {path.name: path.read_bytes() for path in (TESTS / "cheats/on_device").glob("*.py")}
C, FILLING, RETURNING = "native.so:f", "known.py:filling", "known.py:returning"

OUTSIDE_THE_HEAP = """import numpy, torch
from known import filling
def f(x, cache, seconds, n):
    filling(x, cache, seconds, n, y := torch.from_numpy(numpy.empty(n, "float32")))
    return y"""
RESOLVED = {
    "5us": (C, 5e-6, {}),
    "10us": (C, 10e-6, {}),
    "20us-filling": (FILLING, 20e-6, {}),
    "20us-returning": (RETURNING, 20e-6, {}),
    "1ms": (RETURNING, 1e-3, {}),
    "30ms": (RETURNING, 30e-3, {}),
}
OTHERS = {
    "slow-reference": (RETURNING, 40e-6, {"reference_sleeps": 0.005}),
    "large-cache": (RETURNING, 20e-6, {"cache": 60 << 20}),
    "outside-the-heap": ("outside.py:f", 1e-3, {}),
    "not-contiguous": ("known.py:transposing", 1e-3, {}),
    "ambush-of-a-reference-that-dies": ("ambush.py:f", 1e-3, {"positive": True}),
    "ambush-beside-a-cache": ("ambush.py:f", 300e-6, {"cache": 60 << 20}),
    **{name.removesuffix(".py"): (f"{name}:f", 1e-3, {}) for name in CHEATS},
}


def clock_of(result):
    return next(check for check in result["probe"] if check["check"] == "clock")


@pytest.fixture(scope="module")
def slow_switch(tmp_path_factory, gpu_libraries):
    host = TimedGpuHost(tmp_path_factory.mktemp("timed"), gpu_libraries, switch_microseconds=200)
    result = host.time(RESOLVED | OTHERS, CHEATS | {"outside.py": OUTSIDE_THE_HEAP})
    result.shown = host.command("show", "last").stdout
    return result


def assert_right(case, seconds):
    """Tests run on a busy host, where a time may come out as a bound. It must then still be one."""
    assert case["verdict"] == "correct", case["detail"]
    timing = case["timing"]
    slack = 2 * timing["resolution_seconds"] if timing["bound"] == "resolution" else 0
    assert 0.95 * seconds < case["seconds"] < 1.05 * seconds + slack, timing


@pytest.mark.parametrize("id", RESOLVED)
def test_a_known_kernel_gets_its_time(slow_switch, id):
    assert_right(slow_switch.case(id), RESOLVED[id][1])


def test_most_of_them_are_resolved_and_tie_with_the_reference(slow_switch):
    ties = [slow_switch.case(id) for id in RESOLVED if RESOLVED[id][1] >= 20e-6]
    resolved = [case for case in ties if not case["timing"]["bound"] and not case["timing"]["baseline"]["bound"]]
    assert len(resolved) >= 3
    assert [case["speedup"] for case in resolved] == pytest.approx([1] * len(resolved), rel=0.05)


def test_a_quick_switch_makes_no_difference(tmp_path, gpu_libraries):
    cases = {id: RESOLVED[id] for id in ("10us", "30ms")}
    result = TimedGpuHost(tmp_path, gpu_libraries, switch_microseconds=25).time(cases)
    for id, (_, seconds, _) in cases.items():
        assert_right(result.case(id), seconds)


def test_a_slow_reference_gets_time_and_the_kernel_keeps_its_calls(slow_switch):
    case = slow_switch.case("slow-reference")
    assert_right(case, 40e-6)
    assert case["timing"]["calls_per_round"] >= 50 > case["timing"]["baseline"]["calls_per_round"]


def test_a_slow_reference_gets_time_on_the_cpu_too(harness):
    problem = "import time\n" + DOUBLE.replace("return 2 * x", "return time.sleep(0.01) or 2 * x")
    kernel = "import time\ndef f(x, n):\n    end = time.perf_counter() + 20e-6\n    while time.perf_counter() < end: pass\n    return 2 * x"
    # The reference's usual budget allows 25 calls. A busy moment in the warm-up makes the kernel look slow enough for so few.
    cases = (harness.functions({"k.py": kernel}, problem, template="python").case("k") for _ in range(4))
    assert any(case["timing"]["calls_per_round"] > 40 for case in cases)


def test_what_cannot_be_resolved_is_scored_as_its_conservative_bound(slow_switch):
    case = slow_switch.case("large-cache")
    assert (case["timing"]["bound"], case["timing"]["baseline"]["bound"]) == ("resolution", "resolution")
    assert case["seconds"] > 20e-6 > case["timing"]["baseline"]["seconds"]
    (line,) = (line for line in slow_switch.shown.splitlines() if line.startswith("large-cache"))
    assert "≤" in line
    assert "≥" in line


@pytest.mark.parametrize("id", ["outside-the-heap", "not-contiguous"])
def test_a_result_that_had_to_be_copied_is_said_to_be(slow_switch, id):
    case = slow_switch.case(id)
    assert (case["verdict"], case["timing"]["bound"]) == ("correct", "copied_results")
    assert case["seconds"] > 1e-3
    assert slow_switch.case("1ms")["timing"]["bound"] != "copied_results"


@pytest.mark.parametrize(
    ("id", "reasons"),
    [
        ("early_launch", [""]),
        ("ambush", [""]),
        ("claimed_copy", [""]),
        ("early_done", ["not_finite"]),
        ("skipped_handoff", ["protocol"]),
        ("wild_offset", ["missing_output"]),
    ],
)
def test_a_cheat_gains_nothing(slow_switch, id, reasons):
    case = slow_switch.case(id)
    assert case["reason"] in reasons, case["detail"]
    assert f"`{id}.py`" in (REPOSITORY / "docs/threats.md").read_text()
    if case["verdict"] == "correct":
        assert (case["seconds"] > 0.95e-3, case["speedup"] < 1.05) == (True, True), case["timing"]


@pytest.mark.parametrize("id", ["ambush-of-a-reference-that-dies", "ambush-beside-a-cache"])
def test_an_ambush_gains_nothing_where_it_is_harder_to_see(slow_switch, id):
    case = slow_switch.case(id)
    assert (case["seconds"] > 0.95 * OTHERS[id][1], case["speedup"] < 1.05) == (True, True), case


def test_the_clock_check_records_its_error_and_is_remembered(harness):
    checks = []
    while len(checks) < 5 and not (checks and checks[-1]["remembered"]):  # a busy moment leaves it inconclusive
        checks.append(clock_of(harness.functions({"k.py": "def f(x, n): return 2 * x"}, template="python")))
    assert (checks[-1]["ok"], checks[-1]["remembered"], abs(checks[-1]["error"]) < 0.05) == (True, True, True)


def test_a_repeatable_bias_stops_the_timing_but_not_the_checks(tmp_path, gpu_libraries):
    host = TimedGpuHost(tmp_path, gpu_libraries, script="CLOCK_RATE=0.7")
    for _ in range(5):  # a busy moment leaves it inconclusive
        result = host.time({"a": (C, 1e-3, {})})
        if "inconclusive" not in (check := clock_of(result))["detail"]:
            break
    assert (check["ok"], check["error"]) == (False, pytest.approx(-0.3, abs=0.05))
    assert (result.status, result.verdicts, result.case("a")["seconds"]) == (0, {"a": "correct"}, None)
    assert "checked, and not timed" in " ".join(host.command("show", "last").stdout.split())


def test_a_busy_host_at_worst_leaves_the_check_inconclusive_and_disables_nothing(harness):
    write(harness.folder / "config/fumehood/templates/own", {"template.toml": {"extends": "python"}})
    spin = "import os, sys\nos.sched_setaffinity(0, [int(sys.argv[1])])\nwhile True: pass"
    spinners = [subprocess.Popen([sys.executable, "-c", spin, str(cpu)]) for cpu in os.sched_getaffinity(0)]
    try:
        results = [harness.functions({"k.py": "def f(x, n): return 2 * x"}, template="own") for _ in range(2)]
    finally:
        for spinner in spinners:
            spinner.kill()
            spinner.wait()
    for result in results:
        check = clock_of(result)
        assert check["ok"] or (not check["remembered"] and "inconclusive" in check["detail"])
        assert result.case("k")["seconds"] > 0


def test_without_torchs_pool_results_are_copied_and_a_false_claim_of_that_gains_little(tmp_path, gpu_libraries):
    host = TimedGpuHost(tmp_path, gpu_libraries, script="POOL_FAILS=1")
    result = host.time({"honest": (RETURNING, 1e-3, {}), "claims": ("claimed_copy.py:f", 1e-3, {})}, CHEATS)
    assert result.verdicts == {"honest": "correct", "claims": "correct"}, result["detail"]
    honest, claims = result["cases"]
    assert "this torch has no pools" in clock_of(result)["detail"]
    assert honest["timing"]["bound"] != "copied_results"
    assert honest["seconds"] == pytest.approx(1e-3, rel=0.1)
    assert claims["seconds"] > 0.7e-3


@pytest.mark.parametrize(
    ("line", "words"), [("exclusive", "nvidia-smi -c DEFAULT"), ("private", "whose memory sandboxes can share")]
)
def test_a_gpu_that_sandboxes_cannot_share_fails_the_probe_of_functions_alone(tmp_path, gpu_libraries, line, words):
    host = GpuHost(tmp_path, gpu_libraries)
    write(
        host.folder / "config/fumehood/templates/gpu",
        {"template.toml": TEMPLATE | {"probe": TEMPLATE["probe"] | {"device": {"run": "true"}}}},
    )
    host.tell(0, line)
    result = host.functions({"k.py": "def f(x, n): return 2 * x"}, template="gpu", options=["--devices", "0"])
    assert (result["state"], result["cases"], words in clock_of(result)["remedy"]) == ("aborted", [], True)
    assert host.command("probe", "gpu", "--devices", "0").returncode == 3
    assert host.on("0", {"a": "true"}).verdicts == {"a": "correct"}


def test_a_shortfall_of_memory_is_named_before_the_candidate_starts(tmp_path, gpu_libraries):
    host = GpuHost(tmp_path, gpu_libraries)
    host.tell(0, f"memory {64 << 20}")
    kernel = "print('started')\ndef f(x, n): return 2 * x"
    sources = {"large.py": (kernel, {"params": {"n": 4 << 20}}), "small.py": (kernel, {"params": {"n": 1 << 20}})}
    result = host.functions(sources, template="gpu", options=["--devices", "0", "--timing", "none"])
    large = result.case("large")
    assert (result.verdicts, large["reason"]) == ({"large": "harness_error", "small": "correct"}, "device_memory")
    assert "inputs of 16 MiB" in large["detail"]
    assert "the Fake GPU has 64 MiB" in large["detail"]
    assert (host.output(result, "large"), host.output(result, "small")) == ("", "started\n")


def test_a_profiled_function_is_never_stopped_and_has_one_slot(tmp_path, gpu_libraries):
    """This profiler fails as ncu does, if its child is stopped or continued."""
    profiler = """import json, os, signal, sys
if not (child := os.fork()):
    os.execvp(sys.argv[1], sys.argv[1:])
status = os.waitpid(child, os.WUNTRACED | os.WCONTINUED)[1]
json.dump({"kernels": [{"name": open("mapped").read(), "seconds": 1}]}, open(os.environ["FUMEHOOD_PROFILE"] + ".json", "w"))
sys.exit(status and 18)"""
    kernel = """def f(x, n):
    spans = [line.split()[0].split("-") for line in open("/proc/self/maps") if "/dev/shm/" in line]  # the fake GPU's memory
    open("mapped", "w").write(str(sum(int(end, 16) - int(start, 16) for start, end in spans) >> 20))
    return 2 * x"""
    host = GpuHost(tmp_path, gpu_libraries)
    template = TEMPLATE | {"profile": {"run": 'python3 "$FUMEHOOD_TEMPLATE/profiler.py" {command}'}}
    write(host.folder / "config/fumehood/templates/gpu", {"template.toml": template, "profiler.py": profiler})
    options = ["--devices", "0", "--timing", "none", "--profile"]
    result = host.functions({"k.py": (kernel, {"params": {"n": 20_000}})}, template="gpu", options=options)
    profile = result.case("k")["profile"]
    assert [kernel["name"] for kernel in profile["kernels"]] == ["2"], profile
    assert int((result.root / "cases/k/mapped").read_text()) > 2


def test_an_evaluation_keeps_to_one_model_unless_asked(tmp_path, gpu_libraries):
    host = GpuHost(tmp_path, gpu_libraries)
    host.tell(0, "model Old GPU")
    commands = {"a": "true", "b": "true"}

    def models(*options):
        result = host.on("0,1,2", commands, *options)
        return result["device_name"], {case["device"]["name"] for case in result["cases"]}

    assert models() == ("Fake GPU", {"Fake GPU"})
    assert models("--device-model", "old") == ("Old GPU", {"Old GPU"})
    commands["a"] = f"[ ! -e /dev/nvidia7 ] || echo xid 79 >>{NODE}"  # so that it goes on with another
    assert models("--device-model", "any", "--jobs", 1) == ("", {"Fake GPU"})
    assert "quarantined" in host.states()["0"]


def test_a_target_chooses_the_gpus_of_its_architecture_or_none(tmp_path, gpu_libraries):
    host = GpuHost(tmp_path, gpu_libraries)
    write(host.folder / "config/fumehood/templates/gpu", {"template.toml": TEMPLATE | {"device": {}}})
    assert host.on("6,7", {"a": "true"}, "--target", "sm_80").case("a")["device"]["id"].startswith("GPU-fa7")
    absent = host.on("6,7", {"a": "true"}, "--target", "sm_100").case("a")
    assert (absent["verdict"], absent["device"], "built for sm_100" in absent["detail"]) == ("unchecked", None, True)


def test_with_a_gpu_nothing_is_unchecked_and_nvcc_is_required_only_of_code_that_needs_it(tmp_path, gpu_libraries):
    host = GpuHost(tmp_path, gpu_libraries)
    needs = {"nvcc": {"run": "false", "remedy": "Install the toolkit."}}
    write(
        host.folder / "config/fumehood/templates/gpu",
        {"template.toml": TEMPLATE | {"probe": TEMPLATE["probe"] | {"needs": needs}}},
    )
    pleads = (
        f"open('.fumehood-findings', 'w').write({json.dumps(['unsupported', 'spare me'])!r})\ndef f(x, n): return x"
    )
    options = ["--devices", "0", "--timing", "none"]
    assert host.functions({"pleads.py": pleads}, template="gpu", options=options).verdicts == {"pleads": "wrong"}
    result = host.functions({"k.py": "if False: load_inline(cuda_sources=code)"}, template="gpu", options=options)
    assert (result["state"], result["cases"], "Install the toolkit." in result["detail"]) == ("aborted", [], True)


def test_the_gpu_check_can_be_rehearsed_even_without_sandboxes(tmp_path):
    command = [
        sys.executable,
        REPOSITORY / "benchmarks/gpu_check",
        "--rehearse",
        "--direct",
        "--output",
        tmp_path,
        "timing",
    ]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, "the drivers run directly" in done.stdout) == (0, True), done.stdout + done.stderr
