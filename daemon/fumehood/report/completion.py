"""A completion evaluation in a terminal."""

from collections.abc import Sequence

from rich.console import Console
from rich.text import Text

from fumehood.report.console import show_table
from fumehood.report.document import Cell, Row, Table
from fumehood.report.figures import duration, figure, percent
from fumehood.report.terminal import new_table, show_checks
from fumehood.results.completion import CompletionRecord, CompletionSummary, DatasetInfo, Group, Rate

_TITLES = {
    "completion": "completion rate",
    "constant_reply": "  a constant reply would get",
    "syntax": "syntax rate",
    "exact_match": "exact match",
    "edit_similarity": "edit similarity",
    "identifier_f1": "identifier F1",
    "same_shape": "same-shape trees",
    "blank": "blank replies",
    "hit_token_limit": "stopped by the token limit",
    "extra_blocks": "blocks added at the cut",
    "extra_statements": "statements added at the cut",
    "windowed": "prompts windowed",
}
_MAIN = ("completion", "syntax", "exact_match", "pass@1")
_MAIN_HEADINGS = tuple(f">{_TITLES.get(name, name)}" for name in _MAIN)
_BAR = 30


def show_completion(console: Console, record: CompletionRecord) -> None:
    summary, model = record.summary, record.model
    heading = f" on {record.dataset.name}, {model.api} API, {model.prompt} prompt, budget {model.budget:,} characters"
    console.print(Text.assemble((model.name, "bold"), heading))
    if any(not check.ok for check in record.probe):
        console.print()
        show_checks(console, [check for check in record.probe if not check.ok])
    console.print()
    show_dataset(console, record.dataset)
    if summary.rates:
        for table in (measure_table(summary, summary.trimmed), group_table(summary)):
            console.print()
            show_table(console, table)
    console.print()
    if speed := summary.speed:
        figures = [f"Latency: mean {duration(speed.mean_seconds)}", f"median {duration(speed.median_seconds)}"]
        figures.append(f"95th percentile {duration(speed.p95_seconds)}")
        figures += (
            [f"first token {duration(speed.median_first_token_seconds)}"] if speed.median_first_token_seconds else []
        )
        figures += [f"{speed.tokens_per_second:,.0f} tokens a second"] if speed.tokens_per_second else []
        console.print(Text(", ".join(figures) + "."))
    for reason, count in summary.not_tested.items():
        console.print(Text(f"{count:,} rounds are in no pass@k: the {reason.replace('_', ' ')}.", "yellow"))
    if record.state != "done":
        why = "" if record.reason == "probe" else record.detail
        console.print(Text(f"{record.state.capitalize()}. {why}".strip(), "yellow"))
    errors = f", {summary.model_errors:,} model errors (in no rate)" * bool(summary.model_errors)
    console.print(Text(f"{summary.scored:,} of {summary.rounds:,} rounds scored{errors}.", "bold"))
    console.print(Text(f"Evaluation {record.id}, {summary.seconds:.1f} s. Errors: fumehood logs {record.id}", "dim"))


def show_dataset(console: Console, dataset: DatasetInfo) -> None:
    fewer = f" ({dataset.asked_for:,} were asked for, and there are no more)" * (dataset.rounds < dataset.asked_for)
    identity = f"seed {dataset.seed}, digest {dataset.digest[:12]}"
    console.print(Text(f"{dataset.rounds:,} cuts{fewer} of {dataset.files:,} files, {identity}."))
    if dataset.skipped:
        console.print(
            Text(f"Skipped: {'; '.join(f'{count:,} {reason}' for reason, count in dataset.skipped.items())}.")
        )
    if len(dataset.histogram) > 1:
        table, most = (
            new_table(">blocks in the file", ">files", ">cuts", f"{dataset.sampling} sampling"),
            max(b.rounds for b in dataset.histogram),
        )
        for bin in dataset.histogram:
            table.add_row(
                *map(Text, (bin.name, f"{bin.files:,}", f"{bin.rounds:,}", "█" * round(_BAR * bin.rounds / most)))
            )
        console.print()
        console.print(table)


def show_models(console: Console, records: Sequence[CompletionRecord]) -> None:
    """Side by side, on the same rounds."""
    rows: list[Row] = [
        (
            record.model.name,
            *(_rate(record.summary.rates.get(name)) for name in _MAIN),
            duration(record.summary.speed.median_seconds) if record.summary.speed else "",
            f"{record.summary.scored:,}" if record.state == "done" else record.state,
            record.id,
        )
        for record in sorted(records, key=lambda record: -(record.summary.completion_rate or 0))
    ]
    headings = ("model", *_MAIN_HEADINGS, ">median latency", ">scored", "evaluation")
    show_table(console, Table(headings, rows).without_empty_columns())


def _rate(rate: Rate | None) -> Cell:
    return (
        Cell(f"{percent(rate.rate)} ({rate.interval[0]:.0%} to {rate.interval[1]:.0%})", rate.rate)
        if rate
        else Cell("")
    )


def measure_table(whole: Group, trimmed: Group | None) -> Table:
    names = sorted((n for n in whole.rates if n.startswith("pass@")), key=lambda n: (len(n), n)) + [
        n for n in _TITLES if n in whole.rates
    ]
    rows: list[Row] = [
        (_TITLES.get(name, name), _rate(whole.rates[name]), _rate(trimmed.rates.get(name) if trimmed else None))
        for name in names
    ]
    return Table(("measure", ">rate (95% interval)", ">when trimmed"), rows).without_empty_columns()


def breakdowns(summary: CompletionSummary) -> dict[str, dict[str, Group]]:
    """Sorted here, because a daemon's maps arrive in any order. The names of sizes sort by size."""
    by = {"language": summary.by_language, "strategy": summary.by_strategy, "size of the cut": summary.by_size}
    return {name: dict(sorted(groups.items())) for name, groups in by.items() if groups}


def group_table(summary: CompletionSummary) -> Table:
    rows: list[Row] = [
        (title, figure(group.rates["completion"].of, "{:,}".format), *(_rate(group.rates.get(n)) for n in _MAIN))
        for groups in breakdowns(summary).values()
        for title, group in groups.items()
    ]
    return Table(("group", ">rounds", *_MAIN_HEADINGS), rows).without_empty_columns()
