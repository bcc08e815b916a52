"""Bounds what TOML or JSON costs to parse, before it is parsed.

A table takes up to a kilobyte for two characters, and tomllib's memory grows with the square of a key's parts.
"""

import re
from typing import NamedTuple

from fumehood.errors import InputError

MAX_KEY_PARTS = 64


class Most(NamedTuple):
    tables: int  # and lists
    values: int


JSON = Most(1_000_000, 2_000_000)
TOML = Most(320_000, 1_500_000)  # 200,000 cases with params, or 100,000 with inputs and expect too
SMALL_TOML = Most(20_000, 100_000)

# Strings, comments and fractions. An unclosed string matches too, so that nothing is scanned twice.
_OPAQUE = re.compile(
    r'""".*?(?:"{3,5}|\Z)|"[^"\n]*"?'
    r"|'''.*?(?:'{3,5}|\Z)|'[^'\n]*'?"
    r"|#[^\n]*|\.\d[\deE+-]*+(?=[ \t\r]*+[,\]}#\n])",
    re.DOTALL,
)
_LONG_KEY = re.compile(rf"(?:\.[ \t]*+[\w-]++[ \t]*+){{{MAX_KEY_PARTS}}}")
_LONG_NUMBER = re.compile(r"0[xob]\w{200}")  # Python refuses to print what this can become


def check_shape(text: str, where: object, most: Most = JSON) -> None:
    if _is_vast(text, most) or _LONG_NUMBER.search(text) or text.count(".") >= MAX_KEY_PARTS:
        bare = _OPAQUE.sub("_", text.replace("\\\\", "_").replace('\\"', "_"))
        if _is_vast(bare, most):
            cause = f"it holds more than {most.values:,} values, or {most.tables:,} tables and lists"
            raise InputError(where, cause, "Split it, or move its data to a file of its own.")
        if _LONG_KEY.search(bare):
            raise InputError(where, "it is nested too deeply", "Flatten it.")
        if _LONG_NUMBER.search(bare):
            raise InputError(where, "a number has more than 200 digits", "Write it as text.")


def _is_vast(text: str, most: Most) -> bool:
    cases = text.count("[[case]]")  # each costs no more than a value: tomllib forgets its notes on the one before
    tables = sum(map(text.count, "[{.")) - 2 * cases - text.count("\n[case.")
    return tables > most.tables or sum(map(text.count, ",=")) + cases > most.values
