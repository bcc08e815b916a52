"""Checks a program's output files against the expected ones."""

import codecs
import re

from fumehood.errors import InputError
from fumehood.files.tree import Blobs, Tree
from fumehood.kernels.run.program_files import ExpectedFile, fixed_answers
from fumehood.kernels.spec.cases import Case
from fumehood.results.kernels import Failure
from fumehood.sandbox.workspace import Workspace

_NOT_TEXT = re.compile(rb"[\x00-\x08\x0e-\x1a\x1c-\x1f]")
_BLOCK = 1 << 16  # bytes


def check_answers(case: Case, case_files: Tree, blobs: Blobs, where: str) -> None:
    """Before anything runs: an answer that nothing could match is the case set's mistake."""
    for answer in fixed_answers(case, case_files, blobs).values():
        if cause := why_unusable(answer, is_generated=False):
            raise InputError(where, f"{answer.path} {cause[0]}", cause[1])


def why_unusable(answer: ExpectedFile, *, is_generated: bool) -> tuple[str, str] | None:
    """The cause and the remedy. A generated answer need not hold a number: it may be empty for some inputs."""
    case = answer.rules
    with answer.open() as file:
        begins_like_utf16 = file.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
    if begins_like_utf16 and not (is_generated or case.dtype or case.compare == "bytes"):  # no editor saved those
        return "begins like UTF-16 text", 'Save it as UTF-8, or set compare = "bytes".'
    if not _as_numbers(case):
        return None
    from fumehood.kernels.judge import numbers  # numpy is slow to import

    data = answer.read()
    may_hold_none = is_generated and (case.dtype is not None or _is_text(data))
    return numbers.why_unusable(data, answer.path, case, may_hold_none=may_hold_none)


def check_outputs(answers: dict[str, ExpectedFile], workspace: Workspace, files: Tree) -> float | None:
    """Returns the largest error, where numbers were compared."""
    errors: list[float | None] = []
    for name, answer in answers.items():
        got = files.get(name)
        if got is None or got.kind != "file":
            state = f"is a {got.kind}, not a file" if got else "was not written"
            raise Failure("wrong", "check", "missing_output", f"{name} {state}.")
        if got.content == answer.entry.content:
            errors.append(0.0 if _as_numbers(answer.rules) else None)
            continue
        _check_size(got.size, answer, name)
        with workspace.open(name) as file:
            errors.append(_check_contents(file.read(), answer, name))
    return max((error for error in errors if error is not None), default=None)


def passes(data: bytes, answer: ExpectedFile) -> bool:
    """Whether an output file with these contents would."""
    try:
        _check_size(len(data), answer, answer.path)
        _check_contents(data, answer, answer.path)
    except Failure:
        return False
    return True


def _check_size(size: int, answer: ExpectedFile, name: str) -> None:
    """No format of numbers is 32 times as long as another, and reading so large a file would take much memory."""
    if size > 32 * answer.entry.size + _BLOCK:
        raise Failure("wrong", "check", "mismatch", f"{name} has {size:,} bytes, expected {answer.entry.size:,}.")


def _check_contents(got: bytes, answer: ExpectedFile, name: str) -> float | None:
    case, expected = answer.rules, answer.read()
    if _as_numbers(case):
        from fumehood.kernels.judge import numbers

        return numbers.check(got, expected, name, answer.path, case)
    if case.compare == "text" or (case.compare is None and _is_text(expected)):
        _check_text(got, expected, name)
    elif got != expected:
        _check_bytes(got, expected, name)
    return None


def _as_numbers(case: Case) -> bool:
    return case.compare == "numbers" or case.has_number_rules


def _is_text(data: bytes) -> bool:
    try:
        data.decode()
    except UnicodeDecodeError:
        return False
    return not _NOT_TEXT.search(data)


def _check_text(got: bytes, expected: bytes, name: str) -> None:
    """An editor's BOM, line endings and blank lines at the end are no part of an answer."""
    got, expected = (
        data.removeprefix(codecs.BOM_UTF8).replace(b"\r\n", b"\n").rstrip(b"\n") for data in (got, expected)
    )
    if got == expected:
        return
    at = _first_difference(got + b"\n", expected + b"\n")
    start = (expected + b"\n").rfind(b"\n", 0, at) + 1
    shown = [_line(data, max(start, at - 60)) for data in (got, expected)]
    lines = [data.count(b"\n") + bool(data) for data in (got, expected)]
    line = (expected + b"\n").count(b"\n", 0, at) + 1
    detail = f"{name}, line {line}: got {shown[0]}, expected {shown[1]}."
    if lines[0] != lines[1]:
        detail += f" It has {lines[0]:,} lines, expected {lines[1]:,}."
    raise Failure("wrong", "check", "mismatch", detail)


def _line(data: bytes, start: int) -> str:
    if start >= len(data):
        return "the end of the file"
    return repr(data[start : start + 120].partition(b"\n")[0].decode(errors="replace"))


def _check_bytes(got: bytes, expected: bytes, name: str) -> None:
    at = _first_difference(got, expected)
    shown = [data[at : at + 8].hex(" ") or "the end of the file" for data in (got, expected)]
    detail = f"{name}, byte {at:,}: got {shown[0]}, expected {shown[1]}."
    if len(got) != len(expected):
        detail += f" It has {len(got):,} bytes, expected {len(expected):,}."
    raise Failure("wrong", "check", "mismatch", detail)


def _first_difference(one: bytes, other: bytes) -> int:
    at, end = 0, min(len(one), len(other))
    while at + _BLOCK <= end and one[at : at + _BLOCK] == other[at : at + _BLOCK]:
        at += _BLOCK
    while at < end and one[at] == other[at]:
        at += 1
    return at
