"""An imported benchmark's scores, in its own terms."""

from rich.console import Console

from fumehood.report.console import show_document
from fumehood.report.document import Cell, Document, Row, Section, Table, Tone, tables
from fumehood.report.figures import counted, figure, percent, some_of
from fumehood.results.benchmarks import Scores, sizes_text

_MOST_NAMED = 12  # cases in a caveat


def show_scores(console: Console, scores: Scores) -> None:
    section = scores_section(scores)
    show_document(console, Document(section.title, "", [], scores_caveats(scores), [Section("", section.parts)]))


def scores_section(scores: Scores) -> Section:
    counts = list(dict.fromkeys(name for row in scores.rows for name in row.counts))
    fullest_first = sorted(scores.rows, key=lambda row: -len(row.figures))
    names = list(dict.fromkeys(name for row in fullest_first for name in row.figures))
    rows: list[Row] = []
    for row in scores.rows:
        rows.append(
            [
                row.name,
                *(figure(row.counts.get(name, 0), "{:,}".format) for name in counts),
                *_cells(row.figures, names),
            ]
        )
        for title, values in (("own code", row.own_code), ("at most", row.at_most)):
            if values:
                rows.append([Cell(f"  {title}", tone="quiet"), *("" for _ in counts), *_cells(values, names, "quiet")])
    rules = "its own rules, without vetting" if scores.rules == "own" else "fumehood's rules"
    title = f"{scores.benchmark}, under {rules}" + (", at changed sizes" if scores.changed_sizes else "")
    return Section(title, tables(Table(("", *(f">{name}" for name in counts + names)), rows)))


def scores_caveats(scores: Scores) -> list[str]:
    caveats = [f"There are no scores, since {scores.withheld}."] if scores.withheld else []
    if scores.unfinished:
        caveats.append(f"There are no scores, since {scores.unfinished:,} cases have not finished.")
    if changed := scores.changed_sizes:
        examples = some_of([f"{id} ({sizes_text(sizes)})" for id, sizes in changed.items()], 2)
        caveats.append(
            f"Sizes were changed in {counted(len(changed), 'case')}, so the scores cannot be compared with published "
            f"ones: {examples}."
        )
    passing = counted(len(scores.pass_own_rules), "failure")
    for ids, what in (
        (scores.pass_own_rules, f"The benchmark's own rules (--rules own) would have passed {passing}"),
        (scores.missing, "Missing, and counted as failed"),
        (scores.unscored, 'Without a verdict, and counted as correct only in "at most"'),
    ):
        if ids:
            caveats.append(f"{what}: {some_of(ids, _MOST_NAMED)}.")
    return caveats


def _cells(values: dict[str, float], names: list[str], tone: Tone = "") -> list[Cell]:
    return [figure(values.get(name), "{:.2f}".format if name == "speedup" else percent, tone) for name in names]
