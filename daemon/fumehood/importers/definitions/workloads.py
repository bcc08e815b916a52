"""Turns definitions, workloads and solutions into cases, for flashinfer-bench and SOL-ExecBench alike."""

import ast
import json
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from fumehood.errors import InputError, suggestion
from fumehood.files.schema import validate
from fumehood.files.tree import digest_of
from fumehood.importers.arithmetic import evaluate
from fumehood.importers.choices import BenchmarkChoices, Identity
from fumehood.importers.definitions import blobs
from fumehood.importers.definitions.models import Definition, Trace, Workload
from fumehood.importers.definitions.solutions import SolutionFile, find_solutions, passed_before
from fumehood.importers.reading import parse_python, read_json, read_json_lines
from fumehood.importers.translation import BOUND_KERNEL, Adapters, Translation
from fumehood_agent.driver.protocol import DTYPES

SOLUTION_FILE = "solution.json"
_ADAPTERS = Adapters(Path(__file__).parent / "adapters", "definition_entry", "definition_problem")
_TIMEOUT_SECONDS = 300
_PACKED_DTYPES = ("float4_e2m1", "float4_e2m1fn_x2")  # two values in each byte
_KNOWN_DTYPES = [*(dtype for dtype in DTYPES if dtype not in ("float128", "complex256")), *_PACKED_DTYPES]


class DefinitionFile(NamedTuple):
    path: Path
    definition: Definition
    group: str  # the folder above its own, such as L1, which --level matches; or empty

    @classmethod
    def read(cls, path: Path, group: str) -> "DefinitionFile":
        return cls(path, validate(Definition, read_json(path), path), group)

    @property
    def has_own_folder(self) -> bool:
        return self.path.name.lower() == "definition.json"

    @property
    def identity(self) -> Identity:
        levels = tuple(filter(None, (self.group, self.definition.op_type)))
        own_name = self.path.absolute().parent.name if self.has_own_folder else self.path.stem
        return Identity(levels, (self.definition.name, own_name))


@dataclass(frozen=True)
class Suite:
    """A benchmark's definitions, and the functions in which the two benchmarks differ."""

    name: str
    problems: list[DefinitionFile]
    workloads: Callable[[DefinitionFile], list[tuple[str, Workload]]]  # each with its "path:line"
    blob_roots: Callable[[DefinitionFile], list[Path]]  # the folders in which to look for stored tensors
    rules: Callable[[Definition, Workload], dict[str, Any]]  # a case's keys under the benchmark's own rules
    why_not_comparable: Callable[[Definition], str | None] = lambda _: None


def read_workloads(path: Path) -> Iterator[tuple[str, str | None, Workload]]:
    """For each line: its "path:line", the definition if it names one, and the workload."""
    for where, fields in read_json_lines(path):
        if "workload" in fields:
            trace = validate(Trace, fields, where)
            yield where, trace.definition, trace.workload
        else:
            yield where, None, validate(Workload, fields, where)


def translate(suite: Suite, solutions: Path | None, choices: BenchmarkChoices) -> Translation:
    if choices.precision:
        raise InputError("--precision", f"a definition of {suite.name} states its own dtypes", "Leave it out.")
    script = (_ADAPTERS.folder / "definition_build.py").read_text("utf-8")
    build = f"python3 -P - <<'END'\n{script}END"
    made = Translation(suite.name, _ADAPTERS, SOLUTION_FILE, build, choices, defaults={"timeout": _TIMEOUT_SECONDS})
    made.originals = [problem.path for problem in suite.problems]
    _check_names_differ(suite.problems)
    chosen = choices.choose(suite.problems, lambda problem: problem.identity)
    sizes = [(problem.identity, _settable_axes(problem.definition)) for problem in chosen]
    choices.check_sizes_exist(sizes, [problem.identity for problem in suite.problems])
    found: dict[str, list[SolutionFile]] = defaultdict(list)
    if solutions:
        names = [problem.definition.name for problem in chosen]
        homes = {p.path.parent.resolve(): p.definition.name for p in suite.problems if p.has_own_folder}
        found = find_solutions(solutions, names, homes)
        known = {problem.definition.name for problem in suite.problems}
        if solutions.is_dir():
            made.note("No solution was found for", (name for name in names if name not in found))
        made.note("Solutions were left out, for want of the definitions", sorted(found.keys() - known))
        chosen = [problem for problem in chosen if problem.definition.name in found]
    earlier = passed_before(solutions, made) if solutions else set()
    for problem in chosen:
        workloads = suite.workloads(problem)
        cause = suite.why_not_comparable(problem.definition) or _why_dtypes_unsupported(problem.definition)
        if cause := cause or (None if workloads else "it has no workloads"):
            if len(chosen) == 1:
                raise InputError(problem.path, cause, "Mend it, or choose another definition.")
            made.notes.append(f"{problem.definition.name} is left out: {cause}.")
        else:
            _add_problem(made, suite, problem, workloads, found[problem.definition.name], earlier)
    if not made.cases:
        raise InputError(suite.name, "no chosen definition can be run", made.notes[-1])
    return made


