"""Cases and rounds as CSV and JSONL: a row for each, which also says what evaluation it is from."""

import csv
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import IO, Any

from fumehood.results import AnyRecord, Entry, Finished
from fumehood.results.completion import Round
from fumehood.results.kernels import CaseResult, Conduct
from fumehood.text import printable

Streams = Sequence[tuple[AnyRecord, Iterable[Entry]]]
Row = dict[str, Any]

# A spreadsheet runs a cell that starts like a formula, also after blanks, and also in full-width characters.
_FORMULA = re.compile(r"\t|\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")
_ROUND_COLUMNS = [name for name in Round.model_fields if name not in ("more", "trimmed")]


def write_jsonl(streams: Streams, file: IO[str]) -> None:
    for record, entries in streams:
        for position, entry in _in_order(record, entries):
            row: Row = {"evaluation": record.id, "labels": record.labels}
            if isinstance(entry, Finished):
                row |= entry.result.model_dump(mode="json") | entry.model_dump(mode="json", include={"contamination"})
            else:
                row |= {"round": position, **entry.model_dump(mode="json")}
            file.write(json.dumps(row) + "\n")


def write_csv(streams: Streams, file: IO[str]) -> None:
    """All are of one kind. Rounds have fixed columns and are streamed; cases have one for each parameter."""
    rows: Iterable[Row] = (
        {"evaluation": record.id, **_prefixed("labels", record.labels), **_flat(position, entry)}
        for record, entries in streams
        for position, entry in _in_order(record, entries)
    )
    columns = ["evaluation", *(name for record, _ in streams for name in _prefixed("labels", record.labels))]
    if streams[0][0].kind == "completion":
        columns += ["round", *_ROUND_COLUMNS, "gaps", "trimmed_correct"]
    else:
        rows = list(rows)
        columns += [name for row in rows for name in row]
    writer = csv.DictWriter(file, list(dict.fromkeys(columns)), quoting=csv.QUOTE_NONNUMERIC)
    writer.writeheader()
    writer.writerows({name: _inert(value) for name, value in row.items()} for row in rows)


def _in_order(record: AnyRecord, entries: Iterable[Any]) -> Iterator[tuple[int, Entry]]:
    return enumerate(sorted(entries, key=lambda entry: entry.position) if record.kind == "kernels" else entries)


def _flat(position: int, entry: Entry) -> Row:
    if isinstance(entry, Finished):
        return _flat_case(entry.result)
    more = {"gaps": 1 + len(entry.more), "trimmed_correct": entry.trimmed and entry.trimmed.correct}
    return {"round": position, **entry.model_dump(include={*_ROUND_COLUMNS}), **more}


def _flat_case(case: CaseResult) -> Row:
    row = case.model_dump(include={"id", "kernel", "verdict", "seconds", "speedup"})
    timing = case.timing
    row["seconds_low"], row["seconds_high"] = timing.interval if timing else (None, None)
    row["speedup_low"], row["speedup_high"] = (timing and timing.speedup_interval) or (None, None)
    row["baseline_seconds"] = timing and timing.baseline and timing.baseline.seconds
    row["samples"] = timing and len(timing.samples)
    for name in ("overhead_explains_speedup", "device_seconds", "bytes_per_second", "flops_per_second"):
        row[name] = timing and getattr(timing, name)
    row |= {name: case.conduct and getattr(case.conduct, name) for name in Conduct.model_fields}
    row["soundness"] = " ".join(case.soundness)
    row["host"] = case.host
    row["device"] = case.device and case.device.name
    row |= case.model_dump(include={"stage", "reason", "detail", "max_error", "witnessed"})
    return row | _prefixed("params", case.params)


def _prefixed(prefix: str, table: Row) -> Row:
    return {f"{prefix}.{printable(name)}": value for name, value in table.items()}


def _inert(value: object) -> object:
    if isinstance(value, list | dict):
        value = json.dumps(value)
    if not isinstance(value, str):
        return value
    text = printable(value.replace("\r\n", "\n"))
    return f"'{text}" if _FORMULA.match(text) else text
