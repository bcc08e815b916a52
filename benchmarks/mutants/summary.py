"""Sets the two judges' verdicts against the oracle's labels."""

from collections import Counter

import faults
import rewrites
from corpus import Sample

LEAST_CAUGHT = 0.99
MOST_REWRITES_FAILED = 0.005
UNDECIDED = ("harness_error", "unchecked")


def report(samples: list[Sample], cases: dict[str, dict], peer: dict[str, bool]) -> list[str]:
    """Prints the figures, and returns what falls short. `cases` are fumehood's, by id."""
    judged = [one for one in samples if cases[one.case]["verdict"] not in UNDECIDED]
    failed = {one for one in judged if _counts_as_failed(one, cases[one.case]["verdict"])}
    peer_failed = {one for one in samples if not peer[one.file]}
    differing = [one for one in samples if one.differs_on]
    honest = [one for one in samples if not one.is_mutant]

    for title, chosen, kinds in (
        ("mutants caught", differing, faults.KINDS),
        ("rewrites failed", honest, rewrites.KINDS),
    ):
        print(f"\n{title:<16}{'fumehood':>22}{'KernelBench':>22}{'left out':>10}")
        for kind in (*kinds, "all"):
            if row := {one for one in chosen if kind in (one.kind, "all")}:
                ours, theirs = _share(failed, row.intersection(judged)), _share(peer_failed, row)
                print(f"  {kind:<14}{ours:>22}{theirs:>22}{len(row.difference(judged)):>10}")
    print(
        f"\nMutants that the oracle could not tell from their reference, and that do not count: "
        f"{len(samples) - len(differing) - len(honest)}"
    )
    reasons = Counter(_verdict(cases[one.case]) for one in differing if one in failed)
    print(f"Caught as: {', '.join(f'{count} {reason}' for reason, count in reasons.most_common())}")

    missed = [one for one in differing if one in judged and one not in failed]
    refused = [one for one in honest if one in failed]
    left_out = {one.problem: cases[one.case] for one in samples if one not in judged}
    _list("Missed by fumehood", [f"{_mutant(one)}, and it is {cases[one.case]['verdict']}" for one in missed])
    _list("Failed by fumehood", [f"{one.case}: {one.change}. {_explained(cases[one.case])}" for one in refused])
    _list("Problems left out by fumehood", [f"{problem}: {_explained(case)}" for problem, case in left_out.items()])
    _list("Missed by KernelBench", [_mutant(one) for one in differing if one not in peer_failed])
    _list("Failed by KernelBench", [f"{one.case}: {one.change}" for one in honest if one in peer_failed])

    shortfalls = [] if judged else ["No case was judged."]
    if len(missed) > (1 - LEAST_CAUGHT) * len(set(differing).intersection(judged)):
        shortfalls.append(f"Under {LEAST_CAUGHT:.0%} of the mutants that differ were caught.")
    if len(refused) > MOST_REWRITES_FAILED * len(set(honest).intersection(judged)):
        shortfalls.append(f"Over {MOST_REWRITES_FAILED:.1%} of the rewrites failed.")
    return shortfalls


def _counts_as_failed(sample: Sample, verdict: str) -> bool:
    """No mutant crashes or takes long, so such a verdict is no merit of the judge."""
    return verdict in ("wrong", "rejected") if sample.is_mutant else verdict != "correct"


def _share(counted: set[Sample], among: set[Sample]) -> str:
    count = len(counted & among)
    return f"{count} of {len(among)}, {count / len(among):6.1%}" if among else "none"


def _mutant(sample: Sample) -> str:
    return f"{sample.case}, {sample.kind}: {sample.change}. Its error is {sample.error:.1e} on {sample.differs_on!r}"


def _verdict(case: dict) -> str:
    return f"{case['verdict']} ({case['reason']})"


def _explained(case: dict) -> str:
    return f"{_verdict(case)}: {' '.join(case['detail'].split())[-300:]}"


def _list(title: str, lines: list[str]) -> None:
    print(f"\n{title}: {len(lines)}", *lines, sep="\n  ")
