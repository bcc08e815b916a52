"""Case sets: what to run, and the private answers."""

import ast
import fnmatch
import itertools
import json
import math
import posixpath
import re
import sys
import threading
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self, get_args

from pydantic import BaseModel, Field, JsonValue, PrivateAttr, field_validator, model_validator

from fumehood.errors import InputError, suggestion
from fumehood.files.package import Package
from fumehood.files.parsing import MAX_DECLARATION, read_table
from fumehood.files.schema import AbsolutePath, Declaration, RelativePath, merged, validate
from fumehood.files.tree import FOLDER, Blobs, Tree, subtree
from fumehood.kernels.spec.commands import as_text
from fumehood.kernels.spec.snapshot import Kernel, KernelKind
from fumehood.sandbox.contract import LimitChoices
from fumehood_agent.trusted.families import StressFamily

DECLARATION = "cases.toml"
PUBLIC_FILE = "case.json"
COMPILED = "torch.compile"  # the value of `baseline` that means the reference, compiled
MAX_CASES = 200_000
_MAX_PARAMS_BYTES, _MAX_NESTING = 16_000, 16
_LARGEST = sys.float_info.max
_ID = re.compile(r"[A-Za-z0-9]([A-Za-z0-9._+-]{0,148}[A-Za-z0-9_+-])?")

NumberType = Literal[
    "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64", "float16", "float32", "float64"
]
_InputNumber = Annotated[str, Field(pattern=r"^(0|[1-9][0-9]{0,3})$")]
_Range = Annotated[list[Annotated[float, Field(allow_inf_nan=True)]], Field(min_length=2, max_length=2)]


