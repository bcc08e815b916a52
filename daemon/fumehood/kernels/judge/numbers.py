"""Output files as numbers: text, .npy, or raw values of one type."""

import codecs
import io
import itertools
import math
import re
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fumehood.kernels.run.buffers import comparison_rules
from fumehood.kernels.run.channel import failure_for
from fumehood.kernels.spec.cases import Case
from fumehood.results.kernels import Failure
from fumehood_agent.driver.protocol import DTYPES, Complaint
from fumehood_agent.trusted.compare import OutputComparison
from fumehood_agent.trusted.tolerance import Tolerance
from fumehood_agent.trusted.values import has_nan, subscript

Array = NDArray[Any]

_WORD = re.compile(rb"[^\s,;\[\]()=:]+")
_TYPESET = re.compile(r"[-+\u2212\u2013\uff0d]?\d[\d.\uff0e]*([eE][-+\u2212]?\d+)?")  # \d takes any script's digits
_INTEGER = re.compile(r"[-+]?[0-9]{1,400}")
_TEXT_RTOL = 1e-4  # text has no type, and printf's six digits are about a float32's worth


class _Numbers(NamedTuple):
    values: Array
    words: dict[int, bytes]  # what is no number, by position; its value is 0
    is_text: bool = False


def why_unusable(data: bytes, answer: str, case: Case, *, may_hold_none: bool) -> tuple[str, str] | None:
    try:
        expected = _read(_without_bom(data, case), answer, case, None)
    except ValueError as error:
        return f"cannot be read as numbers: {error}", "Write it again."
    if len(expected.words) == expected.values.size and not may_hold_none:
        return "holds no numbers", "For raw binary values, set `dtype`. Otherwise drop the tolerance."
    if word := next(filter(_is_typeset_number, expected.words.values()), None):
        return f"holds {word.decode()!r}, which no program prints", "Write numbers with ASCII digits and a plain minus."
    if has_nan(expected.values) and not case.equal_nan:
        return "holds NaN, which matches nothing", "Set equal_nan = true if NaN is the right answer."
    return None


def _is_typeset_number(word: bytes) -> bool:
    """As a word processor or an East Asian keyboard writes one. It would be taken for a word, and fail the kernel."""
    return not word.isascii() and bool(_TYPESET.fullmatch(word.decode(errors="replace")))


def check(got_data: bytes, expected_data: bytes, name: str, answer: str, case: Case) -> float:
    """Returns the largest error."""
    got_data, expected_data = (_without_bom(data, case) for data in (got_data, expected_data))
    expected = _read(expected_data, answer, case, None)
    try:
        got = _read(got_data, answer, case, expected.values.size + 1)
    except ValueError as error:
        raise Failure("wrong", "check", "wrong_type", f"{name} cannot be read as numbers: {error}.") from None
    shape = expected.values.shape
    if not expected.values.size and got.values.shape == shape:
        return 0.0

    def place(index: int) -> str:
        if not expected.is_text:
            return name + subscript(index, shape)
        start = next(itertools.islice(_WORD.finditer(got_data), index, None)).start()
        line = got_data.count(b"\n", 0, start) + 1
        return f"{name}, line {line} (value {index + 1})"

    for index in sorted(got.words.keys() | expected.words.keys()):
        words = [numbers.words.get(index) for numbers in (got, expected)]
        if words[0] != words[1] and index < min(got.values.size, expected.values.size):
            shown = [repr(word[:60].decode(errors="replace")) if word else "a number" for word in words]
            raise Failure("wrong", "check", "mismatch", f"{place(index)} is {shown[0]}, expected {shown[1]}.")
    if got.values.shape != shape:
        detail = f"{name} has shape {got.values.shape}, expected {shape}."
        if expected.is_text:
            count = "more" if got.values.size > shape[0] else f"{got.values.size:,}"
            detail = f"{name} has {count} values, expected {shape[0]:,}."
        raise Failure("wrong", "check", "wrong_shape", detail)
    default_rtol = _TEXT_RTOL if expected.is_text else DTYPES[expected.values.dtype.name].rtol
    comparison = OutputComparison(Tolerance(comparison_rules(case), default_rtol))
    try:
        comparison.check(got.values, expected.values, place)
    except Complaint as complaint:
        raise failure_for(*complaint.args) from None
    if expected.is_text and case.rtol == 0 and case.least_matched == 1 and (abs(got.values) >= 2**53).any():
        _check_long_integers(got_data, expected_data, case.atol or 0, place)
    return comparison.max_error


def _check_long_integers(got: bytes, expected: bytes, atol: float, place: Callable[[int], str]) -> None:
    """As floats, two hashes that differ in their last digits are equal."""
    for index, pair in enumerate(zip(_WORD.finditer(got), _WORD.finditer(expected), strict=True)):
        one, other = (word[0].decode("latin-1") for word in pair)
        if _INTEGER.fullmatch(one) and _INTEGER.fullmatch(other) and abs(int(one) - int(other)) > atol:
            raise Failure("wrong", "check", "mismatch", f"{place(index)} is {one}, expected {other}.")


def _without_bom(data: bytes, case: Case) -> bytes:
    return data if case.dtype else data.removeprefix(codecs.BOM_UTF8)


def _read(data: bytes, answer: str, case: Case, most: int | None) -> _Numbers:
    if answer.lower().endswith(".npy"):
        return _Numbers(_read_npy(data), {})
    if case.dtype:
        return _Numbers(np.frombuffer(data, case.dtype), {})
    words: dict[int, bytes] = {}

    def number(index: int, word: re.Match[bytes]) -> float:
        try:
            return float(word[0].replace(b"_", b"?"))  # only Python reads 1_0 as a number
        except ValueError:
            words[index] = word[0]
            return 0.0

    found = itertools.islice(_WORD.finditer(data), most)
    return _Numbers(np.fromiter(itertools.starmap(number, enumerate(found)), np.float64), words, is_text=True)


def _read_npy(data: bytes) -> Array:
    """Not np.load, which would allocate whatever a hostile header asks for."""
    file = io.BytesIO(data)
    try:
        with warnings.catch_warnings(action="ignore"):
            first_version = np.lib.format.read_magic(file) == (1, 0)
            read_header = np.lib.format.read_array_header_1_0 if first_version else np.lib.format.read_array_header_2_0
            shape, is_fortran, dtype = read_header(file)
    except Exception as error:  # it evaluates a literal, and that fails in many ways
        raise ValueError(f"it is no .npy file ({str(error)[:100]})") from None
    if dtype.kind not in "biufc" or any(type(n) is not int or n < 0 for n in shape):
        raise ValueError("its header does not describe an array of numbers")
    if math.prod(shape) * dtype.itemsize != len(data) - file.tell():
        raise ValueError("its header does not describe the numbers that follow")
    return np.frombuffer(data, dtype, offset=file.tell()).reshape(shape, order="F" if is_fortran else "C")
