"""The probe's check of the clock. A kernel of known duration and a wrong one go through the real referee."""

import secrets
import time
from contextlib import ExitStack
from typing import NamedTuple

from fumehood.devices.cores import lease
from fumehood.engine.root import Root, State
from fumehood.errors import Disturbed, HarnessError, ProbeFailed
from fumehood.kernels.execute import recipes_for, run_case
from fumehood.kernels.request import Request, accept
from fumehood.kernels.run.build import run_build
from fumehood.kernels.run.context import TOOLCHAINS, context_of
from fumehood.kernels.spec.cases import Case
from fumehood.kernels.spec.plan import CANDIDATE
from fumehood.options.common import SandboxKind
from fumehood.options.kernels import Options
from fumehood.results.common import CheckResult
from fumehood.results.kernels import Outcome, Proof
from fumehood.sandbox.contract import Toolchain
from fumehood.sandbox.probe import ClockFindings
from fumehood.sandbox.template import Template, Templates

_SECONDS = 0.001  # that the known kernel takes
_ACCURACY = 0.05  # the share of that by which its measured time may be off
_ATTEMPTS = 3
# A core is busy if a spinning loop loses more than this share of its time, in pauses longer than the gap.
_SPIN_SECONDS, _GAP_SECONDS, _MOST_LOST_SHARE = 0.02, 50e-6, 0.02

_KERNELS = """
from time import perf_counter

from fumehood_agent.chips import load_chip

chip = load_chip({chip!r})


def known(x):
    began = perf_counter()
    doubled = x + x
    chip.occupy({seconds}, began)
    return doubled


def wrong(x):
    return x + x + x
"""
_PROBLEM = """
from known import known as reference


def inputs(params, rng):
    values = rng.standard_normal(2048, "float32")
    return [__import__("torch").from_numpy(values) if params["torch"] else values]
"""
_CASES = """
kernels.known = {{ entry = "known.py:known", build = "" }}
kernels.wrong = {{ entry = "known.py:wrong", build = "" }}
case = [{{ id = "known", kernel = "known" }}, {{ id = "wrong", kernel = "wrong" }}]

[defaults]
problem = "problem.py"
params.torch = {torch}
repeats = 7
vet = false
timeout = 120
memory = "16GiB"
"""


class _Style(NamedTuple):
    """A way to pass arrays to a Python kernel, and to take its results."""

    arrays: str
    copies_results: bool = False


def times_functions(template: Template, toolchain: Toolchain) -> bool:
    return bool(toolchain.devices) or template.declaration.device.cpu == "timed"


def check_clock(template: Template, toolchain: Toolchain, sandbox: SandboxKind, state: State) -> ClockFindings:
    if exclusive := next((one for one in toolchain.devices if one.is_exclusive), None):
        detail = f"{exclusive.id} admits one process at a time, and a function kernel takes three."
        return _failed(detail, "Set its compute mode with `nvidia-smi -c DEFAULT`. Program kernels run as it is.")
    try:
        return _check(template, toolchain, sandbox, state)
    except Disturbed as error:
        return _inconclusive(error.cause)


def _check(template: Template, toolchain: Toolchain, sandbox: SandboxKind, state: State) -> ClockFindings:
    failures: list[str] = []
    for style in _styles(template, toolchain):
        with ExitStack() as cleanup:
            kernels = _Kernels(template, toolchain, sandbox, state, style, cleanup)
            known = kernels.run("known")
            if _is_unusable(known):  # once more, since the result of this check is cached
                known = kernels.run("known")
            if _is_unusable(known):
                failures.append(known.detail or "Its results did not lie in the shared heap.")
                continue
            if (verdict := kernels.run("wrong").verdict) != "wrong":
                detail = f"A kernel whose every value is wrong got the verdict {verdict}."
                return _failed(detail, "The template's chip must copy what it is asked to.")
            check, is_biased, _ = _judged(kernels, known)
        if style.copies_results:
            check.detail = check.detail.rstrip(".")
            check.detail += f". Results are copied, since torch's pool failed: {failures[0].splitlines()[-1]}"
        return ClockFindings(check, is_biased, style.copies_results)
    remedy = "Function kernels need numpy in the sandbox, and a device whose memory sandboxes can share."
    return _failed(f"A known kernel did not pass. {failures[0]}", remedy)


def _is_unusable(outcome: Outcome) -> bool:
    return not outcome.timing or outcome.timing.bound == "copied_results"


def _styles(template: Template, toolchain: Toolchain) -> list[_Style]:
    """The styles to try, the best first."""
    declared = template.declaration
    if declared.arrays != "torch":
        return [_Style("numpy")]
    copying = [_Style("torch", copies_results=True)] if toolchain.devices and declared.device.own_memory else []
    without_torch = [_Style("numpy")] if "torch" not in declared.python_packages else []
    return [_Style("torch"), *copying, *without_torch]


