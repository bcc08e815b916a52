"""Execution templates: a folder with template.toml, env.sh and a probe kernel."""

import hashlib
import io
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import BaseModel, Field, field_validator

from fumehood.bundled import bundled
from fumehood.defaults import USER_TEMPLATES
from fumehood.errors import InputError, suggestion
from fumehood.files.parsing import parse
from fumehood.files.schema import AbsolutePath, Command, Declaration, merged, validate
from fumehood.files.tree import Blobs, Tree, digest_of
from fumehood.sandbox.contract import LimitChoices, Limits
from fumehood_agent.needs import Need

DECLARATION = "template.toml"
SCRIPT = "env.sh"
STARTER = "starter/"
_MAX_BYTES = 64 << 20
_BUILD_LIMITS = Limits(timeout=300, memory=8 << 30, disk=2 << 30)


class PrebuiltChoices(Declaration):
    run: Command = Field(min_length=1)
    replaces: str = Field(min_length=1)  # `run` is run once a build has read a path that ends in this


class DefaultBuild(Declaration):
    suffixes: list[str] = Field(default_factory=list)
    function: Command = ""
    program: Command = ""
    material: PrebuiltChoices | None = None
    limits: LimitChoices = LimitChoices()


class Check(Declaration):
    run: Command = Field(min_length=1)
    remedy: str
    remedies: dict[str, str] = Field(default_factory=dict)  # if the output holds a key, its value replaces `remedy`
    required: bool = True

    def remedy_for(self, output: str, default: str) -> str:
        return next((remedy for text, remedy in self.remedies.items() if text in output), default)


class DeviceChoices(Declaration):
    nvidia: bool = False
    list: Command | None = None
    health: Command | None = None
    cpu: Literal["timed", "untimed", "build", "no"] = "timed"
    target: str = Field("", pattern=r"^(sm_[0-9]+)?$")  # what it builds for, and emulates, without a GPU
    chip: str = Field("", pattern=r"^[\w.]*$")
    own_memory: bool = False


class Profiling(Declaration):
    tool: str = "events"
    run: Command = Field("{command}", pattern=r"\{command\}")


class Sanitizer(Declaration):
    """A tool that finds memory errors, for `--sanitize`."""

    tool: str = Field(min_length=1)
    build: Command = Field("", pattern=r"^$|\{command\}")  # wraps a second build, if the tool needs one
    marker: str = ""  # text that every binary holds which that build instrumented
    run: Command = Field(pattern=r"\{command\}")  # leaves its report in the file $FUMEHOOD_REPORT
    finding: str = Field(min_length=1)  # a regular expression for the report's line with which a finding starts
    check: Check

    @field_validator("finding")
    @classmethod
    def _is_a_pattern(cls, finding: str) -> str:
        try:
            re.compile(finding)
        except re.error as error:
            raise ValueError(
                f"{finding!r} is no regular expression: {error}", "Escape its special characters."
            ) from None
        return finding


class Sanitizers(Declaration):
    cpu: Sanitizer | None = None
    device: Sanitizer | None = None


class Extras(Declaration):
    """Used if the host has them."""

    mounts: list[AbsolutePath] = Field(default_factory=list)
    python_packages: list[str] = Field(default_factory=list)


class Checks(Declaration):
    compiler: Check
    device: Check
    inventory: Check
    profiler: Check
    needs: dict[Need, Check] = Field(default_factory=dict)  # each is run only for code with that need


class TemplateDeclaration(Declaration):
    description: str = ""
    extends: str | None = None
    image: str | None = None
    mounts: list[AbsolutePath] = Field(default_factory=list)
    python_packages: list[str] = Field(default_factory=list)
    optional: Extras = Extras()
    preload: list[Annotated[str, Field(pattern=r"^[\w.]+$")]] = Field(default_factory=list)
    arrays: Literal["numpy", "torch"] = "numpy"
    limits: LimitChoices = LimitChoices()
    build: DefaultBuild = DefaultBuild()
    device: DeviceChoices = DeviceChoices()
    profile: Profiling = Profiling()
    sanitize: Sanitizers = Sanitizers()
    probe: Checks

    @property
    def wants_accelerator(self) -> bool:
        return self.device.nvidia or bool(self.device.list)

    @property
    def case_limits(self) -> Limits:
        return self.limits.over(Limits())

    @property
    def build_limits(self) -> Limits:
        return self.build.limits.over(_BUILD_LIMITS)