class Case(LimitChoices):
    id: str
    kernel: str
    params: dict[str, JsonValue] = Field(default_factory=dict)
    problem: RelativePath | None = None
    inputs: list[RelativePath] = Field(default_factory=list)
    expect: dict[RelativePath, RelativePath] = Field(default_factory=dict)
    compare: Literal["bytes", "text", "numbers"] | None = None
    dtype: NumberType | None = None
    rtol: float | None = Field(None, ge=0)
    atol: float | None = Field(None, ge=0)
    equal_nan: bool = False
    bound: Literal["sum", "larger"] = "sum"
    least_matched: float = Field(1, gt=0, le=1)
    largest_error: float | None = Field(None, ge=0)
    tolerance_is_ceiling: bool = False
    vet: bool = True
    stress: bool | list[StressFamily] = True
    domain: dict[_InputNumber, _Range] = Field(default_factory=dict, max_length=100)
    min_precision: Literal["float32", "float16", "bfloat16", "float8"] | None = None
    min_own_share: float | None = Field(None, gt=0, le=1)
    max_precision_loss: float | None = Field(None, ge=1)
    any_distribution: bool = False
    baseline: RelativePath | None = None
    repeats: int | None = Field(None, ge=1, le=10_000)
    cores: int = Field(1, ge=1)
    tf32: bool = False

    @field_validator("id")
    @classmethod
    def _can_name_a_folder(cls, id: str) -> str:
        if not _ID.fullmatch(id):
            remedy = (
                "Use up to 150 letters, digits and . _ + -, starting with a letter or a digit and not ending in a dot."
            )
            raise ValueError(f"{id[:200]!r} cannot be an id", remedy)
        return id

    @field_validator("params")
    @classmethod
    def _fit_a_command(cls, params: dict[str, JsonValue]) -> dict[str, JsonValue]:
        encoded = json.dumps(params)
        if _depth(params) > _MAX_NESTING:
            raise ValueError(f"they are nested too deeply, past {_MAX_NESTING} levels", "Flatten them.")
        if len(encoded) > _MAX_PARAMS_BYTES or any("\0" in as_text(value) for value in params.values()):
            raise ValueError(
                f"parameters cannot exceed {_MAX_PARAMS_BYTES:,} bytes or hold NUL", "Put the data in `inputs`."
            )
        return params

    @field_validator("stress", mode="before")
    @classmethod
    def _names_families(cls, stress: object) -> object:
        known = get_args(StressFamily)
        for name in stress if isinstance(stress, list) else [] if isinstance(stress, bool) else [[stress]]:
            if name not in known:
                remedy = f"Write true, false, or a list of some of {', '.join(known)}."
                raise ValueError(f"{str(name)[:200]!r} is not a family of stress inputs", remedy)
        return stress

    @field_validator("domain")
    @classmethod
    def _holds_ranges(cls, domain: dict[str, list[float]]) -> dict[str, list[float]]:
        for number, (low, high) in domain.items():
            if not low <= high:
                raise ValueError(f"input {number} can have no value from {low} to {high}", "Write [lowest, highest].")
        # JSON, in which a case is stored, has no infinity.
        return {number: [max(-_LARGEST, min(end, _LARGEST)) for end in ends] for number, ends in domain.items()}

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.problem and self.expect:
            raise ValueError("both `problem` and `expect` would give the answers", "Keep one of them.")
        if self.problem and (self.compare or self.dtype) and self._has_keys_for_functions:
            cause = f"`compare` and `dtype` are for programs; rules of conduct and {COMPILED} for functions"
            raise ValueError(cause, "Keep one kind.")
        if self.problem and not self.problem.endswith(".py"):
            raise ValueError("`problem` must name a Python file", "End its name in .py.")
        if not self.problem and not self.expect and (self.compare or self.has_number_rules):
            raise ValueError("there is a way to compare, but nothing to compare with", "Add `expect` or `problem`.")
        if not self.problem and (self.min_own_share or self.max_precision_loss or self.any_distribution):
            raise ValueError("rules of conduct can be measured only on a function", "Add `problem`, or drop them.")
        if self.baseline == COMPILED and not self.problem:
            raise ValueError(f"{COMPILED} needs a reference to compile", "Add `problem`, or name a snapshot.")
        if self.compare in ("bytes", "text") and self.has_number_rules:
            raise ValueError(f"a tolerance or `dtype` has no effect on {self.compare}", 'Set compare = "numbers".')
        names = [PUBLIC_FILE, *map(posixpath.basename, self.inputs)]
        if len(set(names)) < len(names):
            clash = Counter(names).most_common(1)[0][0]
            raise ValueError(f"two files of the workspace would be named {clash!r}", "Rename one of the `inputs`.")
        return self

    @property
    def kind(self) -> KernelKind | None:
        """The kind of kernel that its keys are for. None if they suit both."""
        if not self.problem or self.compare or self.dtype:
            return "program"
        return "function" if self._has_keys_for_functions else None

    @property
    def _has_keys_for_functions(self) -> bool:
        rules = self.min_own_share, self.max_precision_loss, self.any_distribution, self.domain, self.min_precision
        return any(rules) or isinstance(self.stress, list) or self.baseline == COMPILED

    @property
    def baseline_folder(self) -> str | None:
        return None if self.baseline == COMPILED else self.baseline

    @property
    def is_imported(self) -> bool:
        """Whether it comes from another benchmark. Every importer writes these two parameters."""
        return {"benchmark", "rules"} <= self.params.keys()

    @property
    def stress_families(self) -> list[StressFamily]:
        """Those that a kernel must be right on."""
        if self.stress and isinstance(self.stress, list) and (self.vet or self.any_distribution):
            return list(dict.fromkeys(self.stress))
        return list(get_args(StressFamily)) if (self.stress and self.vet) or self.any_distribution else []

    @property
    def lowest_type(self) -> str | None:
        """The shortest type that it lets a kernel compute in, if it names one. TF32 has the fraction of float16."""
        if self.tf32 and self.min_precision in (None, "float32"):
            return "float16"
        return "float8_e4m3fn" if self.min_precision == "float8" else self.min_precision

    @property
    def has_number_rules(self) -> bool:
        return self.rtol is not None or self.atol is not None or self.dtype is not None or self.equal_nan

    def public_json(self, generated: Sequence[str] = (), outputs: Sequence[str] = ()) -> bytes:
        """The arguments are the names of the input files and the outputs of a program's problem file."""
        inputs = [*map(posixpath.basename, self.inputs), *generated]
        fields = {
            "id": self.id,
            "kernel": self.kernel,
            "params": self.params,
            "inputs": inputs,
            "outputs": [*(outputs or self.expect)],
        }
        return json.dumps(fields, ensure_ascii=False).encode() + b"\n"


class CaseEntry(Case):
    """A case as it is written, which `matrix` turns into several."""

    matrix: dict[str, list[JsonValue]] = Field(default_factory=dict)


