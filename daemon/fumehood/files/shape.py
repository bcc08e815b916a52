"""Bounds what TOML or JSON costs to parse, before it is parsed.

A table takes up to a kilobyte for two characters, and tomllib's memory grows with the square of a key's parts.
"""

import re

from fumehood.errors import InputError

MAX_TABLES, MAX_VALUES, MAX_KEY_PARTS = 1_000_000, 2_000_000, 64

# Strings, comments and fractions. An unclosed string matches too, so that nothing is scanned twice.
_OPAQUE = re.compile(
    r'""".*?(?:"{3,5}|\Z)|"[^"\n]*"?'
    r"|'''.*?(?:'{3,5}|\Z)|'[^'\n]*'?"
    r"|#[^\n]*|\.\d[\deE+-]*+(?=[ \t\r]*+[,\]}#\n])",
    re.DOTALL,
)
_LONG_KEY = re.compile(rf"(?:\.[ \t]*+[\w-]++[ \t]*+){{{MAX_KEY_PARTS}}}")
_LONG_NUMBER = re.compile(r"0[xob]\w{200}")  # Python refuses to print what this can become


def check_shape(text: str, where: object) -> None:
    if _is_vast(text) or _LONG_NUMBER.search(text) or text.count(".") >= MAX_KEY_PARTS:
        bare = _OPAQUE.sub("_", text.replace("\\\\", "_").replace('\\"', "_"))
        if _is_vast(bare):
            cause = f"it holds more than {MAX_VALUES:,} values, or {MAX_TABLES:,} tables and lists"
            raise InputError(where, cause, "Split it, or move its data to a file of its own.")
        if _LONG_KEY.search(bare):
            raise InputError(where, "it is nested too deeply", "Flatten it.")
        if _LONG_NUMBER.search(bare):
            raise InputError(where, "a number has more than 200 digits", "Write it as text.")


def _is_vast(text: str) -> bool:
    return sum(map(text.count, "[{.")) > MAX_TABLES or sum(map(text.count, ",=")) > MAX_VALUES
