"""Snapshots: the code under evaluation, and its run declaration."""

import re
import shlex
from typing import Literal, Self

from pydantic import BaseModel, Field, field_validator, model_validator

from fumehood.errors import suggestion
from fumehood.files.package import Package
from fumehood.files.parsing import read_table
from fumehood.files.schema import Command, Declaration, RelativePath, relative_path, validate
from fumehood.files.tree import Tree, parents
from fumehood.sandbox.template import DefaultBuild

DECLARATION = "snapshot.toml"

KernelKind = Literal["function", "program"]


class Kernel(Declaration):
    sources: list[RelativePath] = Field(default_factory=list)
    build: Command | None = None
    entry: str | None = None
    run: Command | None = Field(None, min_length=1)

    @field_validator("entry")
    @classmethod
    def _names_a_function(cls, entry: str | None) -> str | None:
        if entry is None:
            return None
        file, _, function = entry.partition(":")
        if not file or not function.isidentifier() or len(entry) > 1000:
            raise ValueError(
                f"{entry!r} is not FILE:FUNCTION", 'Write it like "softmax.so:softmax" or "model.py:forward".'
            )
        return f"{relative_path(file)}:{function}"

    @model_validator(mode="after")
    def _is_of_one_kind(self) -> Self:
        if (self.entry is None) == (self.run is None):
            raise ValueError(
                "a kernel needs exactly one of `entry` and `run`",
                "Give `entry` for a function, `run` for a program.",
            )
        return self

    @property
    def kind(self) -> KernelKind:
        return "function" if self.entry else "program"

    @property
    def entry_file(self) -> str | None:
        return self.entry.partition(":")[0] if self.entry else None

    @property
    def is_python(self) -> bool:
        return (self.entry_file or "").endswith(".py")

    def build_command(self, name: str, default: DefaultBuild) -> str:
        """The build command, before a case's parameters are put in. Empty if there is nothing to build."""
        if self.build is not None:
            return self.build
        sources = [source for source in self.sources if source.endswith(tuple(default.suffixes))]
        program = re.match(r"\./([\w.+-]+)(\s|$)", self.run or "")
        output = self.entry_file or (program[1] if program else name)
        if not sources or (output in self.sources and output not in sources):
            return ""  # no source needs compiling, or the kernel's own file is a script
        words = {
            "sources": shlex.join(f"./{source}" for source in sources),
            "output": shlex.quote(f"./{output}"),
        }
        return re.sub(
            r"\{(sources|output)\}",
            lambda m: words[m[1]],
            default.function if self.entry else default.program,
        )


class SnapshotDeclaration(Declaration):
    name: str | None = Field(None, max_length=200)
    template: str | None = None
    kernels: dict[str, Kernel] = Field(default_factory=dict)

    @field_validator("name")
    @classmethod
    def _is_one_line(cls, name: str | None) -> str | None:
        """A name with line breaks could forge lines of a result in a terminal."""
        return name and " ".join(name.split())


class Snapshot(BaseModel):
    name: str
    declaration: str
    template: str | None
    kernels: dict[str, Kernel]
    tree: Tree  # without the declaration: the audit would blame every kernel for a path in one kernel's command

    def lacks(self, name: str) -> str | None:
        """A sentence that names a missing file of the kernel `name`, or None if it has them all."""
        kernel = self.kernels[name]
        needed = list(kernel.sources)
        if kernel.entry_file and kernel.is_python and kernel.build is None:
            needed.append(kernel.entry_file)
        for path in needed:
            if path not in self.tree:
                return (
                    f"The snapshot lacks {path!r}, a source of kernel {name!r}. {suggestion(path, self.tree)}".strip()
                )
        return None

    def is_only_for_others(self, path: str, name: str) -> bool:
        """Whether other kernels declare this file and kernel `name` does not."""
        places = {path, *parents(path)}
        owners = {k for k, kernel in self.kernels.items() if places.intersection([*kernel.sources, kernel.entry_file])}
        return bool(owners) and name not in owners


def load_snapshot(package: Package, template: str | None, kernels: dict[str, Kernel]) -> Snapshot:
    """`template` and `kernels` are the case set's, and override the snapshot's. With `kernels` it needs no TOML."""
    declaration = package.declaration_or(DECLARATION)
    declared = SnapshotDeclaration()
    if declaration in package.tree or not kernels:
        declared = validate(SnapshotDeclaration, read_table(package, declaration), package.shown_as / declaration)
    return Snapshot(
        name=declared.name or package.name,
        declaration=declaration,
        template=template or declared.template,
        kernels=declared.kernels | kernels,
        tree={path: entry for path, entry in package.tree.items() if path != declaration},
    )