def _failed(detail: str, remedy: str) -> ClockFindings:
    return ClockFindings(CheckResult(check="clock", ok=False, detail=detail, remedy=remedy))


def _inconclusive(cause: str, error: float | None = None) -> ClockFindings:
    detail = f"It is inconclusive, and timing goes on. {cause}"
    return ClockFindings(CheckResult(check="clock", ok=False, required=False, detail=detail, error=error))


def _judged(kernels: "_Kernels", outcome: Outcome) -> ClockFindings:
    """Only a bias that repeats on a quiet core stops the timing."""
    errors: list[float] = []
    while timing := outcome.timing:
        worse = max(filter(None, (timing, timing.baseline)), key=lambda side: abs(side.seconds - _SECONDS))
        errors.append(error := worse.seconds / _SECONDS - 1)
        said = f"a kernel of {_SECONDS * 1e3:g} ms was timed {error:+.1%} off"
        if abs(error) <= _ACCURACY:
            return ClockFindings(
                CheckResult(check="clock", ok=True, detail=f"{said}, and a wrong one was caught", error=error)
            )
        is_steady = not worse.bound and all((sample / _SECONDS - 1) / errors[0] > 0.5 for sample in worse.samples)
        # A busy host can only lengthen a time steadily. The sandboxes that have just ended keep it busy for a moment.
        if not is_steady or (error > 0 and all(_is_busy() for _ in range(_ATTEMPTS))):
            break
        if len(errors) == _ATTEMPTS:
            detail = f"In {_ATTEMPTS} attempts on a quiet core, {said}. So function kernels are checked, and not timed."
            remedy = "Look for what else runs on the device, or for a fault in the template's chip."
            check = CheckResult(check="clock", ok=False, required=False, detail=detail, remedy=remedy, error=error)
            return ClockFindings(check, is_biased=True)
        outcome = kernels.run("known")
    return _inconclusive(f"The host is busy, and {said}.", errors[-1])


def _is_busy() -> bool:
    """Whether a loop on a leased core is kept from running, by another program or by a hypervisor."""
    with lease(1, 1, shared=False):
        lost, last = 0.0, time.perf_counter()
        end = last + _SPIN_SECONDS
        while last < end:
            gap = time.perf_counter() - last
            lost, last = lost + (gap if gap > _GAP_SECONDS else 0), last + gap
    return lost > _MOST_LOST_SHARE * _SPIN_SECONDS


class _Kernels:
    """An evaluation of the two kernels, in a root that never gets a record."""

    def __init__(
        self,
        template: Template,
        toolchain: Toolchain,
        sandbox: SandboxKind,
        state: State,
        style: _Style,
        cleanup: ExitStack,
    ) -> None:
        self._root = root = Root(state.cache / f".partial-{secrets.token_hex(8)}")
        cleanup.callback(root.remove)
        device = template.declaration.device
        has_own_memory = bool(toolchain.devices) and device.own_memory
        # The problem's sandbox gets a chip only if arrays lie in its memory.
        chips = (device.chip, device.chip if has_own_memory else "")
        code = [_KERNELS.format(chip=chip, seconds=_SECONDS) for chip in chips]
        cases = {"cases.toml": _CASES.format(torch=str(style.arrays == "torch").lower()), "problem.py": _PROBLEM}
        request = Request(
            {"known.py": code[0].encode()},
            {name: text.encode() for name, text in (cases | {"known.py": code[1]}).items()},
            Options.model_validate({"sandbox": sandbox}),
            template._replace(declaration=template.declaration.model_copy(update={"arrays": style.arrays})),
        )
        accept(request, root, state, Templates())
        changed = toolchain.model_copy(update={"copies_results": style.copies_results})
        root.write(root.toolchains, TOOLCHAINS.dump_json({CANDIDATE: changed}))
        context_of(root.path).plan.waits_if_drained = False

    def run(self, id: str) -> Outcome:
        root = self._root
        case = Case.model_validate_json(root.case_file(id).read_bytes())
        for recipe in recipes_for(context_of(root.path).plan, case):
            run_build(root.path, recipe, 1, shared=False)
        try:
            run_case(root.path, case, shared=False, host="")
        except (Disturbed, ProbeFailed):
            raise
        except HarnessError as error:
            return Outcome(verdict="harness_error", detail=error.cause)
        result = Proof.model_validate_json(root.proof(id).read_bytes()).result
        if result.withheld or result.reason in ("busy_device", "timeout"):
            raise Disturbed(f"The host or the device is busy: {result.detail}")
        return result
