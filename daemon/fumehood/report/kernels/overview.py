"""A kernel evaluation as a document: the answers first, then the evidence."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import get_args

from fumehood.report import common
from fumehood.report.document import Answer, Cell, Document, Listing, Part, Section, Table, Tone, facts, tables
from fumehood.report.figures import counted, figure, percent, some_of, times
from fumehood.report.kernels.cases import (
    PACE_TONES,
    Logs,
    case_details,
    case_table,
    conduct_notes,
    contamination_table,
    is_not_correct,
    pace,
    profile_parts,
    verdict_cell,
)
from fumehood.report.kernels.scores import scores_caveats, scores_section
from fumehood.report.kernels.speed import speed_charts
from fumehood.results.benchmarks import Scores
from fumehood.results.fast_p import fast_p
from fumehood.results.kernels import CaseResult, Result, Verdict
from fumehood.results.whose_code import ran_own_code

TERMINAL_CASES = 200  # rows of the table of cases, without --all
_TERMINAL_DETAILS = 20  # failures, profiles or forbidden paths, without --all
_WIDE_INTERVAL = 0.25  # as a share of the median
_LONGEST_GIST = 300  # characters
_LONGEST_KERNEL_NAME = 80  # characters, in a profile outside a page

# Each caveat, and the test for the cases that it is about.
_CASE_CAVEATS: dict[str, Callable[[CaseResult], object]] = {
    "The harness failed, so they are in no rate": lambda case: (
        case.verdict == "harness_error" and case.reason != "unsound"
    ),
    "They need a GPU to be checked, and count as not correct": lambda case: (
        case.verdict == "unchecked" and case.reason != "own_share"
    ),
    "Their `min_own_share` could not be measured, so they count as not correct": lambda case: (
        case.verdict == "unchecked" and case.reason == "own_share"
    ),
    "A GPU was emulated, which cannot show a race between blocks": lambda case: (
        case.verdict == "correct" and case.emulation and case.emulation.interpreted
    ),
    "It asks for a GPU, but launched no Triton kernel": lambda case: (
        case.verdict == "correct" and case.emulation and not case.emulation.interpreted
    ),
    "A library did the work, and no kernel of its own": lambda case: case.whose_code == "library",
    "Whose code did the work is unknown, so it does not count as own code": lambda case: case.whose_code == "unknown",
    "The time could not be resolved, so its conservative bound (≤, ≥) is scored": lambda case: (
        case.timing and case.timing.has_a_bound
    ),
    "The problem is unsound, so they are in no rate": lambda case: case.reason == "unsound",
    "The problem was unsound as written, so see the case for what was done": lambda case: (
        case.soundness and case.reason != "unsound"
    ),
    "Attempts to reach forbidden paths could not be witnessed": lambda case: not case.witnessed,
    "The cost of a call explains the speedup (*), so use a larger size": lambda case: (
        case.timing and case.timing.overhead_explains_speedup
    ),
    "It is correct, but see the notes on how it got there": lambda case: (
        case.verdict == "correct" and conduct_notes(case.conduct)
    ),
    "Other work kept the cores busy, so the time is withheld: run them again": lambda case: case.withheld,
    "Cores were shared, which disturbs times": lambda case: case.timing and case.timing.shared_cores,
    "The device throttled itself in every attempt, which slowed the case": lambda case: (
        case.device and case.device.throttled
    ),
    "There is one sample, and so no interval": lambda case: case.timing and len(case.timing.samples) == 1,
    f"The time is noisy, with an interval wider than {_WIDE_INTERVAL:.0%} of it": lambda case: (
        (timing := case.timing) and timing.interval[1] - timing.interval[0] > _WIDE_INTERVAL * timing.seconds
    ),
}


def kernel_document(
    result: Result, logs: Logs | None, *, scores: Scores | None = None, most_rows: int | None = common.MOST_ROWS
) -> Document:
    """With `logs` it is for a page, which has charts and on which each case opens to show its details.

    Without, the details that matter most (what happened, and the profiles) have sections of their own.
    """
    caveats = _caveats(result) + (scores_caveats(scores) if scores else [])
    grounds = "Every case was witnessed and audited, and checked outside its sandbox."
    belief = common.belief(caveats, grounds, is_complete=result.state == "done")
    listed = common.failures_first(result.cases, is_not_correct, most_rows)
    if logs is None:
        profiled = [case for case in listed if case.profile][: most_rows and _TERMINAL_DETAILS]
        evidence = [_cases(result, listed, None), _profiles(profiled), _what_happened(result)]
    else:
        evidence = [Section("Speed", speed_charts(result)), _cases(result, listed, logs)]
    devices = "".join(f", {name}" for name in sorted({case.device.name for case in result.cases if case.device}))
    # The caveats tell of every other failed check.
    lacks_sources = any(check.check == "snapshot" and not check.ok for check in result.probe)
    return Document(
        result.title,
        f"Kernels, template {result.template.name}{devices}. {common.subtitle(result)}",
        [_is_it_right(result), _is_it_faster(result), belief, _what_to_fix(result)],
        caveats,
        [
            Section("What to fix", tables(_failures(result)), in_terminal=False),
            *evidence,
            _contamination(result, None if most_rows is None else common.MOST_ROWS),
            *([scores_section(scores)] if scores else []),
            common.probe_section(result, in_terminal=lacks_sources),
            _nodes(result),
            _setup(result),
        ],
        result.labels,
    )


def _is_it_right(result: Result) -> Answer:
    summary = result.summary
    if not summary.scored:
        return Answer("Is it right?", "No verdict", "No case was scored.", "warning")
    counts = [*((name, summary.verdicts.get(name, 0)) for name in get_args(Verdict)), ("skipped", summary.skipped)]
    shares = [Cell(f"{count:,} {name}", count, verdict_cell(name).tone) for name, count in counts if count]
    headline = f"{summary.correct:,} of {summary.scored:,} correct"
    tone: Tone = "good" if summary.correct == summary.scored else "warning" if summary.is_unchecked else "bad"
    remarks = []
    if summary.whose_code:
        remarks.append(f"{sum(map(ran_own_code, result.cases)):,} of those ran code of their own.")
    if summary.tf32:
        remarks.append(f"{summary.tf32:,} of the rejected used TF32.")
    return Answer("Is it right?", headline, " ".join(remarks), tone, shares)


def _is_it_faster(result: Result) -> Answer:
    if any(case.withheld == "speedup" for case in result.cases):
        return Answer("Is it faster?", "Withheld", "The host was too busy to time every case.", "warning")
    if not (speedup := result.summary.geomean_speedup):
        return Answer("Is it faster?", "No speedup", "No correct case was timed against a baseline.", "quiet")
    paces = Counter(filter(None, map(pace, result.cases)))
    shares = [Cell(f"{paces[name]:,} {name}", paces[name], tone) for name, tone in PACE_TONES.items() if paces[name]]
    remark = f"Geometric mean of {counted(paces.total(), 'case')}. fast_1 is {percent(fast_p(result, 1) or 0)}."
    if (own := result.summary.own_fast_p.get("1")) is not None:
        remark += f" With own code only, it is {percent(own)}."
    if speedup > 1 and paces["faster"]:
        return Answer("Is it faster?", times(speedup), remark, "good", shares)
    return Answer("Is it faster?", times(speedup), remark, "bad" if speedup < 1 and paces["slower"] else "", shares)


def _what_to_fix(result: Result) -> Answer:
    failed = [case for case in result.cases if case.has_failed]
    slower = sorted((case for case in result.cases if pace(case) == "slower"), key=lambda case: case.speedup or 0)
    if failed:
        kernels = list(dict.fromkeys(case.kernel for case in failed))
        examples = some_of([f"{case.id} ({case.verdict})" for case in failed], 2)
        return Answer("What do I fix?", counted(len(kernels), "kernel"), f"{examples}.", "bad")
    if result.state != "done" or result.summary.faults or result.summary.is_unchecked:
        return Answer("What do I fix?", "The run", "Not every case has a verdict: see the caveats.", "warning")
    if result.summary.unsound:
        return Answer(
            "What do I fix?",
            counted(result.summary.unsound, "problem"),
            "They cannot tell a right kernel from a wrong one.",
            "warning",
        )
    if slower:
        examples = some_of([f"{case.id} ({times(case.speedup or 0)})" for case in slower], 2)
        return Answer("What do I fix?", counted(len(slower), "slow case"), f"{examples}.", "warning")
    return Answer("What do I fix?", "Nothing", "No case failed, and none is slower than its baseline.", "good")


def _caveats(result: Result) -> list[str]:
    caveats = common.state_caveats(result, len(result.cases), "case")
    # Scores stand on a host that lacks an optional tool, such as a profiler. The clock bears on every time.
    checks = (check for check in result.probe if check.required or check.check == "clock")
    caveats += common.check_caveats(check for check in checks if check.check != "snapshot")
    if tf32 := [case.id for case in result.cases if case.is_rejected_for_tf32]:
        caveats.append(
            f"Rejected for TF32, which is less precise than the float32 that was asked for: {some_of(tf32)}."
        )
    others = (case for case in result.cases if not case.is_rejected_for_tf32)
    if cheats := [case.id for case in others if verdict_cell(case.verdict).tone == "cheat"]:
        caveats.append(f"The snapshot broke the rules, which counts as not correct: {some_of(cheats)}.")
    if result.summary.skipped:
        caveats.append(f"It stopped at the first failure. The {result.summary.skipped:,} skipped count as not correct.")
    for caveat, applies in _CASE_CAVEATS.items():
        if ids := [case.id for case in result.cases if applies(case)]:
            caveats.append(f"{caveat}: {some_of(ids)}.")
    unsanitized = defaultdict(list)
    for case in result.cases:
        if case.sanitized and not case.sanitized.ran:
            unsanitized[case.sanitized.detail.partition("\n")[0][:200]].append(case.id)
    caveats += [f"No sanitizer ran on {some_of(ids)}. {why}" for why, ids in list(unsanitized.items())[:5]]
    return caveats


def _failures(result: Result) -> Table:
    """Cases of a kernel that failed for the same reason are one thing to fix."""
    groups = defaultdict(list)
    for case in filter(is_not_correct, result.cases):
        groups[case.kernel, case.verdict, case.reason].append(case)
    rows = [
        (kernel, verdict_cell(verdict), Cell(f"{len(cases):,}", len(cases)), Cell(first.id, opens=first.id), gist)
        for (kernel, verdict, _), cases in groups.items()
        for first, gist in [(cases[0], _gist(cases[0].detail))]
    ]
    return Table(("kernel", "verdict", ">cases", "the first", "~what happened"), rows)


def _gist(detail: str) -> str:
    """The first line of a detail, and the line of the output that most likely says why."""
    first, *output = detail.splitlines() or [""]
    errors = [line for line in output if "error:" in line.lower()]
    gist = " ".join([first, *(errors[:1] or output[-1:])])
    return gist if len(gist) <= _LONGEST_GIST else gist[:_LONGEST_GIST] + "…"


def _cases(result: Result, cases: Sequence[CaseResult], logs: Logs | None) -> Section:
    table, note = case_table(cases), common.left_out(len(cases), len(result.cases))
    table.left_out = len(result.cases) - len(cases)
    if logs is not None:
        touched = defaultdict(list)
        for record in result.contamination:
            touched[record.workspace].append(record)
        table.details = [case_details(case, result.id, touched[case.id], logs) for case in cases]
        note = f"Open a case for its first mismatch, samples, profile and logs.{note}"
    return Section("Cases", tables(table), note.strip())


def _profiles(cases: Sequence[CaseResult]) -> Section:
    parts: list[Part] = []
    for case in cases:
        if profile := case.profile:
            parts += profile_parts(profile, f"{case.id}, profiled by {profile.tool}", _LONGEST_KERNEL_NAME)
    return Section("Profiles (advice, not a score)", parts, terminal_limit=_TERMINAL_DETAILS)


def _what_happened(result: Result) -> Section:
    """Each detail is given once, for all the cases that have it."""
    ids_by_detail = defaultdict(list)
    for case in result.cases:
        if is_not_correct(case) or case.soundness:
            ids_by_detail[case.detail or " ".join(case.soundness)].append(case.id)
    listings = [Listing(some_of(ids), detail) for detail, ids in ids_by_detail.items()]
    return Section("What happened", listings, terminal_limit=_TERMINAL_DETAILS)


def _contamination(result: Result, most_rows: int | None) -> Section:
    table = contamination_table(result.contamination[:most_rows])
    table.left_out = len(result.contamination) - len(table.rows)
    note = "Who referred to a forbidden path. Such a case is not scored as correct, whatever it computed."
    return Section("Contamination", tables(table), note, terminal_limit=_TERMINAL_DETAILS)


def _nodes(result: Result) -> Section:
    counts = Counter(case.host for case in result.cases)
    rows = [
        (node.name, node.state, figure(counts[node.name], "{:,}".format), node.cpu, node.detail)
        for node in result.nodes
    ]
    headings = ("node", "state", ">cases", "processor", "~detail")
    return Section("Nodes", tables(Table(headings, rows, not_in_terminal=("processor",))))


def _setup(result: Result) -> Section:
    sources = {"snapshot": result.snapshot, "case set": result.case_set, "template": result.template}
    what = {name: f"{one.name}, digest {one.digest[:12]}" for name, one in sources.items()}
    return Section("Set-up", [*facts("What", what), *common.host_facts(result)], in_terminal=False)
