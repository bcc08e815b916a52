"""Which part of a benchmark to take, at which sizes and under which rules."""

import ast
import fnmatch
import json
import re
import tomllib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple, TypeVar

from fumehood.errors import InputError, suggestion

Rules = Literal["strict", "own"]
Precision = Literal["fp32", "fp16", "bf16"]
_Problem = TypeVar("_Problem")

_SETTING = re.compile(r"(?:([^=:]+):)?\s*([^\W\d]\w*)\s*=(.+)", re.DOTALL)
_KEYS_FROM_BENCHMARK = ("id", "kernel", "problem", "params", "matrix", "inputs", "expect")


class Identity(NamedTuple):
    """The levels, names and number by which --level and --problem select a problem."""

    levels: tuple[str, ...]
    names: tuple[str, ...]
    number: int | None = None

    def matches(self, pattern: str) -> bool:
        if self.number is not None and (numbers := re.fullmatch(r"(\d{1,9})(?:-(\d{1,9}))?", pattern)):
            return int(numbers[1]) <= self.number <= int(numbers[2] or numbers[1])
        return any(fnmatch.fnmatchcase(name.lower(), pattern.lower()) for name in self.names)

    def is_in(self, level: str) -> bool:
        return plain_level(level) in map(plain_level, self.levels)


class _SizeSetting(NamedTuple):
    """One --set option."""

    problems: str  # a pattern, as for --problem
    name: str
    value: Any


@dataclass(frozen=True)
class BenchmarkChoices:
    """The options that choose a benchmark's problems, sizes and rules, as they are written on the command line."""

    levels: Sequence[str] = field(default_factory=list)
    problems: Sequence[str] = field(default_factory=list)
    sizes: Sequence[str] = field(default_factory=list)
    max_size: int | None = None
    precision: Precision | None = None
    rules: Rules = "strict"
    each: Sequence[str] = field(default_factory=list)

    def choose(self, problems: list[_Problem], identify: Callable[[_Problem], Identity]) -> list[_Problem]:
        """The problems that match --level and --problem. A word that matches none is an error."""
        known = [(problem, identify(problem)) for problem in problems]
        for option, wanted, fits in (
            ("--level", words(self.levels), Identity.is_in),
            ("--problem", words(self.problems), Identity.matches),
        ):
            for word in wanted:
                if not any(fits(identity, word) for _, identity in known):
                    there = [i.levels if option == "--level" else i.names[:1] for _, i in known]
                    names = list(dict.fromkeys(name for some in there for name in some))
                    remedy = f"{suggestion(word, names)}There are {shortlist(names)}."
                    raise InputError(option, f"nothing in the benchmark matches {word[:200]!r}", remedy)
            known = [pair for pair in known if not wanted or any(fits(pair[1], word) for word in wanted)]
        return [problem for problem, _ in known]

    def sizes_for(self, identity: Identity, names: Iterable[str]) -> dict[str, Any]:
        """The values that --set gives to `names`, the sizes of this problem. A later setting wins."""
        names = set(names)
        return {s.name: s.value for s in self._settings if s.name in names and identity.matches(s.problems)}

    def check_sizes_exist(self, problems: list[tuple[Identity, list[str]]], known: list[Identity]) -> None:
        """Refuses a misspelt --set, which would silently leave the problems at full size.

        `problems` are the chosen ones, with the names of their sizes, and `known` are all of the benchmark's.
        A setting that applies only to problems that were not chosen is allowed.
        """
        for setting in self._settings:
            is_for_chosen = any(identity.matches(setting.problems) for identity, _ in problems)
            if not is_for_chosen and any(identity.matches(setting.problems) for identity in known):
                continue
            names = sorted({name for identity, own in problems if identity.matches(setting.problems) for name in own})
            if setting.name not in names:
                remedy = f"{suggestion(setting.name, names)}Their sizes are {shortlist(names) or 'none'}."
                among = "" if setting.problems == "*" else f" that matches {setting.problems!r}"
                raise InputError("--set", f"no chosen problem{among} has the size {setting.name!r}", remedy)

    @property
    def has_ceiling(self) -> bool:
        """Whether the benchmark's tolerance is only a ceiling. One that --each states is exact."""
        return self.rules != "own" and not self.case_keys.keys() & {"rtol", "atol", "least_matched"}

    @cached_property
    def case_keys(self) -> dict[str, Any]:
        """The keys of cases.toml that --each sets for every case."""
        keys = {}
        for pair in self.each:
            key, equals, value = map(str.strip, pair.partition("="))
            if not equals or key in _KEYS_FROM_BENCHMARK:
                remedy = f"Write it like timeout=30. The benchmark itself gives {', '.join(_KEYS_FROM_BENCHMARK)}."
                raise InputError("--each", f"{pair[:200]!r} does not set a case's limit or rule", remedy)
            try:
                keys[key] = tomllib.loads(f"value = {value}")["value"]
            except (ValueError, RecursionError):
                keys[key] = value
        return keys

    @cached_property
    def _settings(self) -> list[_SizeSetting]:
        return [_setting(text) for text in self.sizes]


def words(options: Sequence[str]) -> list[str]:
    return [word.strip() for option in options for word in option.split(",") if word.strip()]


def plain_level(level: str) -> str:
    """1, L1 and level1 are the same."""
    return re.sub(r"^(level|l)[_ ]?(?=\d+$)", "", level.lower())


def shortlist(names: Sequence[str], most: int = 12) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def _setting(text: str) -> _SizeSetting:
    match = _SETTING.fullmatch(text.strip())
    try:
        value = ast.literal_eval(match[3].strip() if match and len(text) <= 1000 else "")
        parts = value if isinstance(value, list | tuple) else [value]
        if match and all(isinstance(part, int | float) and abs(part) < 2**63 for part in parts):
            return _SizeSetting((match[1] or "*").strip(), match[2], json.loads(json.dumps(value)))
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        pass
    remedy = "Write it like batch_size=2, shape=(8,8) or level1-19:dim=1024."
    raise InputError("--set", f"{text[:200]!r} does not give a size a number or a tuple of numbers", remedy)