class Template(NamedTuple):
    name: str
    declaration: TemplateDeclaration
    files: dict[str, bytes]
    starter: Mapping[str, bytes] = {}  # for `fumehood init`. It holds answers, and `files` are in every sandbox

    @property
    def digest(self) -> str:
        contents = {name: hashlib.sha256(data).hexdigest() for name, data in self.files.items()}
        return digest_of([self.declaration.model_dump(), contents])

    def freeze(self, blobs: Blobs) -> "FrozenTemplate":
        tree = {name: blobs.put(io.BytesIO(data), len(data)) for name, data in self.files.items()}
        return FrozenTemplate(name=self.name, digest=self.digest, declaration=self.declaration, tree=tree)


class FrozenTemplate(BaseModel):
    """An evaluation keeps its own copy, so that it can go on after the template was edited."""

    name: str
    digest: str
    declaration: TemplateDeclaration
    tree: Tree

    def thaw(self, blobs: Blobs) -> Template:
        return Template(self.name, self.declaration, {name: blobs.read(entry) for name, entry in self.tree.items()})


class Templates:
    """The templates that the operator installed. A snapshot names one, and so never chooses its own mounts."""

    def __init__(self, folders: Sequence[Path] = ()) -> None:
        self._folders = [*folders, bundled("templates")]

    def installed(self) -> dict[str, Path]:
        """An earlier folder hides a later one's template of the same name."""
        found = [path.parent for folder in reversed(self._folders) for path in sorted(folder.glob(f"*/{DECLARATION}"))]
        return {path.name.lower(): path for path in found}

    def all(self) -> list[Template]:
        return [self.at(folder) for _, folder in sorted(self.installed().items())]

    def named(self, name: str, where: object) -> Template:
        return self.at(self._folder(name, where))

    def chosen(self, name_or_folder: str) -> Template:
        """A template by name or by folder. Only the operator may give a folder, since a template chooses mounts."""
        folder = Path(name_or_folder)
        if "/" in name_or_folder or (folder / DECLARATION).is_file():
            return self.at(folder)
        return self.named(name_or_folder, "template")

    def at(self, folder: Path) -> Template:
        table, files = self._read(folder.resolve(), [])
        starter = {name.removeprefix(STARTER): files.pop(name) for name in list(files) if name.startswith(STARTER)}
        declaration = validate(TemplateDeclaration, table, folder / DECLARATION)
        return Template(folder.resolve().name, declaration, files, starter)

    def _folder(self, name: str, where: object) -> Path:
        installed = self.installed()
        if name.lower() not in installed:
            choices = f"Choose from {', '.join(sorted(installed))}, or add a folder of templates with --templates."
            raise InputError(where, f"there is no template {name!r}", suggestion(name, installed) + choices)
        return installed[name.lower()].resolve()

    def _read(self, folder: Path, extended_by: list[Path]) -> tuple[dict[str, Any], dict[str, bytes]]:
        where = folder / DECLARATION
        if not where.is_file():
            raise InputError(where, "no such file", "A template is a folder with template.toml.")
        files = _files(folder)
        table = parse(files.pop(DECLARATION), where)
        script = files.get(SCRIPT, b"").removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n")
        if not isinstance(table.get("extends"), str):
            return table, {**files, SCRIPT: script}
        parent = self._folder(table["extends"], f"{where}: extends")
        if parent == folder and (bundled("templates") / folder.name).is_dir():
            parent = (bundled("templates") / folder.name).resolve()  # an override of a bundled template
        if parent in (*extended_by, folder):
            raise InputError(f"{where}: extends", "the template extends itself", "Name another template.")
        inherited, inherited_files = self._read(parent, [*extended_by, folder])
        for part in (f"{STARTER}snapshot/", f"{STARTER}cases/"):  # replaced whole: a mixture of two would not run
            if any(name.startswith(part) for name in files):
                inherited_files = {name: data for name, data in inherited_files.items() if not name.startswith(part)}
        script = inherited_files[SCRIPT] + b"\n" + script
        return merged(inherited, table, join_lists=True), {**inherited_files, **files, SCRIPT: script}


def installed_templates(folders: Sequence[str | Path]) -> Templates:
    """Those in the operator's folders, then the user's own, then the bundled ones."""
    for folder in folders:
        if not Path(folder).is_dir():
            raise InputError(folder, "no such folder", "Name a folder that holds one folder for each template.")
    return Templates([*map(Path, folders), USER_TEMPLATES])


def _files(folder: Path) -> dict[str, bytes]:
    paths = [path for path in folder.rglob("*") if path.is_file() and not {".git", "__pycache__"} & set(path.parts)]
    if sum(path.stat().st_size for path in paths) > _MAX_BYTES:
        raise InputError(folder, f"it holds more than {_MAX_BYTES >> 20} MiB", "List toolchains in `mounts` instead.")
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths}
