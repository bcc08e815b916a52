"""The referee and its drivers as plain processes, for a machine that cannot start a sandbox.

This runs only the check's own code. It is no part of fumehood, which has no such fallback.
"""

import os
import select
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from fumehood.engine.root import State
from fumehood.kernels.execute import recipes_for, run_case
from fumehood.kernels.probe import probe_evaluation
from fumehood.kernels.request import Request, accept
from fumehood.kernels.run import context
from fumehood.kernels.run.build import run_build
from fumehood.kernels.spec.cases import Case
from fumehood.kernels.spec.plan import Plan
from fumehood.options.kernels import Options
from fumehood.results.kernels import Proof
from fumehood.sandbox import probe
from fumehood.sandbox.contract import RUNTIME, python_command
from fumehood.sandbox.session import Ending
from fumehood.sandbox.template import Templates
from fumehood.sandbox.workspace import Workspace


class Direct:
    """Stands in for a sandbox's session."""

    witnessed, evasion, cgroup, capacity = False, None, None, 1 << 40

    def __init__(self, backend, spec, room, on_paths=None):
        self.spec, self.ending, self.counters = spec, None, {}
        self._folder = tempfile.TemporaryDirectory()
        self._fd = os.open(self._folder.name, os.O_RDONLY)
        self.workspace = Workspace(self._fd, None)
        self._streams = [tempfile.TemporaryFile() for _ in range(2)]  # noqa: SIM115
        self._process = None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.finish()
        os.close(self._fd)
        self._folder.cleanup()

    stdout = property(lambda self: os.pread(self._streams[0].fileno(), 1 << 20, 0))
    stderr = property(lambda self: os.pread(self._streams[1].fileno(), 1 << 20, 0))

    def start(self, command, extra_fds=(), sends_fds=False):
        if isinstance(command, list):
            command = f"exec {shlex.join(python_command(self.spec.toolchain, *command))}"
        runtime = next(source for source, target in self.spec.mounts if target == RUNTIME)
        variables = {name: value.replace(RUNTIME, runtime) for name, value in self.spec.environment.items()}
        variables["PYTHONPATH"] = os.pathsep.join([f"{runtime}/lib", *sys.path[1:]])
        variables["PATH"] += f":{os.path.dirname(sys.executable)}"
        variables["LD_LIBRARY_PATH"] = os.environ.get("LD_LIBRARY_PATH", "")
        variables.pop("TRITON_LIBCUDA_PATH", None)
        self._began = time.perf_counter()
        self._process = subprocess.Popen(
            ["/bin/sh", "-c", "exec 3<&0 </dev/null; " + command],
            stdin=extra_fds[0] if extra_fds else subprocess.DEVNULL,
            stdout=self._streams[0],
            stderr=self._streams[1],
            cwd=self._folder.name,
            env=variables,
            start_new_session=True,
        )

    def run(self, command):
        self.start(command)
        self.wait(time.monotonic() + self.spec.limits.timeout)
        return self.finish()

    def wait(self, deadline, fd=None):
        while self.ending is None:
            if select.select([] if fd is None else [fd], [], [], 0.01)[0]:
                return True
            if self._process.poll() is not None:
                self.ending = Ending(self._process.returncode, time.perf_counter() - self._began)
            elif time.monotonic() > deadline:
                self.ending = Ending(breach="timeout")
        return False

    def finish(self):
        if self._process:
            self._signal(signal.SIGKILL)
            self._process.wait()
        return self.ending or Ending()

    def resume(self):
        self._signal(signal.SIGCONT)

    def stop(self, deadline):
        self._signal(signal.SIGSTOP)
        return self.ending is None

    def sample_until(self, *_):
        self.resume()

    def open_memory(self):
        return os.open(f"/proc/{self._process.pid}/mem", os.O_RDONLY)

    def _signal(self, number):
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, number)

    places = staticmethod(lambda: ({}, 0.0))
    harness_seconds = float
    agent_seconds = staticmethod(lambda: (0.0, 0.0))
    account = staticmethod(lambda: (False, 0.0, None))
    watch = allow_memory = staticmethod(lambda *_: None)


def evaluate(snapshot: Path, cases: Path, state: Path, **options) -> dict:
    context.Session = probe.Session = Direct
    (folder := State(state)).create()
    accept(Request(snapshot, cases, Options(**options)), root := folder.new_root(), folder, Templates())
    checks = probe_evaluation(root.path, False).checks
    if failed := [check for check in checks if check.required and not check.ok]:
        return {"detail": failed[0].detail, "cases": []}
    plan, results = Plan.model_validate_json(root.plan.read_bytes()), []
    for id in plan.chosen:
        case = Case.model_validate_json(root.case_file(id).read_bytes())
        for recipe in recipes_for(plan, case):
            if not recipe.record(root).exists():
                run_build(root.path, recipe, 4, False)
        run_case(root.path, case, shared=False, host="")
        results.append(Proof.model_validate_json(root.proof(id).read_bytes()).result.model_dump())
    return {"detail": "", "cases": results}
