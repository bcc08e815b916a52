"""The stage that `--sanitize` adds: a correct case runs once more, untimed, under the template's sanitizer.

A finding fails the case. If its code cannot be sanitized, the verdict stays and the result says why. If the host's
sanitizer does not work, the evaluation stops.
"""

import posixpath
import re
import shlex
from collections.abc import Callable
from functools import partial

from fumehood.errors import ProbeFailed
from fumehood.files.tree import Entry
from fumehood.kernels.audit.workspace import mapped
from fumehood.kernels.run.build import Build, Recipe, load_build, recipe_for, run_build
from fumehood.kernels.run.case_run import CaseRun
from fumehood.kernels.spec.plan import CANDIDATE
from fumehood.results.kernels import Failure, Outcome, Sanitized
from fumehood.sandbox.endings import end_of_output, explain
from fumehood.sandbox.session import Session
from fumehood.sandbox.template import Sanitizer
from fumehood.text import printable

# Runs the candidate under a shell command with {command} in it. It gives the finished sandbox, still open, to a reader.
RunOnce = Callable[[CaseRun, str, Callable[[Session], Outcome]], Outcome]
WithLeases = Callable[[Callable[[CaseRun], Outcome], CaseRun], Outcome]

_REPORT = ".fumehood-sanitizer"
_INTERPRETER = "Triton's interpreter"
_TIME_FACTOR, _MEMORY_FACTOR = 10, 3  # of the case's limits
_MOST_BYTES, _SHOWN_LINES, _LONGEST_LINE = 1 << 20, 14, 200
_ELF = b"\x7fELF"
_CORRECT = Outcome(verdict="correct")


class _NotSanitized(Exception):
    """Its argument is a sentence that says why."""


def sanitize(run: CaseRun, outcome: Outcome, run_once: RunOnce, with_leases: WithLeases) -> Outcome:
    """The final outcome of a case, given that of its usual run. The caller holds no lease, since a build takes one."""
    if not run.context.plan.sanitize or outcome.verdict != "correct" or not run.audit.is_clean:
        return outcome
    declared = run.context.plan.templates[CANDIDATE].declaration.sanitize
    sanitizer = declared.device if run.device else declared.cpu
    is_interpreted = bool(outcome.emulation and outcome.emulation.interpreted)
    tool = _INTERPRETER if is_interpreted else sanitizer.tool if sanitizer else ""
    try:
        if is_interpreted:
            found = _in_the_interpreter(run, run_once, with_leases)
        elif sanitizer:
            found = _under(sanitizer, run, run_once, with_leases)
        else:
            raise _NotSanitized(f"The template has no sanitizer for {'its device' if run.device else 'the CPU'}.")
        sanitized = Sanitized(tool=tool, ran=True)
        if found.verdict == "wrong":
            return found.model_copy(update={"sanitized": sanitized, "emulation": outcome.emulation})
        if found.verdict != "correct":
            raise _NotSanitized(found.detail)
    except _NotSanitized as why:
        # What the candidate printed could tell the submitter of a registered case set its inputs.
        detail = str(why).partition("\n")[0] if run.context.plan.secret else str(why)
        sanitized = Sanitized(tool=tool, ran=False, detail=printable(detail))
    return outcome.model_copy(update={"sanitized": sanitized})


def _in_the_interpreter(run: CaseRun, run_once: RunOnce, with_leases: WithLeases) -> Outcome:
    """The driver checks each load and store itself, and complains."""
    if not run.is_function:
        raise _NotSanitized("A program's Triton kernels can be sanitized only on a GPU.")
    again = _second_run(run, run.builds[CANDIDATE])
    return with_leases(lambda run: run_once(run, "", partial(_read, None, run)), again)


def _under(sanitizer: Sanitizer, run: CaseRun, run_once: RunOnce, with_leases: WithLeases) -> Outcome:
    build = run.builds[CANDIDATE]
    if sanitizer.build and not _has_code_with(_ELF, run, build):
        raise _NotSanitized("Its build compiles no code, so there is nothing to instrument.")
    if (CANDIDATE, sanitizer.tool) not in run.context.met_needs:
        with_leases(partial(_check_host, sanitizer), _second_run(run, build))
    if sanitizer.build:
        build = _instrumented(sanitizer, run)
    wrapper = f"env FUMEHOOD_REPORT={_REPORT} {sanitizer.run}"
    return with_leases(lambda run: run_once(run, wrapper, partial(_read, sanitizer, run)), _second_run(run, build))