class CompactCase(NamedTuple):
    """A case kept as JSON, in a tenth of a Case's memory, since a case set can have very many."""

    id: str
    json: str
    prototype: Case  # shared by all cases that differ only in their ids and parameters


class CasesDeclaration(Declaration):
    forbidden: list[AbsolutePath] = Field(default_factory=list, max_length=1000)
    template: str | None = None
    kernels: dict[str, Kernel] = Field(default_factory=dict)
    defaults: dict[str, Any] = Field(default_factory=dict)
    case: list[dict[str, Any]] = Field(default_factory=list)


class CaseSet(BaseModel):
    """A loaded case set, without the cases themselves."""

    declaration: str
    forbidden: list[str]
    template: str | None
    kernels: dict[str, Kernel]
    tree: Tree
    ids: list[str] = []  # of all its cases, chosen or not, since the audit forbids a look at any of them
    bulk: set[str] = set()  # the files of `inputs` and `expect`, which are left out of a problem's sandbox
    answers: set[str] = set()  # problem files, baselines and expected outputs, which a candidate must not see

    _checked_problems: set[str] = PrivateAttr(default_factory=set)

    def inputs_of(self, case: Case) -> Tree:
        """The case's input files, by their paths in the workspace."""
        files: Tree = {}
        for path in case.inputs:
            name = posixpath.basename(path)
            files[name] = self.tree[path]
            if files[name] == FOLDER:
                files |= {f"{name}/{inner}": entry for inner, entry in subtree(self.tree, path).items()}
        return files

    def kind_of(self, case: Case) -> KernelKind | None:
        """None if only its problem file can tell."""
        return self.kernels[case.kernel].kind if case.kernel in self.kernels else case.kind

    def check(self, case: Case, blobs: Blobs, where: str) -> None:
        """Raises InputError unless the files and the kernel that a case names exist and are of the right kind."""
        named: list[tuple[str, str | None, str | None]] = [
            ("problem", case.problem, "file"),
            ("baseline", case.baseline_folder, "folder"),
        ]
        named += [("inputs", path, None) for path in case.inputs]
        named += [("expect", path, "file") for path in case.expect.values()]
        for key, path, kind in named:
            if path is not None and (path not in self.tree or kind not in (None, self.tree[path].kind)):
                nearest = suggestion(path, (other for other in self.tree if other != path))
                remedy = f"{nearest}Paths are relative to the case set's folder."
                raise InputError(f"{where}.{key}", f"there is no {kind or 'file'} {path!r}", remedy)
        if case.kernel in self.kernels and (mismatch := kind_mismatch(case, self.kernels[case.kernel])):
            raise InputError(where, mismatch, "Change the case's keys, or the kernel.")
        if case.problem and case.problem not in self._checked_problems:
            _check_problem(case.problem, self.tree, blobs, f"{where}.problem")
            self._checked_problems.add(case.problem)


def _depth(value: JsonValue) -> int:
    if isinstance(value, dict):
        value = list(value.values())
    return 1 + max(map(_depth, value), default=0) if isinstance(value, list) else 0


def kind_mismatch(case: Case, kernel: Kernel) -> str | None:
    if not case.problem and kernel.entry:
        return f"kernel {case.kernel!r} is a function, but the case has no `problem` to call it on"
    if case.kind not in (None, kernel.kind):
        return f"kernel {case.kernel!r} is a {kernel.kind}, but the case has keys that are only for a {case.kind}"
    return None


_CACHE: dict[tuple[str, str], tuple[CaseSet, list[CompactCase]]] = {}
_CACHE_LOCK = threading.Lock()


def load_cases(package: Package, may_be_empty: bool) -> tuple[CaseSet, list[CompactCase]]:
    """Parses and checks a case set. A daemon is given the same one again and again, so the last few are cached."""
    declaration = package.declaration_or(DECLARATION)
    key = package.digest, declaration
    with _CACHE_LOCK:
        loaded = _CACHE.pop(key, None)
    loaded = loaded or _load(package, declaration)
    with _CACHE_LOCK:
        _CACHE[key] = loaded
        while sum(len(cases) + 1000 for _, cases in _CACHE.values()) > 30_000:
            del _CACHE[next(iter(_CACHE))]
    if not loaded[1] and not may_be_empty:
        raise InputError(f"{package.shown_as / declaration}: case", "this key is missing", "Add a [[case]] table.")
    return loaded


