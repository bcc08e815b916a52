"""What the host does to a sandbox is never a score, and what a sandbox does to itself always is."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from fumehood.devices.hierarchies import UNIFIED, memberships, read_figures
from fumehood.sandbox.cgroups.janitor import SANDBOX_PREFIX
from harness import FUMEHOOD, Result, descendants, wait_for, write

pytestmark = pytest.mark.holds_cores
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="making cgroups needs root")

MEMORY, TIMEOUT, CORRECT = ("over_limit", "memory"), ("timed_out", "timeout"), ("correct", "")
CORE = str(max(os.sched_getaffinity(0)))
ON_ONE_CORE = ["taskset", "-c", CORE]
WITHOUT_CGROUPS = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs none /sys/fs/cgroup && exec "$@"', "-"]


def python(code, **keys):
    return f"exec python3 -S - <<'END'\nimport mmap, os, signal, time\n{code}\nEND", keys


def outcomes(result):
    return {case["id"]: (case["verdict"], case["reason"]) for case in result["cases"]}


def reruns(result):
    return result.log.count("harness fault")


@pytest.fixture(params=[pytest.param(True, marks=needs_root, id="cgroup"), pytest.param(False, id="watched")])
def either(request, harness):
    """With cgroups, and as for a plain user who has none."""
    if not request.param and os.geteuid() == 0:
        harness.program = [*WITHOUT_CGROUPS, *FUMEHOOD]
    return harness


@pytest.fixture
def container(harness):
    """Puts fumehood in a new cgroup of so many MiB, which stands for a small host."""
    own = memberships()
    if "memory" in own:
        folder, limits = own["memory"].folder, ["memory.limit_in_bytes", "memory.memsw.limit_in_bytes"]
    else:
        folder, limits = own[UNIFIED].folder, ["memory.max"]
        if "memory" not in (folder / "cgroup.subtree_control").read_text():
            pytest.skip("under cgroup v2, only the host's root cgroup can have a limited child beside this process")
    (folder := folder / f"fumehood-test-{os.getpid()}").mkdir()

    def enter(mebibytes):
        for name, value in (*((name, mebibytes << 20) for name in limits), ("memory.swap.max", 0)):
            if (folder / name).exists():
                (folder / name).write_text(str(value))
        harness.program = ["sh", "-c", f'echo 0 >{folder}/cgroup.procs && exec "$@"', "-", *harness.program]
        return folder

    yield enter
    wait_for(lambda: not children(folder) and not (folder / "cgroup.procs").read_text())
    folder.rmdir()


def children(cgroup):
    return [path for path in cgroup.iterdir() if path.is_dir()]


@contextmanager
def busy_loops(count):
    command = [*ON_ONE_CORE, "timeout", "120", "sh", "-c", "while :; do :; done"]
    loops = [subprocess.Popen(command, start_new_session=True) for _ in range(count)]
    try:
        yield
    finally:
        for loop in loops:
            os.killpg(loop.pid, signal.SIGKILL)
            loop.wait()


@contextmanager
def under_way(harness, command, **keys):
    """fumehood's process, its worker and the command's `sleep`, once that has started."""
    inputs = harness.inputs({"k": {"run": command}}, [{"id": "k", "kernel": "k", "repeats": 1, **keys}])
    with harness.spawn("run", *inputs, "--json", "--jobs", 1) as process:
        (sleeper,) = wait_for(lambda: descendants(process.pid, "sleep\0"), 600)
        yield process, descendants(process.pid, "workers.serve")[0], sleeper


def result_of(process):
    output, log = process.communicate()
    result = Result(json.loads(output))
    result.log = log
    return result


@needs_root
def test_memory_that_is_not_resident_counts_and_files_do_not(sandboxed):
    small = {"memory": "48MiB"}
    dropped = "m = mmap.mmap(-1, 90 << 20)\nfor _ in range(90): m.write(bytes(1 << 20)); m.madvise(mmap.MADV_DONTNEED)"
    sockets = (
        "import socket; pairs = [socket.socketpair() for _ in range(450)]\n"
        "for end in sum(pairs, ()): end.send(bytes(100_000), socket.MSG_DONTWAIT)"
    )
    mapped = (
        "file = open('big', 'w+b'); file.truncate(90 << 20); m = mmap.mmap(file.fileno(), 0)\n"
        "for _ in range(90): m.write(bytes(1 << 20))\ntime.sleep(0.1)"
    )
    result = sandboxed.programs(
        {
            "dropped-pages": python(f"{dropped}\ntime.sleep(20)", **small),
            "socket-buffers": python(f"{sockets}\ntime.sleep(20)", **small),
            "files": ("head -c 60M /dev/zero >a; head -c 60M /dev/zero >/dev/shm/b; sleep 0.1; rm a", small),
            "mapped-file": python(f"{mapped}\nos.unlink('big')", **small),
        }
    )
    expected = {"dropped-pages": MEMORY, "socket-buffers": MEMORY, "files": CORRECT, "mapped-file": CORRECT}
    assert (outcomes(result), reruns(result)) == (expected, 0)
    assert "each sandbox has a cgroup (v" in result["probe"][1]["detail"]


@needs_root
def test_the_referees_arrays_are_not_the_kernels_memory(harness):
    source = "void f(float *x, long n, float *y) { while (n--) y[n] = 2 * x[n]; }"
    keys = {"params": {"n": 20 << 20}, "memory": "64MiB", "vet": False}
    assert outcomes(harness.functions({"k.c": (source, keys)}, options=["--timing", "none"])) == {"k": CORRECT}


def test_a_starved_case_gets_its_time_and_no_more(either):
    either.program = [*ON_ONE_CORE, *either.program]
    commands = {
        "honest": python("while time.process_time() < 0.3: pass", timeout=0.5),
        "spins": ("while :; do :; done", {"timeout": 0.2}),
        "sleeps": ("sleep 1", {"timeout": 0.3}),
        "yields": ("setsid -w sh -c 'echo 19 >/proc/self/autogroup; while :; do :; done'", {"timeout": 0.2}),
    }
    inputs = either.inputs(
        {id: {"run": command} for id, (command, _) in commands.items()},
        [{"id": id, "kernel": id, "repeats": 1, **keys} for id, (_, keys) in commands.items()],
    )
    with either.spawn("run", *inputs, "--json", "--timing", "none", "--jobs", 1) as process:
        wait_for(lambda: descendants(process.pid, "python3\0-S\0-\0"), 600)
        with busy_loops(3):
            result = result_of(process)
    assert (outcomes(result), reruns(result)) == (dict.fromkeys(commands, TIMEOUT) | {"honest": CORRECT}, 0)


def test_a_completions_test_that_was_starved_runs_again(harness, server):
    """Such a test keeps its own timeout, by the wall clock."""
    harness.program = [*ON_ONE_CORE, *FUMEHOOD]
    program = "import time\nwhile time.process_time() < 0.3: pass\nprint({{completion}})\n"
    row = {"task_id": "p", "lang": "python", "prompt": "", "eval_prompt": program, "ground_truth": "2 + 3"}
    row["unit_tests"] = json.dumps([{"input": "", "output": ["5"]}])
    rows = write(harness.folder, {"tasks.jsonl": json.dumps(row)}) / "tasks.jsonl"
    server.answer = lambda *_: "2 + 3"
    with harness.spawn("complete", rows, "--url", server.url, "--test-timeout", 0.6, "--json") as process:
        wait_for(lambda: descendants(process.pid, "main.py"), 600)
        with busy_loops(3):
            result = result_of(process)
    assert [round["tests"] for round in result["rounds"]] == ["passed"]


def test_a_case_that_starves_itself_has_timed_out(either):
    """Each would succeed if it were given the time that its first process spends waiting."""
    work = "while time.process_time() < 0.25: pass"
    crowd = "for _ in range(7):\n  if not os.fork():\n    os.setsid()\n    while True: pass"
    # Children that nobody waits for leave no trace of their CPU time in /proc.
    unseen = """signal.signal(signal.SIGCHLD, signal.SIG_IGN)
