"""Tests the judge: KernelBench's levels 1 to 3 on the CPU, each problem with two mutants and an honest rewrite.

KernelBench's own evaluator gets the same files. The generator and that evaluator run the checkout's problems outside
any sandbox, so give a checkout that you trust.
"""

import argparse
import json
import tempfile
from pathlib import Path

import faults
import rewrites
from corpus import samples_of
from judges import fumehood_result, peer_verdicts
from problems import problems_in
from summary import report

KINDS = (*faults.KINDS, *rewrites.KINDS)


def words(text: str) -> list[str]:
    return text.split(",")


def main() -> None:
    parser = argparse.ArgumentParser(
        "mutants", description=__doc__, epilog="Other options go to `fumehood run`.", allow_abbrev=False
    )
    parser.add_argument("checkout", type=Path)
    parser.add_argument("--seed", type=int, default=0, help="of the mutants and rewrites")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keep the files, labels and verdicts, and reuse them")
    parser.add_argument(
        "--problem", type=words, default=[], metavar="LIST", help="only these, like 'level1-*,level2-9'"
    )
    parser.add_argument("--kind", type=words, default=KINDS, metavar="LIST", help=f"only these of {', '.join(KINDS)}")
    parser.add_argument("--result", type=Path, metavar="FILE", help="report on an earlier result.json, and run nothing")
    given, options = parser.parse_known_args()
    if unknown := set(given.kind) - set(KINDS):
        parser.error(f"--kind has no {', '.join(sorted(unknown))}. Choose among {', '.join(KINDS)}.")
    if not (problems := [problem for problem in problems_in(given.checkout) if problem.matches(given.problem)]):
        parser.error(f"{given.checkout} holds no chosen problem. Name a KernelBench checkout, and ids like level1-19.")

    with tempfile.TemporaryDirectory() as scratch:
        folder = given.keep or Path(scratch)
        samples = [one for problem in problems for one in samples_of(problem, folder, given.seed)]
        if not (samples := [one for one in samples if one.kind in given.kind]):
            parser.error("The chosen problems have no sample of those kinds.")
        peer = peer_verdicts(folder, samples, given.checkout)
        if given.result:
            result = json.loads(given.result.read_text())
        else:
            result = fumehood_result(folder, samples, options)
            (folder / "result.json").write_text(json.dumps(result))

    cases = {case["id"]: case for case in result["cases"]}
    if absent := [one.case for one in samples if one.case not in cases]:
        raise SystemExit(f"The result lacks {len(absent)} of the chosen cases, such as {absent[0]}. Run them again.")
    shortfalls = report(samples, cases, peer)
    print(f"\nfumehood took {result['summary']['seconds']:.0f} s for {len(cases)} cases.")
    if shortfalls:
        raise SystemExit("\n".join(shortfalls))


main()