def _add_problem(
    made: Translation,
    suite: Suite,
    problem: DefinitionFile,
    workloads: list[tuple[str, Workload]],
    solutions: list[SolutionFile],
    earlier: set[tuple[str, str, str]],
) -> None:
    definition, slug = problem.definition, _slug(problem.definition.name, 64)
    _check_reference(definition, f"{problem.path}: reference")
    reference, signature = f"references/{slug}.py", f"public/{slug}/signature.json"
    made.files[reference] = definition.reference.encode()
    made.files[signature] = json.dumps(definition.model_dump() | {"reference": reference}, indent=1).encode()
    kernels = {f"{slug}+{_slug(solution.name, 40)}": solution for solution in solutions}
    made.solutions |= {kernel: solution.text for kernel, solution in kernels.items()}
    for where, given in workloads:
        _check_inputs(definition, given, where)
        axes, changed, workload = _sized(problem, given, made.choices, where)
        stored = dict(_stored_inputs(made, definition, workload, axes, suite.blob_roots(problem), where))
        params = {"definition": definition.name, "axes": axes, "blobs": {n: Path(p).name for n, p in stored.items()}}
        params["workload"] = workload.model_dump(exclude_unset=True, exclude_none=True)
        if changed:
            params["sizes"] = changed
        inputs, keys = [signature, *dict.fromkeys(stored.values())], suite.rules(definition, workload)
        if made.choices.rules != "own" and not made.choices.has_ceiling:  # under a ceiling it has no effect
            keys.pop("least_matched", None)
        plain_id = f"{slug}+{_slug(given.uuid, 40)}"
        for kernel, solution in kernels.items() or [(BOUND_KERNEL, None)]:
            id = plain_id + kernel.removeprefix(slug) if len(kernels) > 1 else plain_id
            if id in made.cases:
                raise InputError(where, f"another workload has the uuid {given.uuid!r}", "Give each its own.")
            made.add_case(id, kernel, params | ({"solution": solution.name} if solution else {}), inputs, **keys)
            if solution and (definition.name, solution.name, given.uuid) in earlier:
                made.passed_before.add(id)


def _slug(name: str, most: int) -> str:
    """The name as part of a case's id. One that had to change ends in its digest, so that it stays unique."""
    plain = re.sub(r"[^A-Za-z0-9._-]+", "_", name).strip("._-")
    return name if plain == name and len(name) <= most else f"{plain[: most - 9] or 'x'}-{digest_of(name)[:8]}"


def _check_names_differ(problems: list[DefinitionFile]) -> None:
    paths: dict[str, Path] = {}
    for path, definition, _ in problems:
        if (other := paths.setdefault(definition.name, path)) != path:
            raise InputError(
                path, f"{other} is also named {definition.name!r}", "Rename one, or name its folder alone."
            )


def _why_dtypes_unsupported(definition: Definition) -> str | None:
    for name, tensor in (*definition.inputs.items(), *definition.outputs.items()):
        if tensor.dtype in _PACKED_DTYPES and (name in definition.outputs or not tensor.shape):
            return (
                f"{name} is {tensor.dtype}, which torch can only hold as an input tensor: it cannot compare such values"
            )
        if tensor.dtype not in _KNOWN_DTYPES:
            return f"{name} has the dtype {tensor.dtype[:80]!r}, and those known are {', '.join(_KNOWN_DTYPES)}"
    return None


