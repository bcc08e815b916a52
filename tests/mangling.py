"""Strategies that damage valid input, and what a refusal must look like."""

import copy
import tempfile
from contextlib import contextmanager
from pathlib import Path

from hypothesis import strategies as st

from fumehood.errors import InputError

_ODD = [0, -1, 1, 2**31, 2**63, -(2**64), 10**400, 0.5, 1e308, float("nan"), float("inf"), True, False, [], {}, [[]]]
_ODD += ["", " ", ".", "..", "/", "a/../..", "\0", "\n", "\x1b[2J", "é", "\u202e", "{n}", "1", "x" * 300, "1e999GiB"]
_ONLY_IN_JSON = [None, "\ud800"]


def joined(*pieces, most=12):
    """Text or bytes, made of the pieces that matter to a parser."""
    return st.lists(st.sampled_from(pieces), max_size=most).map(pieces[0][:0].join)


def _places(value):
    for key in list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from _places(value[key])


@st.composite
def edited(draw, valid, as_json=True):
    """A table in which a few values were replaced, moved, wrapped or dropped, or keys renamed."""
    table, odd = copy.deepcopy(valid), st.sampled_from(_ODD + _ONLY_IN_JSON * as_json)
    for _ in range(draw(st.integers(1, 2))):
        if not (places := list(_places(table))):
            break
        (holder, key), (other, other_key) = (places[draw(st.integers(0, len(places) - 1))] for _ in range(2))
        match draw(st.sampled_from(["replace", "replace", "replace", "copy", "wrap", "drop", "rename"])):
            case "replace":
                holder[key] = copy.deepcopy(draw(odd))
            case "copy":
                holder[key] = copy.deepcopy(other[other_key])
            case "wrap":
                holder[key] = draw(st.sampled_from([[holder[key]], {"x": holder[key]}]))
            case "rename" if isinstance(holder, dict):
                holder[str(draw(odd))] = holder.pop(key)
            case _:
                del holder[key]
    return table


@st.composite
def damaged(draw, valid):
    """Bytes of which a few were overwritten, inserted or cut out."""
    data = bytearray(valid)
    pieces = st.binary(max_size=2) | st.sampled_from([b"\0", b"\xff" * 4, b"\x80", b'"', b"[", b"\n", b"7" * 11])
    for _ in range(draw(st.integers(1, 3))):
        at, piece = draw(st.integers(0, len(data))), draw(pieces)
        data[at : at + draw(st.sampled_from([len(piece)] * 5 + [0, 9, len(data)]))] = piece
    return bytes(data)


@contextmanager
def scratch():
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder).resolve()


def answer_or_refusal(function, *arguments, **keywords):
    """None for a refusal, which must give the place, the cause and the remedy."""
    try:
        return function(*arguments, **keywords)
    except InputError as error:
        refusal = error
    assert all(refusal.args), refusal.args
    assert len(str(refusal)) < 5000
    return None