def _second_run(run: CaseRun, build: Build) -> CaseRun:
    """With the same audit, and with room for the sanitizer's own time and memory."""
    second, limits = CaseRun(run.context, run.case, {CANDIDATE: build}), run.limits
    second.audit, second.shared_cores = run.audit, run.shared_cores
    second.limits = limits._replace(
        timeout=limits.timeout * _TIME_FACTOR,
        memory=limits.memory * _MEMORY_FACTOR + (512 << 20),
        processes=limits.processes + 16,
    )
    return second


def _check_host(sanitizer: Sanitizer, run: CaseRun) -> Outcome:
    limits, check = run.context.plan.templates[CANDIDATE].declaration.build_limits, sanitizer.check
    with run.sandbox(CANDIDATE, {}, audited=False, limits=limits) as session:
        if not session.run(check.run).succeeded:
            output = end_of_output(session)
            cause = f"--sanitize needs {sanitizer.tool}, which does not work here.{output}\n"
            raise ProbeFailed(cause, check.remedy_for(output, check.remedy))
    run.context.met_needs.add((CANDIDATE, sanitizer.tool))
    return _CORRECT


def _instrumented(sanitizer: Sanitizer, run: CaseRun) -> Build:
    """The second build. The first case that needs it makes it, so code that is wrong anyway is built only once."""
    root, usual = run.context.root, recipe_for(run.context.plan, run.case, CANDIDATE)
    recipe = Recipe(CANDIDATE, sanitizer.build.replace("{command}", shlex.join(["sh", "-c", usual.command])))
    if not recipe.record(root).exists():
        run_build(root.path, recipe, cores=1, shared=run.shared_cores)
    build = load_build(root.path, recipe)
    run.audit.include(build.contamination)
    if build.failure:
        raise _NotSanitized(f"It cannot be built for {sanitizer.tool}. {build.failure.detail}")
    if not _has_code_with(sanitizer.marker.encode(), run, build):
        raise _NotSanitized("Its build does not take the sanitizer's flags. Call the compiler as `cc`, `c++` or $CC.")
    return build


def _has_code_with(marker: bytes, run: CaseRun, build: Build) -> bool:
    """Whether the build made a binary with these bytes in it. For a C entry only the entry's file counts."""
    kernel, sources = run.kernel(CANDIDATE), run.context.plan.snapshots[CANDIDATE].tree
    only = None if kernel.is_python else kernel.entry_file

    def has_marker(entry: Entry) -> bool:
        with open(run.context.root.blobs.path(entry.content), "rb") as file, mapped(file, entry.size) as data:
            return data[: len(_ELF)] == _ELF and data.find(marker) >= 0

    products = (entry for path, entry in build.tree.items() if entry != sources.get(path) and only in (None, path))
    return any(has_marker(entry) for entry in products if entry.kind == "file")


def _read(sanitizer: Sanitizer | None, run: CaseRun, session: Session) -> Outcome:
    """`correct` only if the run reached its end with no finding."""
    report = (session.workspace.read_plain(_REPORT, _MOST_BYTES) or b"").decode(errors="replace")
    if sanitizer and (finding := re.search(sanitizer.finding, report)):
        report = report[report.rfind("\n", 0, finding.start()) + 1 :]
        lines = [line[:_LONGEST_LINE] for line in report.splitlines()[:_SHOWN_LINES]]
        headline = f"{sanitizer.tool} found a memory error{_place_in_solution(run, report)}"
        return Failure("wrong", "check", "memory_error", "\n".join([headline, *lines]).rstrip()).outcome
    if not session.finish().succeeded:
        reason, detail = explain(session, "Under the sanitizer it")
        return Failure("unchecked", "run", reason, f"{detail}\n{report[:1000]}".rstrip()).outcome
    return _CORRECT


def _place_in_solution(run: CaseRun, report: str) -> str:
    """The first FILE:LINE of the report that is in the snapshot, with that line's text; or just a full stop."""
    tree = run.context.plan.snapshots[CANDIDATE].tree
    sources = {posixpath.basename(path): path for path, entry in tree.items() if entry.kind == "file"}
    for name, number in re.findall(r"(?<![\w.+-])([\w.+-]{1,200}):(\d{1,9})\b", report):
        if (path := sources.get(name)) and tree[path].size <= _MOST_BYTES:
            lines = run.context.root.blobs.read(tree[path]).decode(errors="replace").split("\n")
            if 0 < int(number) <= len(lines):
                return f" at {path}:{number}: {lines[int(number) - 1].strip()[:_LONGEST_LINE]}"
    return "."
