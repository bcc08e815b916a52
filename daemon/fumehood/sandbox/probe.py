"""The probe: checks that a template works on this host, in the same kind of sandbox as the cases.

Passed checks are cached. The agent records which files they read, and a change to one, or a reboot, voids the cache.
"""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from pydantic import BaseModel, ValidationError

from fumehood import text
from fumehood.devices.availability import DeviceMarks
from fumehood.devices.cores import usable_cores
from fumehood.devices.device import Device
from fumehood.devices.host import boot_id
from fumehood.devices.pool import Pool
from fumehood.errors import HarnessError, ProbeFailed
from fumehood.files.atomic import write_atomically
from fumehood.files.tree import digest_of, is_within
from fumehood.options.common import SandboxKind
from fumehood.results.common import CheckName, CheckResult
from fumehood.sandbox.accelerators import CPU, DeviceRequest, architecture_of, check_nodes, find_devices
from fumehood.sandbox.backends import backend
from fumehood.sandbox.contract import CASES, SandboxSpec, Toolchain
from fumehood.sandbox.endings import end_of_output, explain
from fumehood.sandbox.runtime import runtime_folder
from fumehood.sandbox.session import Session
from fumehood.sandbox.template import SCRIPT, Template, TemplateDeclaration
from fumehood.sandbox.toolchain import make_toolchain

_TEMPLATE_CHECKS: tuple[CheckName, ...] = ("compiler", "device", "inventory", "profiler")
_WORKSPACE = f"{CASES}/_probe"
_LOAD_SCRIPT = f'set -ae; . "$FUMEHOOD_TEMPLATE/{SCRIPT}" >&2; env -0'
_SET_BY_THE_SHELL = ("PWD", "OLDPWD", "SHLVL", "_")
_MAX_ENVIRONMENT_BYTES = 32_000
_NO_CGROUP = "the host grants no cgroup, so only resident memory is watched"
_UNWITNESSED = "attempts are NOT witnessed: this kernel offers no seccomp listener, or Yama hides processes' memory"


class ClockFindings(NamedTuple):
    """What the clock check found."""

    check: CheckResult
    is_biased: bool = False
    copies_results: bool = False


class _CachedProbe(BaseModel):
    paths: list[str]
    fingerprint: str
    variables: dict[str, str]
    checks: list[CheckResult]
    clock: ClockFindings | None = None  # only one that passed


def raise_if_failed(checks: list[CheckResult], whose: str) -> None:
    if failed := next((check for check in checks if check.required and not check.ok), None):
        raise ProbeFailed(f"The {failed.check} check of {whose} failed. {failed.detail}\n", failed.remedy)


def pool_of(toolchain: Toolchain, declaration: TemplateDeclaration, sandbox: SandboxKind, state: Path) -> Pool:
    """The pool of the toolchain's devices. It tests a quarantined device with the template's `device` check."""

    def probe(device: Device) -> str:
        spec = SandboxSpec(_WORKSPACE, toolchain, declaration.build_limits, device=device)
        with Session(backend(sandbox, state), spec, 0) as session:
            return "" if session.run(declaration.probe.device.run).succeeded else explain(session, "Its probe")[1]

    assert toolchain.tool is not None
    return Pool(toolchain.tool, toolchain.devices, state, probe)


