"""The command that sets evaluations side by side."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fumehood.cli import options as o
from fumehood.cli import output as out
from fumehood.cli import suggest
from fumehood.errors import HarnessError, InputError, suggestion
from fumehood.options.flag import parse_labels

if TYPE_CHECKING:
    from fumehood.api.protocol import Api
    from fumehood.report.comparison.models import Comparison
    from fumehood.report.comparison.rules import ComparisonRules
    from fumehood.report.comparison.sides import Side


def compare(
    ids: o.IdsArgument = None,
    label: Annotated[
        list[str] | None, typer.Option(metavar="KEY=VALUE", help="Without ids: those with this label.")
    ] = None,
    by: Annotated[str | None, typer.Option(metavar="KEY", help="One side for each value of this label.")] = None,
    base: Annotated[
        str | None, typer.Option(metavar="SIDE", help="What the others are set against. Default: the first.")
    ] = None,
    rank: Annotated[
        str | None,
        typer.Option(
            metavar="METRIC", help="Such as speedup, fast_1.5, exact_match or latency.", autocompletion=suggest.metrics
        ),
    ] = None,
    tolerance: Annotated[
        float, typer.Option(metavar="PERCENT", min=0, max=1000, help="A smaller change in a time is noise.")
    ] = 5,
    fail_on_regression: Annotated[
        bool, typer.Option("--fail-on-regression", help="Exit with 1 if a side is worse than the base.")
    ] = False,
    output: Annotated[
        list[Path] | None, typer.Option("--output", "-o", metavar="FILE", help="Also write a .html or .md file.")
    ] = None,
    everything: out.AllOption = False,
    state: o.StateOption = o.DEFAULT_STATE,
    server: o.ServerOption = None,
    as_json: o.JsonOption = False,
) -> None:
    """Set agents, attempts or models side by side."""
    from fumehood.kinds import kind_of
    from fumehood.report.comparison.grouping import make_sides
    from fumehood.report.comparison.overview import comparison_document
    from fumehood.report.comparison.standings import compare_sides
    from fumehood.report.console import show_document
    from fumehood.results import assembled

    if not tolerance >= 0:
        raise InputError("--tolerance", "it is not a number", "Give a percentage, like 5.")
    for path in output or ():
        if path.suffix.lower() not in (".html", ".htm", ".md"):
            raise InputError(path, "a comparison is a page or Markdown", "End its name in .html or .md, or use --json.")
    api, labels = o.connect(server, state), parse_labels(label or [])
    if ids and labels:
        raise InputError("--label", "it chooses evaluations, and so do the ids", "Give one or the other.")
    results = [assembled(*api.stream(id)) for id in ids or _ids_with(api, labels, by)]
    results = list({result.id: result for result in results}.values())
    sides = make_sides(rules := kind_of(results[0]).comparison_rules(), results, by) if results else []
    if len(sides) < 2:
        remedy = "Give two ids, or a label that several evaluations have: see `fumehood list`."
        raise InputError("compare", f"it needs two sides, and found {sides[0].name if sides else 'none'}", remedy)
    sides = _with_base_first(sides, base) if base else sides
    comparison = compare_sides(rules, sides, rank, tolerance / 100)
    document = comparison_document(rules, comparison, sides, everything=everything)
    for path in output or ():
        if path.suffix.lower() == ".md":
            with out.opened(path) as file:
                out.write_markdown(document, file, everything=everything)
        else:
            out.write_page(document, path)
    if as_json:
        print(comparison.model_dump_json(indent=2))
    else:
        show_document(o.console(), document, everything=everything)
    if fail_on_regression:
        _gate(rules, comparison, sides)


def _ids_with(api: "Api", labels: dict[str, str], by: str | None) -> list[str]:
    """The evaluations that have the labels and are done, oldest first."""
    records = api.evaluations(labels) if labels or by else ()
    return [record.id for record in records if record.state == "done" and (not by or by in record.labels)][::-1]


def _with_base_first(sides: list["Side"], base: str) -> list["Side"]:
    """`base` is a side's name, its label's value, or the end of one of its ids."""
    named = [side for side in sides if base in (side.name, side.name.partition("=")[2])]
    if not (found := named or [side for side in sides if any(result.id.endswith(base) for result in side.results)]):
        names = [side.name for side in sides]
        raise InputError("--base", f"no side is {base!r}", f"{suggestion(base, names)}They are {', '.join(names)}.")
    return sorted(sides, key=lambda side: side is not found[0])


def _gate(rules: "ComparisonRules", comparison: "Comparison", sides: list["Side"]) -> None:
    """Exits with an error on a regression, and also if one could be hidden by what could not be compared."""
    if any(side.regressions for side in comparison.sides):
        raise typer.Exit(o.NOT_ALL_CORRECT)
    for side in sides:
        is_unfinished = any(result.state != "done" for result in side.results)
        if is_unfinished or (rules.faults_hide_regressions and side.faults) or not side.trials:
            raise HarnessError(f"{side.name} lacks verdicts, so a regression could be hidden.", "Evaluate it again.")
        if side.withheld:
            raise HarnessError(f"{side.name} lacks times, so a regression could be hidden.", "Evaluate it again.")
        if side.trials.keys().isdisjoint(sides[0].trials):
            raise InputError(side.name, f"it has nothing in common with {comparison.base}", "Run both on the same set.")
