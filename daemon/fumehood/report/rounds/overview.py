"""A completion evaluation as a document: the answers first, then the grounds for them."""

from collections import Counter

from fumehood.report import charts, common
from fumehood.report.completion import breakdowns, group_table, measure_table
from fumehood.report.document import Answer, Cell, Chart, Document, Section, facts, tables
from fumehood.report.figures import counted, duration, percent, span
from fumehood.report.rounds.rounds import Excerpts, round_details, round_table, verdict_of
from fumehood.results.completion import CompletionResult, Group

_FEW_ROUNDS, _FEW_FILES, _NOTABLE_SHARE = 100, 10, 0.1
_ADVICE = {
    "blank": ("Blank replies", "Check the prompt's markers, and that no stop string ends a reply at once."),
    "syntax": ("Invalid code", "Check that the model reads the suffix, in the prompt format that it was trained on."),
    "added_block": ("Not stopping", "Add stop strings, or trim replies as an editor would: see --trim."),
    "swallowed_block": ("Open blocks", "Replies leave brackets or blocks open. Check that they are not cut short."),
}


def completion_document(result: CompletionResult, excerpts: Excerpts | None, everything: bool = False) -> Document:
    """Without `excerpts`, the rounds have no details."""
    summary, caveats = result.summary, _caveats(result)
    grounds = f"{counted(summary.scored, 'round')} were scored, the model never failed, and its checks passed."
    answers = [_is_it_right(result), _is_it_fast(result), common.belief(caveats, result.state == "done", grounds)]
    return Document(
        result.title,
        f"Completion, {result.model.api} API. {common.subtitle(result)}",
        [*answers, _what_to_fix(result)],
        caveats,
        [
            Section("Rates", [_rates_by(name, result, by) for name, by in breakdowns(summary).items()]),
            Section("Latency and data set", [*_latencies(result), *_block_counts(result)]),
            _rounds(result, excerpts, None if everything else common.MOST_ROWS),
            Section("All measures", tables(measure_table(summary, summary.trimmed), group_table(summary))),
            common.probe_section(result),
            _setup(result),
        ],
        result.labels,
    )


def _is_it_right(result: CompletionResult) -> Answer:
    rates = result.summary.rates
    if not (completion := rates.get("completion")):
        return Answer("Is it right?", "No verdict", "No round was scored.", "warning")
    remark = f"95% interval: {span(completion.interval, percent).text}."
    remark += f" A constant reply gets {percent(rates['constant_reply'].rate)}." if "constant_reply" in rates else ""
    remark += f" pass@1 is {percent(rates['pass@1'].rate)}." if "pass@1" in rates else ""
    verdicts = Counter(verdict_of(round) for round in result.rounds)
    shares = [Cell(f"{count:,} {verdict.text}", count, verdict.tone) for verdict, count in verdicts.most_common()]
    shares.sort(key=lambda share: share.tone != "good")
    return Answer("Is it right?", f"{percent(completion.rate)} correct", remark, "", shares)


def _is_it_fast(result: CompletionResult) -> Answer:
    if not (speed := result.summary.speed):
        return Answer("Is it fast?", "Not measured", "The model gave no reply.", "quiet")
    remark = f"Median latency. The 95th percentile is {duration(speed.p95_seconds)}"
    remark += f", the first token takes {duration(first)}" if (first := speed.median_first_token_seconds) else ""
    remark += f", and it writes {speed.tokens_per_second:,.0f} tokens a second" if speed.tokens_per_second else ""
    return Answer("Is it fast?", duration(speed.median_seconds), f"{remark}.")


def _what_to_fix(result: CompletionResult) -> Answer:
    failed = [round for round in result.rounds if round.correct is False]
    if not result.summary.scored:
        return Answer("What do I fix?", "The run", "No round has a verdict: see the caveats.", "warning")
    if not failed:
        return Answer("What do I fix?", "Nothing", "Every scored round is correct.", "good")
    reason, count = Counter(round.reason for round in failed).most_common(1)[0]
    headline, advice = _ADVICE[reason]
    if (cut_short := sum(round.hit_token_limit for round in failed)) > len(failed) / 2:
        headline, count = "The token limit", cut_short
        advice = "Raise --max-tokens; or, if the replies run on, add stop strings."
    return Answer("What do I fix?", headline, f"{count:,} of {counted(len(failed), 'failure')}. {advice}", "bad")