class Prober:
    """Resolves one template to a Toolchain for this host, and runs the template's checks. It runs in a worker.

    After `run`, `checks` holds the results, and `toolchain` is ready for sandboxes if the required ones passed.
    `private` lists the host paths that those sandboxes must not see.
    """

    toolchain: Toolchain

    def __init__(
        self, template: Template, sandbox: SandboxKind, state: Path, request: DeviceRequest | None = None
    ) -> None:
        self._template = template
        self._request = request or DeviceRequest()
        self._sandbox = sandbox
        self._state = state
        self._cache = state / "cache"
        self._touched: set[bytes] = set()
        self._witnessed = True
        self._device_error: HarnessError | None = None
        self._cached: _CachedProbe | None = None
        self.checks: list[CheckResult] = []
        self.device_ids: frozenset[str] = frozenset()

    def run(self, private: list[str], recall: bool, host_is_known: bool) -> bool:
        """Returns whether the required checks passed. `recall` allows cached results.

        The `environment` check is the proof that a sandbox starts. So it runs even then, unless `host_is_known` says
        that one has started here recently.
        """
        try:
            self._assemble_toolchain(private)
            key = digest_of([self._sandbox, self.toolchain.model_dump(), os.geteuid()])
            self._cache_file = self._cache / f"probe-{key[:24]}.json"
            self._cached = cached = _read_cache(self._cache_file) if recall and not self._device_error else None
            if cached and host_is_known:
                self.toolchain.environment, self.checks = cached.variables, cached.checks
                return True
            self.checks = [self._load_script()]
        except HarnessError as error:
            failed = CheckResult(check="environment", ok=False, detail=error.cause, remedy=error.remedy)
            self.checks = _with_the_rest_not_run(failed, _TEMPLATE_CHECKS)
            return False
        if cached and self._witnessed and cached.variables == self.toolchain.environment:
            self.checks += cached.checks[1:]
        else:
            self.checks += [self._run_check("compiler", None), *self._check_device()]
            self._write_cache()
        return all(check.ok or not check.required for check in self.checks)

    @property
    def has_accelerator(self) -> bool:
        """Whether the host has a device for the template, even a broken or hidden one."""
        return bool(self.device_ids or self._device_error)

    def add_clock(self, check: Callable[[], ClockFindings]) -> None:
        """Adds the clock check, after `run` has passed. If it passes, it is cached along with the other checks."""
        cached = self._cached
        clock = cached.clock if cached and cached.clock else check()
        if cached and not cached.clock and clock.check.ok:
            cached.clock = clock._replace(check=clock.check.model_copy(update={"remembered": True}))
            write_atomically(self._cache_file, cached.model_dump_json())
        self.checks = [*self.checks, clock.check]
        self.toolchain.times_functions, self.toolchain.copies_results = not clock.is_biased, clock.copies_results

    def prepare(self, private: list[str]) -> None:
        """Sets `toolchain` and its environment, without running the other checks."""
        self._assemble_toolchain(private)
        self._load_script()

    def _assemble_toolchain(self, private: list[str]) -> None:
        template, declaration = self._template, self._template.declaration
        runtime = runtime_folder(self._cache, template.digest, template.files)
        image = backend(self._sandbox, self._state).find_image(declaration.image)
        self.toolchain = toolchain = make_toolchain(runtime, declaration, private, image)
        try:
            toolchain.tool, toolchain.devices = find_devices(
                declaration.device, runtime, self._request, DeviceMarks(self._state)
            )
            for device in toolchain.devices:
                check_nodes(device)
        except HarnessError as error:
            self._device_error = error
        self.device_ids = frozenset(device.id for device in toolchain.devices)
        if toolchain.devices:
            # A build leases no device, so it compiles for every architecture that its cases may get.
            architectures = sorted({device.architecture or "unknown" for device in toolchain.devices})
            toolchain.environment["FUMEHOOD_ARCHITECTURES"] = " ".join(architectures)
            pool_of(toolchain, declaration, self._sandbox, self._state).unlock_clocks()
        elif declaration.device.target and not (self._request.target == CPU and declaration.device.cpu == "timed"):
            toolchain.target = (
                self._request.target if self._request.target not in ("", CPU) else declaration.device.target
            )
            toolchain.environment["FUMEHOOD_ARCHITECTURES"] = architecture_of(toolchain.target)

    def _check_device(self) -> list[CheckResult]:
        names, error = _TEMPLATE_CHECKS[1:], self._device_error
        if not error and not self.toolchain.devices and self._template.declaration.device.cpu == "build":
            detail = f"No GPU is present and allowed, so code is only built, for {self.toolchain.target}."
            remedy = "To run it, install NVIDIA's driver. In a container, start it with --gpus."
            absent = CheckResult(check="device", ok=False, required=False, detail=detail, remedy=remedy)
            return _with_the_rest_not_run(absent, names[1:])
        if not error and not self.toolchain.devices:
            return [self._run_check(name, None) for name in names]
        if not error:
            pool = pool_of(self.toolchain, self._template.declaration, self._sandbox, self._state)
            try:
                with pool.lease(waits_if_drained=False) as held:
                    return [self._run_check(name, held.device) for name in names]
            except HarnessError as failure:
                error = failure
        failed = CheckResult(check="device", ok=False, detail=error.cause, remedy=error.remedy)
        return _with_the_rest_not_run(failed, names[1:])

    def _load_script(self) -> CheckResult:
        remedy = f"Mend {SCRIPT} of the template {self._template.name}. It is sourced by sh."
        session = self._run_to_end(_LOAD_SCRIPT, None)
        if not session.finish().succeeded:
            raise HarnessError(f"{SCRIPT} did not load. {explain(session)[1]}", remedy)
        if not 0 < len(session.stdout) <= _MAX_ENVIRONMENT_BYTES:
            raise HarnessError(f"{SCRIPT} exited, or exported more than {_MAX_ENVIRONMENT_BYTES:,} bytes.", remedy)
        pairs = [pair.partition("=") for pair in session.stdout.decode(errors="replace").split("\0") if pair]
        self.toolchain.environment = {name: value for name, _, value in pairs if name not in _SET_BY_THE_SHELL}
        self._witnessed = session.witnessed
        image = self.toolchain.image
        tools = f"the image {self._template.declaration.image} ({image[:19]})" if image else "the host's toolchain"
        attempts = "attempts are witnessed" if self._witnessed else _UNWITNESSED
        limits = f"each sandbox has a cgroup (v{session.cgroup.version})" if session.cgroup else _NO_CGROUP
        detail = f"{SCRIPT} loads in {self._sandbox} with {tools}; {limits}; {attempts}"
        return CheckResult(check="environment", ok=True, detail=detail)

    def _run_check(self, name: CheckName, device: Device | None) -> CheckResult:
        check = getattr(self._template.declaration.probe, name)
        session = self._run_to_end(check.run, device)
        if session.finish().succeeded:
            lines = (text.tail(session.stdout) or end_of_output(session)).strip().splitlines()
            return CheckResult(check=name, ok=True, detail=lines[-1] if lines else "", required=check.required)
        detail = explain(session)[1]
        remedy = check.remedy_for(detail, check.remedy)
        return CheckResult(check=name, ok=False, detail=detail, required=check.required, remedy=remedy)

    def _run_to_end(self, command: str, device: Device | None, retries: int = 2) -> Session:
        """Runs a command in a new sandbox. It retries, since one sandbox that dies does not make the host unfit."""
        spec = SandboxSpec(_WORKSPACE, self.toolchain, self._template.declaration.build_limits, device=device)
        starter = backend(self._sandbox, self._state)
        try:
            with Session(starter, spec, 0, lambda paths: self._touched.update(path for path, _ in paths)) as session:
                session.run(command)
        except HarnessError as error:
            if not retries or isinstance(error, ProbeFailed):
                raise
            return self._run_to_end(command, device, retries - 1)
        return session

    def _write_cache(self) -> None:
        self._cached = None
        self._cache_file.unlink(missing_ok=True)
        if self._witnessed and all(check.ok or not check.required for check in self.checks):
            paths = _host_paths(self._touched, self.toolchain)
            checks = [check.model_copy(update={"remembered": True}) for check in self.checks]
            self._cached = _CachedProbe(
                paths=paths, fingerprint=_fingerprint(paths), variables=self.toolchain.environment, checks=checks
            )
            write_atomically(self._cache_file, self._cached.model_dump_json())