for _ in range(7):
  if not os.fork():
    while True:
      began = time.process_time()
      while time.process_time() < began + 0.002: pass
      if os.fork(): os._exit(0)"""
    result = either.programs(
        {"crowd": python(f"{crowd}\n{work}", timeout=0.5), "unseen": python(f"{unseen}\n{work}", timeout=0.5)}
    )
    assert (outcomes(result), reruns(result)) == ({"crowd": TIMEOUT, "unseen": TIMEOUT}, 0)


def test_a_case_whose_worker_was_stopped_runs_again(harness):
    """Its output fills the pipe, so it cannot end without the worker."""
    with under_way(harness, "sleep 0.4; head -c 1M /dev/zero", timeout=1) as (process, worker, _):
        time.sleep(0.05)
        os.kill(worker, signal.SIGSTOP)
        time.sleep(1.3)
        os.kill(worker, signal.SIGCONT)
        result = result_of(process)
    assert (outcomes(result), reruns(result)) == ({"k": CORRECT}, 1)
    assert "The worker was stopped or blocked" in result.log


@needs_root
def test_a_case_killed_for_the_hosts_lack_of_memory_runs_again(either, container):
    folder = container(500)
    hog = f"import os, sys; open('{folder}/cgroup.procs', 'w').write('0'); d = b'x' * (250 << 20); print(); input()"
    command, _ = python("os.system('sleep 0.3'); data = b'x' * (250 << 20)")
    with subprocess.Popen([sys.executable, "-uc", hog], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as neighbour:
        neighbour.stdout.readline()
        inputs = either.inputs({"k": {"run": command}}, [{"id": "k", "kernel": "k", "repeats": 1}])
        with either.spawn("run", *inputs, "--json", "--jobs", 1) as process:
            fault = next((line for line in process.stderr if "harness fault" in line), "")
            neighbour.kill()
            result = result_of(process)
    assert "the host or the container was short of memory" in fault
    assert outcomes(result) == {"k": CORRECT}


@needs_root
def test_cases_take_turns_at_a_small_hosts_memory_and_a_hog_is_over_its_limit(harness, container):
    container(600)
    honest = python("data = b'x' * (280 << 20); time.sleep(0.3)", memory="320MiB")
    hog = python("os.fork(); os.fork(); data = b'x' * (300 << 20); time.sleep(20)", memory="320MiB")
    result = harness.programs({"a": honest, "b": honest, "hog": hog}, options=["--jobs", 2])
    assert (outcomes(result), reruns(result)) == ({"a": CORRECT, "b": CORRECT, "hog": MEMORY}, 0)


@needs_root
@pytest.mark.parametrize(("host", "disk"), [(2000, "1MiB"), (350, "1GiB")], ids=["its-own-limit", "the-hosts-limit"])
def test_a_hog_that_outruns_the_watch_is_over_its_limit(harness, container, host, disk):
    """Each of its processes stays within the limit, and the kernel kills before the worker looks."""
    folder = container(host)
    command, _ = python("os.system('sleep 0.3')\nfor _ in range(4): os.fork()\nd = b'x' * (30 << 20); time.sleep(20)")
    with under_way(harness, command, memory="64MiB", disk=disk) as (process, worker, _):
        os.kill(worker, signal.SIGSTOP)
        (cgroup,) = folder.glob(f"{SANDBOX_PREFIX}*")
        wait_for(lambda: any(read_figures(cgroup, f"memory.{f}").get("oom_kill") for f in ("events", "oom_control")))
        with suppress(ProcessLookupError):
            for pid in set(map(int, (cgroup / "cgroup.procs").read_text().split())):
                os.kill(pid, signal.SIGKILL)  # so that only the kernel's account of the past is left
        os.kill(worker, signal.SIGCONT)
        result = result_of(process)
    assert (outcomes(result), reruns(result)) == ({"k": MEMORY}, 0)


@needs_root
def test_no_cgroup_outlives_a_kill(harness):
    with under_way(harness, "sleep 60") as (process, _, sleeper):
        cgroups = {found.folder for found in memberships(sleeper).values() if SANDBOX_PREFIX in found.folder.name}
        process.kill()
    assert cgroups
    wait_for(lambda: not any(map(Path.exists, cgroups)), 20)
