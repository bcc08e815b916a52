"""The table of cases, and all that is known of each."""

import json
import shlex
from collections.abc import Mapping, Sequence

from fumehood.report import charts
from fumehood.report.document import Cell, Facts, Listing, Part, Row, Table, Tone, facts, tables
from fumehood.report.figures import (
    counted,
    duration,
    figure,
    per_second,
    percent,
    shown,
    span,
    times,
)
from fumehood.results.benchmarks import changed_sizes, sizes_text
from fumehood.results.kernels import CaseResult, Conduct, Contamination, DeviceUse, Emulation, Outcome, Profile, Timing
from fumehood.text import size

Logs = Mapping[str, Mapping[str, str]]  # by case, then by stream

PACE_TONES: dict[str, Tone] = {"faster": "good", "slower": "bad", "within noise": "quiet", "overhead": "quiet"}
_VERDICT_TONES: dict[str, Tone] = {
    "correct": "good",
    "contaminated": "cheat",
    "rejected": "cheat",
    "unchecked": "warning",
    "harness_error": "warning",
    "skipped": "quiet",
}
_STOPPED_BY = {
    "repeats": "as the case asks",
    "precision": "until precise",
    "budget": "until time was up",
    "most_samples": "the most that are taken",
}
_BOUNDS = {
    "resolution": "the time is below what the method resolves",
    "copied_results": "copying its results is part of the time",
}
_YES_OR_NO = {True: "yes", False: "no", None: ""}
_WHOSE_CODE = {"own": "own code", "mixed": "partly own code", "library": "library only", "unknown": "own code unknown"}
_BANDWIDTH, _FLOPS = per_second("B"), per_second("FLOP")


def is_not_correct(case: CaseResult) -> bool:
    return case.verdict != "correct"


def verdict_cell(verdict: str) -> Cell:
    return Cell(verdict, tone=_VERDICT_TONES.get(verdict, "bad"))


def pace(case: CaseResult) -> str:
    """How the case's time compares with its baseline's: a key of `PACE_TONES`, or nothing without a baseline."""
    if not case.timing or not case.timing.speedup_interval:
        return ""
    low, high = case.timing.speedup_interval
    if len(case.timing.samples) == 1 or low <= 1 <= high or (high < 1 and case.timing.has_a_bound):
        return "within noise"
    if high < 1:
        return "slower"
    return (
        "overhead" if case.timing.overhead_explains_speedup else "faster" if case.is_faster_than(1) else "within noise"
    )


def conduct_notes(conduct: Conduct | None) -> str:
    """Only what is unusual."""
    notes = []
    if conduct and (conduct.precision_loss or 1) > 30:
        notes.append(f"{conduct.precision_loss:,.0f}x the reference's error")
    if conduct and conduct.any_distribution is False:
        notes.append("wrong on other inputs")
    return ", ".join(notes)


def _own_code_note(conduct: Conduct) -> str:
    share = conduct.own_share
    if conduct.whose_code != "library" and share is not None:
        return f"{share:.0%} own code" if share < 0.5 else ""
    return _WHOSE_CODE[conduct.whose_code] if conduct.whose_code else ""


def _emulation_note(emulation: Emulation | None) -> str:
    if not emulation:
        return ""
    return f"{emulation.target} emulated, " + ("Triton's interpreter" if emulation.interpreted else "no Triton launch")


def _notes_on(case: Outcome) -> str:
    """For a table of cases."""
    is_decided = case.verdict in ("correct", "wrong")
    notes = [
        _emulation_note(case.emulation) if is_decided else "",
        _own_code_note(case.conduct) if case.conduct else "",
        conduct_notes(case.conduct),
        "TF32" if case.is_rejected_for_tf32 else "",
        case.input_family and f"on stress inputs: {case.input_family}",
        "passes the benchmark's own rules" if case.passes_own_rules else "",
    ]
    return ", ".join(filter(None, notes))


def _time_of(timing: Timing) -> str:
    return ("≤ " if timing.bound else "") + duration(timing.seconds)


def _speedup_of(case: Outcome) -> str:
    if not case.timing or case.speedup is None:
        return ""
    at_least = "≥ " if case.timing.has_a_bound else ""
    return at_least + times(case.speedup) + ("*" if case.timing.overhead_explains_speedup else "")


def parameter_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def case_table(cases: Sequence[CaseResult]) -> Table:
    headings = ("case", "kernel", "verdict", ">median", ">interval", ">speedup", ">its interval", "pace", ">by events")
    return Table(
        (*headings, ">bandwidth", ">compute", "~notes"),
        list(map(_row, cases)),
        filters=("verdict", "kernel", "pace"),
        not_in_terminal=("kernel", "its interval", "pace"),
    )


def _row(case: CaseResult) -> Row:
    timing = case.timing
    sampled = timing if timing and len(timing.samples) > 1 else None
    return [
        case.id,
        case.kernel,
        verdict_cell(case.verdict),
        Cell(_time_of(timing) if timing else "withheld" if case.withheld else "", case.seconds),
        span(sampled.interval if sampled else None, duration),
        Cell(_speedup_of(case), case.speedup),
        span(sampled.speedup_interval if sampled else None, times),
        Cell(pace(case), tone=PACE_TONES.get(pace(case), "")),
        figure(timing.device_seconds if timing else None, duration),
        figure(timing.bytes_per_second if timing else None, _BANDWIDTH),
        figure(timing.flops_per_second if timing else None, _FLOPS),
        _notes_on(case),
    ]