def _load(package: Package, declaration: str) -> tuple[CaseSet, list[CompactCase]]:
    where, blobs = package.shown_as / declaration, package.blobs
    declared = validate(CasesDeclaration, read_table(package, declaration), where)
    unknown = dict.fromkeys(declared.defaults.keys() - CaseEntry.model_fields.keys())
    validate(CaseEntry, {"id": "x", "kernel": "x"} | unknown, where, "defaults")
    case_set = CaseSet(
        declaration=declaration,
        forbidden=declared.forbidden,
        template=declared.template,
        kernels=declared.kernels,
        tree=package.tree,
    )
    cases: dict[str, CompactCase] = {}
    prototypes: dict[str, Case] = {}
    room = MAX_DECLARATION
    for index, table in enumerate(declared.case):
        key = f"case[{index}]"
        entry = validate(CaseEntry, merged(declared.defaults, table), where, key)
        case_set.check(entry, blobs, f"{where}: {key}")
        case_set.bulk.update(entry.inputs, entry.expect.values())
        case_set.answers.update(filter(None, (entry.problem, entry.baseline_folder, *entry.expect.values())))
        if len(cases) + math.prod(map(len, entry.matrix.values())) > MAX_CASES:
            raise InputError(f"{where}: {key}", f"there are more than {MAX_CASES:,} cases", "Split the case set.")
        kind = entry.model_dump_json(exclude={"id", "params", "matrix"}, exclude_defaults=True)
        for whole in _expanded(entry, where, key):
            case = CompactCase(
                whole.id, whole.model_dump_json(exclude_defaults=True), prototypes.setdefault(kind, whole)
            )
            room -= len(case.json)
            if room < 0:
                cause = f"written out one by one, the cases exceed {MAX_DECLARATION >> 20} MiB"
                raise InputError(f"{where}: {key}", cause, "Move large parameters to `inputs`, or split the case set.")
            if cases.setdefault(case.id, case) is not case:
                raise InputError(f"{where}: {key}.id", f"two cases have the id {case.id!r}", "Give each its own.")
    case_set.ids.extend(cases)
    return case_set, list(cases.values())


def choose(cases: list[CompactCase], patterns: Sequence[str]) -> list[CompactCase]:
    chosen: set[str] = set()
    ids = [case.id for case in cases]
    for pattern in patterns:
        if not (matches := fnmatch.filter(ids, pattern)):
            remedy = f"{suggestion(pattern, ids)}A pattern must match a whole id, like 'sort-*'."
            raise InputError("case pattern", f"no case matches {pattern!r}", remedy)
        chosen.update(matches)
    return [case for case in cases if case.id in chosen] if patterns else cases


def _expanded(entry: CaseEntry, where: Path, key: str) -> Iterator[Case]:
    for name, values in entry.matrix.items():
        if not values or name in entry.params:
            cause = "it is empty" if not values else "it is also in `params`"
            raise InputError(f"{where}: {key}.matrix.{name}", cause, "List the parameter's values in one place.")
    fields = entry.model_dump(exclude={"matrix"}, exclude_unset=True)
    for combination in itertools.product(*entry.matrix.values()):
        point = dict(zip(entry.matrix, combination, strict=True))
        words = [re.sub(r"[^A-Za-z0-9.+-]+", "_", name + as_text(value)).strip("_.") for name, value in point.items()]
        yield validate(Case, fields | {"id": "-".join([entry.id, *words]), "params": entry.params | point}, where, key)


def _check_problem(path: str, tree: Tree, blobs: Blobs, where: str) -> None:
    """Checks that it defines `inputs` and `reference`. It is only parsed: submitted code runs only in a sandbox."""
    if tree[path].size > MAX_DECLARATION >> 3:
        raise InputError(
            where, f"{path} is larger than {MAX_DECLARATION >> 23} MiB", "Move its data to a file beside it."
        )
    try:
        with warnings.catch_warnings(action="ignore"):
            nodes = list(ast.walk(ast.parse(blobs.read(tree[path]), path)))
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise InputError(where, f"{path} is not valid Python: {error}", "Mend it.") from None
    names = {getattr(node, field, None) for node in nodes for field in ("name", "asname", "id")}
    for function in ("inputs(params, rng)", "reference(...)"):
        if not names & {function.partition("(")[0], "*"}:
            raise InputError(where, f"{path} defines no {function}", "A problem file needs both inputs and reference.")
