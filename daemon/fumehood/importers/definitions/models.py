"""The files that flashinfer-bench and SOL-ExecBench share: definitions, workloads and solutions."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from fumehood.errors import suggestion
from fumehood.files.schema import RelativePath, relative_path


def _lowered(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


Word = Annotated[str, BeforeValidator(_lowered)]
Name = Annotated[str, Field(min_length=1, max_length=1000)]
Size = Annotated[int, Field(ge=0, lt=2**63)]


class _Lenient(BaseModel):
    """Ignores unknown keys and takes 8.0 for 8, as both benchmarks do. They add keys from time to time."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


def _needs(model: BaseModel, kind: str, keys: dict[str, list[str]]) -> None:
    for key in keys.get(kind, ()):
        if getattr(model, key) is None:
            raise ValueError(f"the type {kind!r} needs `{key}`", "Add it.")


class Axis(_Lenient):
    type: Annotated[Literal["const", "var", "expr"], BeforeValidator(_lowered)]
    value: Size | None = None
    expression: Name | None = None

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        _needs(self, self.type, {"const": ["value"], "expr": ["expression"]})
        return self


class Tensor(_Lenient):
    shape: list[str] | None = Field(max_length=31)
    dtype: Word
    description: str | None = None


class Definition(_Lenient):
    name: Name
    op_type: str | None = None
    axes: dict[str, Axis] = Field(max_length=1000)
    inputs: dict[str, Tensor] = Field(max_length=1000)
    outputs: dict[str, Tensor] = Field(min_length=1, max_length=1000)
    reference: str
    custom_inputs_entrypoint: str | None = None

    @model_validator(mode="after")
    def _knows_its_axes(self) -> Self:
        for name, tensor in (*self.inputs.items(), *self.outputs.items()):
            for axis in tensor.shape or ():
                if axis not in self.axes:
                    raise ValueError(f"{name} has the unknown axis {axis!r}", f"{suggestion(axis, self.axes)}Add it.")
        return self


class WorkloadInput(_Lenient):
    type: Annotated[Literal["random", "scalar", "safetensors", "custom"], BeforeValidator(_lowered)]
    value: bool | Annotated[int, Field(ge=-(2**63), lt=2**63)] | float | None = None
    path: RelativePath | None = None
    tensor_key: str | None = None

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        _needs(self, self.type, {"scalar": ["value"], "safetensors": ["path", "tensor_key"]})
        return self


class WorkloadTolerance(_Lenient):
    # A misspelt key would silently loosen the check.
    model_config = ConfigDict(extra="forbid")

    max_atol: float = Field(1e-2, ge=0)
    max_rtol: float = Field(1e-2, ge=0)
    required_matched_ratio: float = Field(0.99, gt=0, le=1)
    max_error_cap: float | None = Field(None, ge=0)
    allow_negative_inf: bool = False


class Workload(_Lenient):
    uuid: Name
    axes: dict[str, Size]
    inputs: dict[str, WorkloadInput]
    tolerance: WorkloadTolerance | None = None


class TraceEvaluation(_Lenient):
    status: Word


class Trace(_Lenient):
    definition: Name
    workload: Workload
    solution: str | None = None
    evaluation: TraceEvaluation | None = None


class SolutionSource(_Lenient):
    path: RelativePath
    content: str


class SolutionSpec(_Lenient):
    entry_point: Name
    destination_passing_style: bool = True
    binding: Annotated[Literal["torch", "tvm-ffi"] | None, BeforeValidator(_lowered)] = None
    compile_options: dict[Literal["cflags", "cuda_cflags", "ld_flags"], list[str]] | None = None


class Solution(_Lenient):
    name: Name
    definition: Name
    spec: SolutionSpec
    sources: list[SolutionSource] = Field(min_length=1, max_length=1000)

    @model_validator(mode="after")
    def _has_its_entry(self) -> Self:
        file, *function = self.spec.entry_point.split("::")
        if len(function) != 1:
            raise ValueError(f"{self.spec.entry_point!r} is not FILE::FUNCTION", "Write entry_point like main.py::run.")
        if relative_path(file) not in (paths := [source.path for source in self.sources]):
            raise ValueError(
                f"the entry point's file {file!r} is not in `sources`", f"{suggestion(file, paths)}Add it."
            )
        return self
