"""The options of a kernel evaluation."""

import os
from typing import Annotated, Literal

from pydantic import Field

from fumehood.files.schema import AbsolutePath, Declaration
from fumehood.options.common import Deadline, Labels, Sandbox
from fumehood.options.flag import Flag

TimingMode = Literal["full", "quick", "none"]


class Options(Declaration):
    """The options of `fumehood run`, of the clients' `submit` and `score`, and of a request in the inbox."""

    # A field here reaches all of those, the schemas, the record, the workers' `Plan` and so `rerun`.
    # Only the proto's message `Options` needs it a second time, and a test says so.
    only: Annotated[list[Annotated[str, Field(max_length=300)]], Flag("--case -k", "PATTERN")] = Field(
        default=[], max_length=1000, description="Only the cases whose ids match, like 'sort-*'."
    )
    labels: Labels = Field(default={})
    seed: int | None = Field(default=None, ge=0, lt=2**63, description="For the inputs. Random by default.")
    fail_fast: bool = Field(default=False, description="Stop at the first case that is not correct.")
    timing: TimingMode = Field(
        default="full", description="Until the time is stable (the default); three samples; or only check."
    )
    profile: bool = Field(default=False, description="Also profile each correct case.")
    sanitize: bool = Field(default=False, description="Also run each correct case under a memory sanitizer.")
    deadline: Deadline = None
    open: bool = Field(default=False, description="Also run case files dropped into publish/, until `close`.")
    forbidden: Annotated[list[AbsolutePath], Flag("--forbid", "PATH", lambda paths: [*map(os.path.abspath, paths)])] = (
        Field(default=[], max_length=1000, description="Data that no case may refer to.")
    )
    template: Annotated[str | None, Flag(metavar="NAME|DIR")] = Field(
        default=None, description="Use this template instead of the one that the files name."
    )
    sandbox: Sandbox = None
    device_model: Annotated[str, Flag(metavar="WORDS")] = Field(
        default="",
        pattern=r"^([\w .+-]*[^\W_][\w .+-]*)?$",
        max_length=100,
        description="Only devices with such a name, like H100; or any, to mix models.",
    )
    target: Annotated[str, Flag(metavar="sm_NN|cpu", parse=str.lower)] = Field(
        default="",
        pattern=r"^(sm_[1-9][0-9]{1,2}a?|cpu)?$",
        description="The GPU to build for, even if it is not here. Without any: sm_90.",
    )
    only_vet: bool = Field(default=False, description="How gRPC and the inbox ask for `vet`. The snapshot is not read.")


class RerunOptions(Declaration):
    """What may differ when a case is run again. Every other option stays as it was."""

    timing: TimingMode | None = Field(default=None, description="Default: as before.")
    profile: bool = Field(default=False, description="Also profile it, if it is correct.")
    sanitize: bool = Field(default=False, description="Also run it under a memory sanitizer, if it is correct.")