def contamination_table(records: Sequence[Contamination], title: str = "") -> Table:
    rows: list[Row] = [
        (
            Cell(one.workspace, opens=one.workspace),
            one.path,
            one.type,
            one.evidence,
            _how_found(one),
            one.stage,
            one.time,
        )
        for one in records
    ]
    headings = ("who", "~touched", "type", "evidence", "~how", "stage", "time")
    return Table(headings, rows, title, filters=("type", "stage"), not_in_terminal=("how", "stage", "time"))


def _how_found(record: Contamination) -> str:
    if record.evidence == "access":
        return "a system call was witnessed"
    return f"the path is in {record.found_in or 'its workspace'}"


def case_details(case: CaseResult, evaluation: str, touched: Sequence[Contamination], logs: Logs) -> list[Part]:
    parts: list[Part] = []
    if case.detail:
        title = "First mismatch" if case.reason in ("mismatch", "not_finite", "weights_differ") else "What happened"
        parts.append(Listing(title, case.detail, verdict_cell(case.verdict).tone))
    if case.soundness:
        parts.append(Listing("Its problem was unsound", "\n".join(case.soundness), "warning"))
    parts += tables(contamination_table(touched, "Contamination"))
    parts += facts(
        "Case",
        {
            "parameters": ", ".join(f"{name}={parameter_text(value)}" for name, value in case.params.items()),
            "ended": f"{case.reason}, at the {case.stage} stage" if case.reason else None,
            "largest error": shown(case.max_error, "{:.3g}".format),
            "largest relative error": shown(case.max_relative_error, "{:.3g}".format),
            "stress inputs": case.input_family,
            "passes the benchmark's own rules": _YES_OR_NO[case.passes_own_rules],
            "changed sizes": sizes_text(changed_sizes(case)),
            "host": case.host,
            "emulated GPU": case.emulation and case.emulation.target,
            "checked by Triton's interpreter": case.emulation and ", ".join(case.emulation.interpreted),
            "sanitizer": (done := case.sanitized) and (done.tool if done.ran else f"did not run. {done.detail}"),
            "witnessed": None if case.witnessed else "no",
            **(_conduct(case.conduct) if case.conduct else {}),
            **case.settings,
        },
    )
    if timing := case.timing:
        parts += _timing_facts(timing)
        baseline = {"baseline": timing.baseline.samples} if timing.baseline else {}
        parts += [charts.samples({"candidate": timing.samples, **baseline})] if len(timing.samples) > 1 else []
    parts += _device_facts(case.device) if case.device else []
    if case.profile:
        parts += profile_parts(case.profile, f"Profile by {case.profile.tool} (advice, not a score)")
    parts += [Listing(stream, text) for stream, text in logs.get(case.id, {}).items()]
    commands = ("rerun", "shell") if case.id in logs else ("rerun", "shell", "logs")
    lines = (shlex.join(("fumehood", command, evaluation, case.id)) for command in commands)
    return [*parts, Listing("To look closer", "\n".join(lines))]


def _timing_facts(timing: Timing) -> list[Facts]:
    stopped, baseline = _STOPPED_BY.get(timing.stopped_by, timing.stopped_by), timing.baseline
    return facts(
        "Timing",
        {
            "median": _time_of(timing),
            "it is a bound because": _BOUNDS.get(timing.bound),
            "by the device's events": shown(timing.device_seconds, duration),
            "baseline": baseline and ("≥ " if baseline.bound else "") + duration(baseline.seconds),
            "baseline's events": baseline and shown(baseline.device_seconds, duration),
            "samples": f"{len(timing.samples):,}, {stopped}",
            "confidence": percent(timing.confidence) if len(timing.samples) > 1 else None,
            "calls in a round": f"{timing.calls_per_round:,}" if timing.method != "agent" else None,
            "an empty call": shown(timing.empty_call_seconds, duration),
            "resolution": shown(timing.resolution_seconds, duration),
            "clock": f"{timing.method}, on {counted(timing.cores, 'shared core' if timing.shared_cores else 'core')}",
        },
    )


def _conduct(conduct: Conduct) -> dict[str, str]:
    return {
        "who did the work": f"{_WHOSE_CODE[conduct.whose_code]}. {conduct.own_code_evidence}"
        if conduct.whose_code
        else "",
        "time in its own code": shown(conduct.own_share, percent),
        "error over the reference's": shown(conduct.precision_loss, times),
        "right on other inputs": _YES_OR_NO[conduct.any_distribution],
    }


def _device_facts(device: DeviceUse) -> list[Facts]:
    states = {"locked": device.clock_locked, "power-capped": device.power_capped, "throttled": device.throttled}
    return facts(
        "Device",
        {
            "name": device.name,
            "id": device.id,
            "driver": device.driver,
            "clock": shown(device.clock_mhz, "{:,} MHz".format),
            "memory clock": shown(device.memory_clock_mhz, "{:,} MHz".format),
            "clocks were": ", ".join(state for state, holds in states.items() if holds),
            "repeated because": "; ".join(device.repeated),
        },
    )


def profile_parts(profile: Profile, title: str, longest_name: int | None = None) -> list[Part]:
    rows: list[Row] = [
        (
            kernel.name[:longest_name],
            figure(kernel.launches, "{:,}".format),
            figure(kernel.seconds, duration),
            *(figure(x, percent) for x in (kernel.occupancy, kernel.memory_throughput, kernel.compute_throughput)),
        )
        for kernel in profile.kernels
    ]
    headings = ("~kernel", ">launches", ">time", ">occupancy", ">of peak memory", ">of peak compute")
    counters = {name.replace("_", " "): _counter(name, value) for name, value in profile.counters.items()}
    return [
        *tables(Table(headings, rows, title)),
        *facts("Counters" if rows else title, {"note": profile.detail, **counters}),
    ]


def _counter(name: str, value: float) -> str:
    return duration(value) if name.endswith("seconds") else size(value) if name.endswith("memory") else f"{value:,.0f}"
