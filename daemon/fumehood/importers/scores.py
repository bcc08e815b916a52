"""A benchmark's own scores and result files, computed from a stored result alone."""

from pathlib import Path

from pydantic import ValidationError

from fumehood.errors import InputError
from fumehood.files.atomic import draft_of
from fumehood.importers.registry import format_named, format_titles
from fumehood.results.benchmarks import Scores, changed_sizes
from fumehood.results.kernels import UNDECIDED, Result


class ScoredResult(Result):
    scores: Scores


def scores_of(result: Result) -> Scores | None:
    """None unless the cases were imported. If they were and cannot be scored, `withheld` says why."""
    params = result.cases[0].params if result.cases else {}
    name, rows, withheld = str(params.get("benchmark")), [], ""
    if importer := format_named(name):
        try:
            rows = importer.rows(result)
        except ValidationError:
            withheld = f"its cases lack the parameters that an import of {importer.TITLE} gives them"
    else:
        withheld = f"its cases name the benchmark {name[:80]!r}, which is not {format_titles()}"
    # Every imported case has both. A hand-written case set may happen to have a parameter called "benchmark".
    if withheld and not {"benchmark", "rules"} <= params.keys():
        return None
    return Scores(
        benchmark=name,
        rules=str(params.get("rules")),
        # Figures over only the cases that happened to finish would mislead.
        rows=rows if len(result.cases) == result.summary.cases else [],
        withheld=withheld,
        unfinished=result.summary.cases - len(result.cases),
        missing=[case.id for case in result.cases if case.reason == "no_kernel"],
        unscored=[case.id for case in result.cases if case.verdict in UNDECIDED],
        pass_own_rules=[case.id for case in result.cases if case.passes_own_rules],
        changed_sizes={case.id: sizes for case in result.cases if (sizes := changed_sizes(case))},
    )


def required_scores(result: Result) -> Scores:
    if not (scores := scores_of(result)):
        raise InputError(result.id, "it has no finished case of an imported benchmark", "See `fumehood show`.")
    if scores.withheld:
        raise InputError(result.id, scores.withheld, "For its verdicts, see `fumehood show`.")
    return scores


def write_files(result: Result, folder: Path) -> list[Path]:
    """Writes what the benchmark's own tools read. An earlier file is kept as NAME.~1~, NAME.~2~ and so on."""
    scores = required_scores(result)
    if scores.unfinished:
        raise InputError(
            result.id, f"{scores.unfinished:,} of its cases have not finished", "Resume it, or run it again."
        )
    importer = format_named(scores.benchmark)
    assert importer
    files = importer.files(result)
    for name, content in files.items():
        _replace(folder / name, content.encode())
    return [folder / name for name in files]


def _replace(path: Path, data: bytes) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with draft_of(path.parent) as draft:
            draft.unlink()  # only its owner can read a draft; made anew, it gets the usual permissions
            draft.write_bytes(data)
            if path.exists() and path.read_bytes() != data:
                number = 1
                while (backup := path.with_name(f"{path.name}.~{number}~")).exists():
                    number += 1
                path.rename(backup)
            draft.replace(path)
    except (PermissionError, FileExistsError, NotADirectoryError, IsADirectoryError) as error:
        raise InputError(path, f"it cannot be written ({error.strerror})", "Name another folder.") from None