def _settable_axes(definition: Definition) -> list[str]:
    return [name for name, axis in definition.axes.items() if axis.type != "expr"]


def _check_reference(definition: Definition, where: str) -> None:
    tree = parse_python(definition.reference, where, ["run", *filter(None, [definition.custom_inputs_entrypoint])])
    for node in tree.body:
        if isinstance(node, ast.FunctionDef) and node.name == "run":
            names = [parameter.arg for parameter in node.args.args]
            # A tool that sorts a JSON file's keys does this.
            if names != list(definition.inputs) and sorted(names) == sorted(definition.inputs):
                cause = f"run takes {', '.join(names)}, and `inputs` lists them in another order"
                raise InputError(where, cause, "Reorder `inputs`: their order is that of the arguments.")


def _check_inputs(definition: Definition, workload: Workload, where: str) -> None:
    for name, how in workload.inputs.items():
        if name not in definition.inputs:
            remedy = f"{suggestion(name, definition.inputs)}Its inputs are {', '.join(definition.inputs)}."
            raise InputError(where, f"{definition.name} has no input {name!r}", remedy)
        if how.type == "custom" and not definition.custom_inputs_entrypoint:
            raise InputError(where, f"nothing makes the custom input {name}", "Add custom_inputs_entrypoint.")


def _sized(
    problem: DefinitionFile, workload: Workload, choices: BenchmarkChoices, where: str
) -> tuple[dict[str, int], dict[str, int], Workload]:
    """Applies --set and --max-size. Returns every axis, those that changed, and the workload with its new sizes."""
    definition, own = problem.definition, {}
    for name, axis in definition.axes.items():
        if axis.type == "var" and name not in workload.axes:
            raise InputError(where, f"the axis {name!r} has no value", "Add it to `axes`.")
        if axis.type != "expr":
            own[name] = workload.axes[name] if axis.type == "var" else axis.value or 0
    # --max-size skips a workload with stored tensors: their shapes are fixed, and they often index the other axes.
    is_free = choices.max_size and all(how.type != "safetensors" for how in workload.inputs.values())
    wanted = {n: min(own[n], choices.max_size or 0) for n, a in definition.axes.items() if is_free and a.type == "var"}
    wanted |= choices.sizes_for(problem.identity, own)
    for name, value in wanted.items():
        if type(value) is not int or value < 0:
            raise InputError("--set", f"the axis {name} cannot be {value}", "Give it a whole number.")
    if changed := {name: value for name, value in wanted.items() if value != own[name]}:
        # A new uuid keeps its trace from being taken for one of the original workload.
        workload = workload.model_copy(update={"axes": workload.axes | changed, "uuid": f"{workload.uuid}-resized"})
    axes = own | changed
    for name, axis in definition.axes.items():
        if axis.type == "expr":
            axes[name] = _derived(axis.expression or "", axes, f"{problem.path}: axes.{name}", where)
    return axes, changed, workload


def _derived(expression: str, axes: dict[str, int], where: str, workload: str) -> int:
    try:
        value = evaluate(expression, axes)
        if value < 0 or value != int(value):
            raise ValueError(f"it comes to {value}")
    except ValueError as error:
        raise InputError(where, f"{expression[:200]!r} is no size for {workload}: {error}", "Mend it.") from None
    return int(value)


def _stored_inputs(
    made: Translation, definition: Definition, workload: Workload, axes: dict[str, int], roots: list[Path], where: str
) -> Iterator[tuple[str, str]]:
    """Each input that comes from a file, and its file in the case set."""
    roots = [*roots, *map(Path, filter(None, [os.environ.get("FLASHINFER_TRACE_DIR")]))]
    for name, how in workload.inputs.items():
        if how.type == "safetensors":
            tensor, path = definition.inputs[name], blobs.locate(how.path or "", roots, where)
            shape = [axes[axis] for axis in tensor.shape or ()]
            file_range = blobs.find_tensor(path, how.tensor_key or "", tensor.dtype, shape)
            file = f"blobs/{digest_of([definition.name, how.path, how.tensor_key])[:16]}.bin"
            made.files[file] = file_range
            yield name, file