def _with_the_rest_not_run(failed: CheckResult, rest: tuple[CheckName, ...]) -> list[CheckResult]:
    return [failed, *(CheckResult(check=name, ok=False, required=failed.required, detail="not run") for name in rest)]


def _read_cache(file: Path) -> _CachedProbe | None:
    with suppress(FileNotFoundError, ValidationError):
        cached = _CachedProbe.model_validate_json(file.read_bytes())
        if cached.fingerprint == _fingerprint(cached.paths):
            return cached
    return None


def _host_paths(touched: set[bytes], toolchain: Toolchain) -> list[str]:
    """The host paths of what the checks read, and their folders, which change when a link in them is repointed."""
    paths = {mount.source for mount in toolchain.mounts}
    for path in (path.decode(errors="replace") for path in touched):
        for source, target in toolchain.mounts:
            if is_within(path, target) and path != target:
                paths |= {source + path[len(target) :], source + os.path.dirname(path)[len(target) :]}
    return sorted(paths)


def _fingerprint(paths: list[str]) -> str:
    def identity(path: str) -> tuple[int, int] | None:
        try:
            status = os.stat(path)
        except OSError:
            return None
        return status.st_ino, status.st_ctime_ns

    return digest_of([boot_id(), list(usable_cores()), [identity(path) for path in paths]])
