"""Runs the installed fumehood as a user does."""

import itertools
import json
import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import tomli_w

TESTS = Path(__file__).parent
REPOSITORY = TESTS.parent
FUMEHOOD = [sys.executable, "-P", "-m", "fumehood"]

DOUBLE = """
def inputs(params, rng):
    n = params.get("n", 64)
    return [rng.standard_normal(n, "float32"), n]

def reference(x, n):
    return 2 * x
"""


def write(folder, files):
    """A dict is written as TOML."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        content = tomli_w.dumps(content) if isinstance(content, dict) else content
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.02)
    return value


def until_timed(evaluate, attempts=4):
    """For a test of times that a busy host withholds: those of programs, devices, and kernels that sleep."""
    for _ in range(attempts):
        if not (result := evaluate())["summary"]["withheld"]:
            break
    return result


def processes():
    """The pid, the parent's pid and the command line of everything alive."""
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            parent = int((folder / "stat").read_text().rpartition(")")[2].split()[1])
            yield int(folder.name), parent, (folder / "cmdline").read_bytes().decode(errors="replace")


def running(marker):
    return [pid for pid, _, command in processes() if marker in command]


def descendants(ancestor, marker):
    everything = list(processes())
    family = {ancestor}
    while grown := {pid for pid, parent, _ in everything if parent in family} - family:
        family |= grown
    return [pid for pid, _, command in everything if pid in family and marker in command]


class Result(dict):
    """A result's JSON, with its cases by id."""

    def case(self, id):
        return next(case for case in self["cases"] if case["id"] == id)

    @property
    def verdicts(self):
        return {case["id"]: case["verdict"] for case in self["cases"]}

    def evidence(self, id):
        return {(r["type"], r["evidence"]) for r in self["contamination"] if r["workspace"] == id}


class Harness:
    def __init__(self, folder, sandbox="bubblewrap", variables=()):
        self.sandbox = sandbox
        self.program = FUMEHOOD
        self.folder = folder
        self.state = folder / "state"
        self.cases = folder / "cases"
        self.env = {name: value for name, value in os.environ.items() if not name.startswith("FUMEHOOD")}
        self.env |= {"FUMEHOOD_STATE": str(self.state), "XDG_CONFIG_HOME": str(folder / "config"), **dict(variables)}
        self._numbers = itertools.count()

    def sharing(self, cache):
        """A cache that other tests have filled, so that the host need not be probed again."""
        self.state.mkdir(0o700)
        (self.state / "cache").symlink_to(cache)
        return self

    def command(self, *arguments, **options):
        options = {"capture_output": True, "text": True, "env": self.env, "timeout": 600} | options
        done = subprocess.run([*self.program, *map(str, arguments)], **options)
        assert not done.stderr.count("Traceback (most recent call last):\n"), done.stderr
        return done

    def spawn(self, *arguments, launcher=(), **options):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "env": self.env} | options
        return subprocess.Popen([*launcher, *self.program, *map(str, arguments)], **options)

    def inputs(self, kernels, cases, sources=(), private=(), template="c", **top):
        """Writes a snapshot and the case set, and returns their paths."""
        declaration = {"template": template, "kernels": kernels}
        snapshot = write(
            self.folder / f"snapshot{next(self._numbers)}", {"snapshot.toml": declaration, **dict(sources)}
        )
        return snapshot, write(self.cases, {"cases.toml": {**top, "case": cases}, **dict(private)})

    def run(self, snapshot, cases, *options, **keywords):
        done = self.command("run", snapshot, cases, "--json", "--sandbox", self.sandbox, *options, **keywords)
        assert done.stdout, done.stderr
        result = Result(json.loads(done.stdout))
        result.status, result.log = done.returncode, done.stderr
        result.root = self.state / "evals" / result["id"]
        return result

    def evaluate(self, kernels, cases, *arguments, options=(), **keywords):
        return self.run(*self.inputs(kernels, cases, *arguments, **keywords), *options)

    def programs(self, commands, *arguments, **keywords):
        """One case, run once, for each command. A command may come with more keys for its case."""
        pairs = {id: value if isinstance(value, tuple) else (value, {}) for id, value in commands.items()}
        kernels = {id: {"run": command} for id, (command, _) in pairs.items()}
        cases = [{"id": id, "kernel": id, "repeats": 1, **keys} for id, (_, keys) in pairs.items()]
        return self.evaluate(kernels, cases, *arguments, **keywords)

    def functions(self, sources, problem=DOUBLE, private=(), **keywords):
        """One case for each source file, whose function is `f`. A source may come with more keys for its case."""
        pairs = {name: value if isinstance(value, tuple) else (value, {}) for name, value in sources.items()}
        kernels, cases = {}, []
        for name, (_, keys) in pairs.items():
            id, _, suffix = name.partition(".")
            kernels[id] = {"sources": [name], "entry": f"{id}.{'py' if suffix == 'py' else 'so'}:f"}
            cases.append({"id": id, "kernel": id, "problem": "problem.py", "repeats": 3, **keys})
        files = {name: text for name, (text, _) in pairs.items()}
        return self.evaluate(kernels, cases, files, {"problem.py": problem, **dict(private)}, **keywords)

    def output(self, result, id, stream="stdout"):
        path = result.root / "logs" / f"{id}.{stream}"
        return path.read_text() if path.exists() else ""
