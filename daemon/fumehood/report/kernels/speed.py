"""The charts of a kernel evaluation's speed."""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence

from fumehood.report import charts
from fumehood.report.document import Chart
from fumehood.report.figures import duration, span, times
from fumehood.report.kernels.cases import PACE_TONES, pace, parameter_text
from fumehood.results.kernels import CaseResult, Result
from fumehood.results.whose_code import ran_own_code

_MOST_SERIES = 64  # in the chart of time against size
_MOST_SHOWN = 8  # of those series; a click in the legend shows the others
_MOST_MARKERS = 40  # a series with more points is a plain line


def speed_charts(result: Result) -> list[Chart]:
    timed = [case for case in result.cases if case.seconds]
    groups = {result.snapshot.name: timed}
    if result.summary.whose_code:
        groups[f"{result.snapshot.name}, own code only"] = list(filter(ran_own_code, timed))
    speedups = {name: [one for case in cases if (one := case.scored_speedup)] for name, cases in groups.items()}
    curve = charts.fast_p_curves({name: (some, result.summary.scored) for name, some in speedups.items()})
    return [*(_speedups(timed) or _times(timed)), *curve, *_time_against_size(timed)]


def _speedups(cases: Sequence[CaseResult]) -> list[Chart]:
    items = [
        charts.Estimate(
            case.id,
            case.speedup,
            interval,
            f"{times(case.speedup)} ({span(interval, times).text})",
            f"--{PACE_TONES[pace(case)]}",
        )
        for case in sorted(cases, key=lambda case: -(case.speedup or 0))
        if case.speedup and case.timing and (interval := case.timing.speedup_interval)
    ]
    if not items:
        return []
    axis = charts.log_axis([1, *(end for item in items for end in item.interval if end > 0)], "x")
    return [charts.estimates("Speedup", "The baseline's time over the kernel's, with its interval.", items, axis, 1)]


def _times(cases: Sequence[CaseResult]) -> list[Chart]:
    items = [
        charts.Estimate(case.id, case.timing.seconds, case.timing.interval, duration(case.timing.seconds))
        for case in sorted(cases, key=lambda case: case.seconds or 0)
        if case.timing
    ]
    if not items:
        return []
    axis = charts.log_axis([end for item in items for end in item.interval if end > 0], "s")
    return [charts.estimates("Time", "The median, with its interval.", items, axis)]


def _time_against_size(cases: Sequence[CaseResult]) -> list[Chart]:
    traces: list[charts.Trace] = []
    for index, (name, by_size) in zip(range(_MOST_SERIES), _series(cases), strict=False):
        sizes = sorted(by_size)
        common: charts.Trace = {
            "x": sizes,
            "name": charts.literal(name[:80]),
            "legendgroup": str(index),
            "hoverinfo": "text",
        }
        common |= {"visible": index < _MOST_SHOWN or "legendonly"}
        own = [statistics.median(case.seconds or 0 for case in by_size[size]) for size in sizes]
        hover = [charts.literal(f"{by_size[s][0].id}: {duration(t)}") for s, t in zip(sizes, own, strict=True)]
        mode = "lines+markers" if len(sizes) <= _MOST_MARKERS else "lines"
        traces.append(common | {"y": own, "mode": mode, "hovertext": hover, "line": {"color": charts.colour(index)}})
        traces[-1]["customdata"] = [by_size[size][0].id for size in sizes]
        theirs = [[c.timing.baseline.seconds for c in by_size[s] if c.timing and c.timing.baseline] for s in sizes]
        if all(theirs):
            line = {"color": charts.colour(index), "dash": "dot", "width": 1.5}
            traces.append(common | {"y": list(map(statistics.median, theirs)), "mode": "lines", "line": line})
            traces[-1] |= {"showlegend": False, "hoverinfo": "skip"}
    if not traces:
        return []
    layout = {
        "xaxis": charts.titled("size", charts.log_axis([x for trace in traces for x in trace["x"]])),
        "yaxis": charts.log_axis([y for trace in traces for y in trace["y"] if y > 0], "s"),
        "showlegend": True,
    }
    note = "Size is the product of the whole-number parameters that vary. Dotted lines are the baselines."
    return [Chart("Time against size", note, traces, layout)]


def _series(cases: Sequence[CaseResult]) -> Iterator[tuple[str, dict[float, list[CaseResult]]]]:
    """A series of cases by size, for each kernel and each setting of its other parameters, such as a dtype."""
    by_kernel = defaultdict(list)
    for case in cases:
        by_kernel[case.kernel].append(case)
    for kernel, its_cases in by_kernel.items():
        first = its_cases[0].params
        varying = [name for name in first if any(case.params.get(name) != first[name] for case in its_cases)]
        extents = [name for name in varying if all(_extent(case, name) for case in its_cases)]
        series: dict[str, dict[float, list[CaseResult]]] = defaultdict(lambda: defaultdict(list))
        for case in its_cases:
            others = "".join(
                f", {name}={parameter_text(case.params.get(name))}" for name in varying if name not in extents
            )
            size = math.prod(_extent(case, name) for name in extents)
            series[f"{kernel} ({' * '.join(extents)}){others}"][size].append(case)
        yield from ((name, by_size) for name, by_size in series.items() if len(by_size) > 1 and max(by_size) < 1e30)


def _extent(case: CaseResult, name: str) -> float:
    """A positive whole number, or a shape's product; otherwise 0."""
    value = case.params.get(name)
    numbers = value if isinstance(value, list) else [value]
    whole = [float(number) for number in numbers if type(number) is int and 0 < number < 2**63]
    return math.prod(whole) if whole and len(whole) == len(numbers) else 0
