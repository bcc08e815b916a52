"""Program kernels: a fresh sandbox for each run, timed by the agent, and every run checked and audited."""

import posixpath
import shlex
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import TYPE_CHECKING

from fumehood.files.tree import Tree
from fumehood.kernels.judge.expected import check_outputs
from fumehood.kernels.run.case_run import CaseRun, blamed_on_baseline
from fumehood.kernels.run.endings import failure_of
from fumehood.kernels.run.profile import read_profile, wrapper_for
from fumehood.kernels.run.program_files import RunFiles
from fumehood.kernels.spec.commands import expand
from fumehood.kernels.spec.plan import CANDIDATE
from fumehood.kernels.timing.program_rounds import ProgramRounds
from fumehood.results.kernels import Outcome
from fumehood.sandbox.session import Ending, Session

if TYPE_CHECKING:  # only a case with a problem file imports it, since numpy is slow to import
    from fumehood.kernels.run.program_problem import ProgramProblem

_NextFiles = Callable[[], RunFiles]


def vet_program(run: CaseRun) -> Outcome:
    if run.case.problem:
        from fumehood.kernels.judge.vet_program import vet_program_problem

        with _problem(run) as problem:
            vet_program_problem(run, problem)
    else:
        _vet_fixed_files(run)
    return Outcome(verdict="correct")


def is_problem_for_programs(run: CaseRun) -> bool:
    with _problem(run) as problem:
        return problem.returns_files()


def first_files(run: CaseRun) -> RunFiles:
    """Those of the case's first run."""
    if not run.case.problem:
        return RunFiles.fixed(run)
    with _problem(run) as problem:
        return problem.next_files()


def run_program(run: CaseRun) -> Outcome:
    """Ends early if the audit finds something, which then overrules the outcome."""
    if not run.case.problem:
        if run.case.vet:
            _vet_fixed_files(run)
        return _measure(run, partial(RunFiles.fixed, run), errors=[])
    from fumehood.kernels.judge.vet_program import UntimedRuns, usable_files, vet_program_problem

    with _problem(run) as problem:
        next_files = partial(usable_files, run, problem)
        checks = vet_program_problem(run, problem) if run.case.vet else UntimedRuns()
        errors: list[float] = []
        # The first runs give no samples, because a snapshot could carry their answers if the seed can be guessed.
        _check_untimed(run, next_files, errors, checks.repeatable)
        problem.seeds.make_secret()
        _check_untimed(run, next_files, errors, checks.secret)
        return _measure(run, next_files, errors) if run.audit.is_clean else Outcome(verdict="correct")


@contextmanager
def _problem(run: CaseRun) -> Iterator["ProgramProblem"]:
    from fumehood.kernels.run.program_problem import ProgramProblem

    with ExitStack() as cleanup:
        yield ProgramProblem(run, cleanup)


def _vet_fixed_files(run: CaseRun) -> None:
    """A program's case is unsound if copying its inputs would pass."""
    case, files = run.case, run.context.plan.case_set.tree
    given = {files[path].content: posixpath.basename(path) for path in case.inputs if files[path].kind == "file"}
    sources = [given.get(files[answer].content) for answer in case.expect.values()]
    if case.expect and sources == list(case.expect):
        raise run.left_out("its answers are its inputs, under the same names")
    if case.expect and all(sources):
        raise run.left_out(f"a copy of {sources[0]} passes")


def _check_untimed(run: CaseRun, next_files: _NextFiles, errors: list[float], runs: int) -> None:
    while runs and run.audit.is_clean:
        with _checked_run(run, next_files(), errors) as (_, save_outputs):
            if not run.audit.is_clean:
                save_outputs()
        runs -= 1


def _measure(run: CaseRun, next_files: _NextFiles, errors: list[float]) -> Outcome:
    outcome = _time(run, next_files, errors)
    if not run.is_timed:
        outcome = Outcome(verdict="correct", max_error=outcome.max_error)
    if run.wants_profile:
        given = next_files()
        with _finished_run(run, CANDIDATE, given, wrapper_for(run, whole_program=True)) as (session, start):
            run.audit.examine(session, start, given.generated)
            outcome.profile = read_profile(run, session, session.counters)
    return outcome


def sanitize_program(run: CaseRun, wrapper: str, read: Callable[[Session], Outcome]) -> Outcome:
    given = first_files(run)
    with _finished_run(run, CANDIDATE, given, wrapper) as (session, start):
        run.audit.examine(session, start, given.generated)
        return read(session)


def _time(run: CaseRun, next_files: _NextFiles, errors: list[float]) -> Outcome:
    case, rounds = run.case, ProgramRounds(run)
    while True:
        given = next_files()
        baseline = _time_baseline(run, case.baseline, given) if case.baseline and run.is_timed else None
        with _checked_run(run, given, errors) as (session, save_outputs):
            rounds.add(session.finish(), baseline)
            if rounds.is_over or not run.audit.is_clean:
                save_outputs()
                return rounds.outcome(max(errors, default=None))


def _time_baseline(run: CaseRun, snapshot: str, given: RunFiles) -> Ending:
    with blamed_on_baseline(run.case), _finished_run(run, snapshot, given) as (session, start):
        _check(run, session, run.context.audit(run.case.id, "run").examine(session, start), given)
        return session.finish()


@contextmanager
def _checked_run(run: CaseRun, given: RunFiles, errors: list[float]) -> Iterator[tuple[Session, Callable[[], None]]]:
    """A run of the candidate that passed, and a function that saves its outputs. Its largest error joins `errors`."""
    with _finished_run(run, CANDIDATE, given) as (session, start):
        files = run.audit.examine(session, start, given.generated)
        save_outputs = partial(run.save_outputs, session, files, start)
        try:
            error = _check(run, session, files, given)
        except Exception:
            save_outputs()
            raise
        errors += [] if error is None else [error]
        yield session, save_outputs


@contextmanager
def _finished_run(run: CaseRun, snapshot: str, given: RunFiles, wrapper: str = "") -> Iterator[tuple[Session, Tree]]:
    """The sandbox, and the files that it started with."""
    command = expand(run.kernel(snapshot).run or "", run.case.params)
    if run.emulated:
        command = f"{run.emulation_command}; {command}"
    start = given.starting_files(run.built(snapshot))
    with run.sandbox(snapshot, start, audited=snapshot == CANDIDATE) as session:
        given.fill(session, start)
        session.run(wrapper.replace("{command}", shlex.join(["sh", "-c", command])) or command)
        yield session, start


def _check(run: CaseRun, session: Session, files: Tree, given: RunFiles) -> float | None:
    if not session.finish().succeeded:
        raise failure_of(session, "run")
    if run.audit.failure:
        raise run.audit.failure  # `files` may be incomplete
    return check_outputs(given.answers, session.workspace, files)
