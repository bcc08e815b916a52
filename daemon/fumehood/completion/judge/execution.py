"""Runs spliced code against its tests, each time in a sandbox of its own."""

import re
import secrets
from collections.abc import Callable
from typing import NamedTuple

from fumehood.completion.dataset.exercise import Exercise, Test
from fumehood.errors import HarnessError
from fumehood.files.tree import Blobs, Tree
from fumehood.sandbox.contract import CASES, Backend, Limits, SandboxSpec, Toolchain
from fumehood.sandbox.endings import explain
from fumehood.sandbox.session import Command, Session
from fumehood.sandbox.workspace import room_for
from fumehood_agent import python_test

_DEFAULT_TEST_SECONDS = {"python": 3.0, "stdio": 10.0, "command": 120.0}
_BUILD_SECONDS = 60.0
_TIMED_OUT = 124  # the status of `timeout`
_ENOUGH = 0.9  # of a test's seconds, which the host must have left to it
_MOST_RERUNS = 3
_PROGRAMS = {  # by grammar: the source file's name, the build command and the run command
    "python": ("main.py", "true", "python3 main.py"),
    "cpp": ("main.cpp", "c++ -std=gnu++17 -O2 -w -DONLINE_JUDGE main.cpp -o main", "./main"),
    "java": ("{name}.java", "javac -nowarn {name}.java", "java -Xss64m -Xmx1g {name}"),
    "csharp": ("main.cs", "mcs -r:System.Numerics -out:main.exe main.cs", "mono main.exe"),
}


class RunOutcome(NamedTuple):
    passed: bool
    output: str = ""
    lost_seconds: float = 0.0  # if `timeout` ended it: what the host took of the whole command's time
    own_share: float = 1.0  # and the part of that time which was left


class TestRunner(NamedTuple):
    """Runs one test of one piece of code. `repository` holds the other files that a test command needs."""

    backend: Backend
    toolchain: Toolchain
    limits: Limits
    timeout: float | None
    repository: Tree
    blobs: Blobs

    def run(self, exercise: Exercise, test: Test, code: bytes) -> RunOutcome:
        seconds = self.timeout or _DEFAULT_TEST_SECONDS[test.kind]
        if test.kind == "command":
            others = {path: entry for path, entry in self.repository.items() if path != exercise.file}
            return self._in_sandbox(others, {exercise.file: code}, test.code, seconds, lambda _: None)
        if test.kind == "stdio":
            return self._run_program(exercise, test, code, seconds)
        # The test driver prints this secret after the last test. An exit status would not do: a reply can call exit(0).
        word = secrets.token_hex(16).encode()

        def check(session: Session) -> str | None:
            return None if word in session.stdout else "It exited before its tests had run."

        return self._in_sandbox(
            {}, {"program.py": code + b"\n" + test.code.encode(), "word": word}, [python_test.__name__], seconds, check
        )

    def _run_program(self, exercise: Exercise, test: Test, code: bytes, seconds: float) -> RunOutcome:
        """Builds the code, and runs it on each input. The accepted outputs never enter the sandbox."""
        if exercise.grammar not in _PROGRAMS:
            return RunOutcome(passed=False, output=f"Programs in {exercise.grammar} cannot be run.")
        classes = re.findall(rb"^\s*public\s+(?:final\s+)?class\s+(\w+)", code, re.MULTILINE) or re.findall(
            rb"\bclass\s+(\w+)", code
        )
        file, build, run = (
            part.format(name=classes[0].decode() if classes else "Main") for part in _PROGRAMS[exercise.grammar]
        )
        files = {file: code} | {f"in{index}": given.encode() for index, (given, _) in enumerate(test.cases)}

        def check(session: Session) -> str | None:
            for index, (_, accepted) in enumerate(test.cases):
                output = session.workspace.read_plain(f"out{index}", 2 * max(map(len, accepted), default=0) + 4096)
                if output is None or output.decode(errors="replace").split() not in [one.split() for one in accepted]:
                    return f"The output for input {index + 1} is not right."
            return None

        def attempt(allowed: float) -> RunOutcome:
            loop = f"for i in $(seq 0 {len(test.cases) - 1}); do timeout {allowed} {run} <in$i >out$i; done"
            limit = _BUILD_SECONDS + seconds * len(test.cases)
            return self._in_sandbox({}, files, f"set -e; {build}; {loop}", limit, check, seconds)

        # `timeout` goes by the wall clock. If the host took part of that time, the test runs again with so much more.
        outcome = attempt(seconds)
        if seconds - outcome.lost_seconds >= _ENOUGH * seconds:
            return outcome
        for _ in range(_MOST_RERUNS):
            outcome = attempt(allowed := seconds / outcome.own_share)
            if allowed * outcome.own_share >= _ENOUGH * seconds:
                return outcome
        raise HarnessError("The host was too busy to give a test its time.", "Keep other programs off its cores.")

    def _in_sandbox(
        self,
        tree: Tree,
        files: dict[str, bytes],
        command: Command,
        seconds: float,
        check: Callable[[Session], str | None],
        inner_seconds: float | None = None,
    ) -> RunOutcome:
        preload = (*command, *python_test.USUAL) if isinstance(command, list) else ()
        spec = SandboxSpec(f"{CASES}/round", self.toolchain, self.limits._replace(timeout=seconds), preload)
        room = room_for(tree) + sum(len(data) + (64 << 10) for data in files.values())
        with Session(self.backend, spec, room) as session:
            session.workspace.fill(tree, self.blobs)
            for name, data in files.items():
                session.workspace.write(
                    name, data, executable=name in self.repository and self.repository[name].executable
                )
            failure = check(session) if session.run(command, inner_seconds).succeeded else explain(session)[1]
        ending = session.finish()
        lost = min(session.lost_seconds(), 0.95 * ending.seconds) if ending.status == _TIMED_OUT else 0.0
        return RunOutcome(failure is None, (failure or "")[-1000:], lost, 1 - lost / ending.seconds if lost else 1.0)