def _caveats(result: CompletionResult) -> list[str]:
    summary, rates = result.summary, result.summary.rates
    caveats = common.state_caveats(result, len(result.rounds), "round")
    if summary.model_errors:
        caveats.append(f"The model failed in {counted(summary.model_errors, 'round')}, which no rate counts.")
    for reason, count in summary.not_tested.items():
        caveats.append(f"No pass@k counts {counted(count, 'round')} where the {reason.replace('_', ' ')}.")
    if not rates:
        return caveats
    if "constant_reply" in rates and rates["completion"].interval[0] <= rates["constant_reply"].rate:
        caveats.append("The completion rate is not clearly above a constant reply's. Read the stricter measures.")
    if result.dataset.rounds < _FEW_ROUNDS:
        caveats.append(f"With {counted(result.dataset.rounds, 'cut')} the intervals are wide. Raise --rounds.")
    elif (files := len({round.file for round in result.rounds})) < _FEW_FILES:
        caveats.append(f"The cuts come from {counted(files, 'file')}, so the intervals are too narrow.")
    if (cut_short := rates["hit_token_limit"].rate) >= _NOTABLE_SHARE:
        caveats.append(f"The token limit ended {percent(cut_short)} of the replies.")
    return caveats


def _rates_by(name: str, result: CompletionResult, groups: dict[str, Group]) -> Chart:
    items = [
        charts.Estimate(title, rate.rate, rate.interval, f"{percent(rate.rate)} of {counted(rate.of, 'round')}")
        for title, group in groups.items()
        if (rate := group.rates.get("completion"))
    ]
    note = "Completion rate and 95% interval. Dotted: overall."
    return charts.estimates(f"By {name}", note, items, charts.SHARE_AXIS, result.summary.completion_rate)


def _latencies(result: CompletionResult) -> list[Chart]:
    seconds = [round.seconds / (1 + len(round.more)) for round in result.rounds if round.seconds is not None]
    return [charts.time_histogram("Latency", "From request to whole reply.", seconds, "rounds")] if seconds else []


def _block_counts(result: CompletionResult) -> list[Chart]:
    bins = result.dataset.histogram
    series = {"files": [bin.files for bin in bins], "cuts": [bin.rounds for bin in bins]}
    note = f"The files that there are, and where {result.dataset.sampling} sampling put the cuts."
    return [charts.columns("Block counts", note, [bin.name for bin in bins], series, "blocks in the file")] * bool(bins)


def _rounds(result: CompletionResult, excerpts: Excerpts | None, most: int | None) -> Section:
    rounds = common.failures_first(list(enumerate(result.rounds)), lambda pair: not pair[1].correct, most)
    table, note = round_table(rounds), common.left_out(len(rounds), len(result.rounds))
    if excerpts is not None:
        table.details = [round_details(round, excerpts.get(at // result.samples, ())) for at, round in rounds]
        note = f"Open a round to see the removed text beside the reply, and the reason for its verdict.{note}"
        note += "" if excerpts else " The code around the gaps is gone, because the workspaces were pruned."
    return Section("Rounds", tables(table), note.strip())


def _setup(result: CompletionResult) -> Section:
    model, dataset = result.model, result.dataset
    asked = {
        "model": model.model or model.name,
        "at": model.url,
        "API and prompt": f"{model.api}, {model.prompt}",
        "budget": f"{model.budget:,} characters" + f", and {model.context:,} of related files" * bool(model.context),
        "replies": f"up to {model.max_tokens:,} tokens, at temperature {model.temperature:g}",
        "samples": result.samples if result.samples > 1 else None,
        "concurrency": model.concurrency,
        "replies taken from": result.judged_from,
    }
    cut = {
        "name": dataset.name,
        "size": f"{counted(dataset.rounds, 'cut')} of {counted(dataset.files, 'file')}",
        "seed": dataset.seed,
        "digest": dataset.digest[:12],
        "skipped": "; ".join(f"{count:,} {reason}" for reason, count in sorted(dataset.skipped.items())),
    }
    return Section("Set-up", [*facts("Model", asked), *facts("Data set", cut), *common.host_facts(result)])
