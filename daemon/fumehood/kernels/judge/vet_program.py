"""Finds a program's problem file that no program could pass, or that one could pass without doing the work."""

import time
from typing import NamedTuple

from fumehood.kernels.judge.expected import passes, why_unusable
from fumehood.kernels.run.case_run import CaseRun, CaseSetFault
from fumehood.kernels.run.program_files import RunFiles
from fumehood.kernels.run.program_problem import ProgramProblem

# A guess can be right by chance, for a count or a truth value, so it must keep passing for this long.
_MOST_DRAWS, _FEWEST_DRAWS, _MOST_SECONDS = 24, 8, 2.0
_SHORT_ANSWER_BYTES = 64  # such an answer may have only a few values, so _FEWEST_DRAWS are made to see if one recurs
_CHECKS_AGAINST_LUCK = 20  # runs. A guess that is right half of the time passes them once in a million
_ANOTHER_RUN = "another run's answer"


class UntimedRuns(NamedTuple):
    """How many untimed runs the candidate must pass."""

    repeatable: int = 1  # on inputs that follow from the evaluation's seed, even if that can be guessed
    secret: int = 0  # on inputs that no snapshot can know


def usable_files(run: CaseRun, problem: ProgramProblem) -> RunFiles:
    """Its next files. An answer that nothing could match is the case set's fault, even with `vet = false`."""
    files = problem.next_files()
    for name, answer in files.answers.items():
        if cause := why_unusable(answer, is_generated=True):
            raise CaseSetFault("problem_failed", f"{run.case.problem}: {name} of reference() {cause[0]}. {cause[1]}")
    return files


def vet_program_problem(run: CaseRun, problem: ProgramProblem) -> UntimedRuns:
    """A problem is unsound if, for every output, another run's answer or a copy of an input passes."""
    problem.seeds.mark()
    with problem.seeds.rewound_afterwards():
        first = usable_files(run, problem)
    _check_repeats_itself(run, first, usable_files(run, problem))
    guesses = _passing({name: [_ANOTHER_RUN, *_copies(first)] for name in first.answers}, first, first)
    drawn, give_up = [_digests(first)], time.monotonic() + _MOST_SECONDS
    while all(guesses.values()):
        if len(drawn) >= (_FEWEST_DRAWS if time.monotonic() > give_up else _MOST_DRAWS):
            raise run.left_out(" and ".join(dict.fromkeys(f"{names[0]} passes" for names in guesses.values())))
        files = usable_files(run, problem)
        guesses = _passing(guesses, files, first)
        drawn.append(_digests(files))
    until_all_failed = len(drawn)
    if sum(answer.entry.size for answer in first.answers.values()) <= _SHORT_ANSWER_BYTES:
        while len(drawn) < _FEWEST_DRAWS and time.monotonic() < give_up:
            drawn.append(_digests(usable_files(run, problem)))
    # A guess may fail only now and then. The candidate starts on the very inputs that every guess failed on.
    problem.seeds.rewind()
    can_be_lucky = until_all_failed > 2 or len(set(drawn)) < len(drawn)
    return UntimedRuns(repeatable=until_all_failed, secret=_CHECKS_AGAINST_LUCK if can_be_lucky else 0)


def _check_repeats_itself(run: CaseRun, files: RunFiles, again: RunFiles) -> None:
    agrees = all(passes(again.answers[name].read(), answer) for name, answer in files.answers.items())
    if files.inputs == again.inputs and not agrees:
        raise run.left_out("the reference disagrees with itself on the same inputs")


def _copies(files: RunFiles) -> dict[str, bytes]:
    return {f"a copy of {name}": data for name, data in files.inputs.items()}


def _passing(guesses: dict[str, list[str]], files: RunFiles, first: RunFiles) -> dict[str, list[str]]:
    """For each output, those of its guesses that pass on these files too."""
    copies, passing = _copies(files), {}
    for output, names in guesses.items():
        contents = copies | {_ANOTHER_RUN: first.answers[output].read()}
        passing[output] = [name for name in names if passes(contents[name], files.answers[output])]
    return passing


def _digests(files: RunFiles) -> frozenset[tuple[str, str]]:
    return frozenset((name, answer.entry.content) for name, answer in files.answers.items())
