"""Finds problems that a kernel could pass without doing the work, and strengthens them where it can."""

import time

from fumehood.kernels.check.probing import Probe
from fumehood.kernels.run.case_run import CaseRun, CaseSetFault
from fumehood.kernels.run.problem import blamed_on_problem
from fumehood.kernels.timing.referee import Referee
from fumehood.results.kernels import Failure
from fumehood_agent.trusted.families import Variation

_VARIATIONS: dict[Variation, str] = {
    ("mixed_signs",): "its inputs got mixed signs",
    ("varying_sizes",): "its inputs got varying sizes",
    ("mixed_signs", "varying_sizes"): "its inputs got mixed signs and varying sizes",
    ("larger_signed",): "its inputs got mixed signs and a hundred times their size",
}
# A guess can be right by chance, for a count or a truth value, so it must keep passing for this long.
_MOST_ROUNDS, _FEWEST_ROUNDS, _MOST_SECONDS = 16, 3, 2.0
_BY_TOLERANCE = ("zeros", "a constant", "half of the answer")  # guesses that a tighter tolerance may defeat


def vet_problem(run: CaseRun, referee: Referee, probe: Probe) -> None:
    """It runs before any candidate does, and writes what it finds to `run.soundness`.

    A problem is unsound if, for every output, some guess passes.
    """
    guesses = _passing(run, referee, probe)
    loose = [index for index, names in enumerate(guesses) if set(names) & set(_BY_TOLERANCE)]
    findings, remedies = _worded(guesses), []
    if loose and referee.buffers.tighten(loose):
        remedies.append("its tolerance was scaled to the output")
        findings = findings or f"for output {loose[0]}, {_worded([guesses[loose[0]]])}"
        guesses = _passing(run, referee, probe)
    is_noise = referee.buffers.is_all_noise()
    for variation, remedy in _VARIATIONS.items() if all(guesses) else ():
        referee.variation = variation
        referee.buffers.forget_sizes()
        try:
            guesses = _passing(run, referee, probe)
        except CaseSetFault:  # such inputs are outside its domain
            if referee.has_reference_ended:
                break
            continue
        if not all(guesses):
            remedies.append(remedy)
            break
    if all(guesses):
        remains = (
            "what remains of the answer is rounding error"
            if is_noise
            else "neither a closer tolerance nor other inputs help"
        )
        raise run.left_out(f"{findings}, and {remains}")
    # A guess may fail only now and then. The candidate starts on the very inputs that every guess failed on.
    referee.seeds.rewind()
    if remedies:
        run.soundness = [f"{findings[0].upper()}{findings[1:]}, so {' and '.join(remedies)}."]


def _passing(run: CaseRun, referee: Referee, probe: Probe) -> list[list[str]]:
    """For each output, the guesses that pass in every round."""
    calls, give_up = referee.fewest_calls, time.monotonic() + _MOST_SECONDS
    referee.seeds.mark()
    seed = referee.make_inputs_and_answers(calls)
    # This comes first, since a reference's randomness would otherwise be measured as its rounding.
    if not _agrees_with_itself(referee, calls, seed + 1):
        is_seeded = _agrees_with_itself(referee, calls, seed + 1)
        cause = "is random, as dropout is in training mode" if is_seeded else "disagrees with itself on the same inputs"
        raise run.left_out(f"the reference {cause}")
    referee.buffers.allow_rounding(probe.typical_noise(calls), probe.serial_rtols())
    guesses: list[list[str]] = []
    for count in range(1, _MOST_ROUNDS + 1):
        referee.make_inputs_and_answers(calls)
        with blamed_on_problem(run):
            guesses = referee.buffers.passing_guesses(calls, guesses)
        if not all(guesses):
            # If a guess passed for some rounds, the candidate is checked for many more than that.
            referee.fewest_checks = max(referee.fewest_checks, 8 * (count - 1))
            break
        if count >= _FEWEST_ROUNDS and time.monotonic() > give_up:
            break
    return guesses


def _agrees_with_itself(referee: Referee, calls: int, seed: int) -> bool:
    """Whether it gives its last answers again, with this seed for its own random draws."""
    referee.repeat_reference(calls, seed % 2**32)
    try:
        referee.buffers.check_baseline(calls)
    except Failure as failure:
        if failure.outcome.verdict != "wrong":
            raise
        return False
    return True


def _worded(guesses: list[list[str]]) -> str:
    if not all(guesses):
        return ""
    names = list(dict.fromkeys(names[0] for names in guesses))
    cause = "the tolerance swallows the signal: " if "half of the answer" in guesses[0] and names != ["zeros"] else ""
    return f"{cause}{' and '.join(names)} {'pass' if len(names) > 1 or names == ['zeros'] else 'passes'}"
