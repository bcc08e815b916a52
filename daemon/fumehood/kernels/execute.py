"""What a worker does with one case: it scores the candidate on it, or only vets it. Both write the case's proof."""

import math
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from fumehood.cancellation import Abandoned
from fumehood.devices.cores import lease
from fumehood.devices.device import Device
from fumehood.devices.pool import FaultFollowed
from fumehood.errors import HarnessError, suggestion
from fumehood.kernels.audit.workspace import MAX_RECORDS, contaminated
from fumehood.kernels.dispatch import run_kernel, sanitize_kernel, vet_kernel
from fumehood.kernels.judge.sanitize import sanitize
from fumehood.kernels.run.build import Build, Recipe, load_build, recipe_for
from fumehood.kernels.run.case_run import CaseRun, CaseSetFault
from fumehood.kernels.run.context import context_of
from fumehood.kernels.run.emulation import USE_A_GPU, unchecked, with_findings
from fumehood.kernels.run.needs import unmet
from fumehood.kernels.spec.cases import Case, kind_mismatch
from fumehood.kernels.spec.plan import CANDIDATE, Plan
from fumehood.results.kernels import CaseResult, Contamination, Failure, Outcome, Proof
from fumehood.sandbox.contract import CASES


class CaseOperation(NamedTuple):
    """All that the scheduler needs to know of what an evaluation does with each case."""

    why_invalid: Callable[[Case], Outcome | None]  # the outcome of a case that cannot run, and so needs no worker
    recipes_for: Callable[[Case], list[Recipe]]  # the builds that must have finished before the case runs
    run: Callable[[Path, Case, bool, str], None]  # in a worker: `run_case` or `vet_case`


def operation_for(plan: Plan) -> CaseOperation:
    if plan.only_vet:  # there is no snapshot, so nothing can be invalid and nothing is built
        return CaseOperation(why_invalid=lambda _: None, recipes_for=lambda _: [], run=vet_case)
    return CaseOperation(partial(_why_invalid, plan), partial(recipes_for, plan), run_case)


def recipes_for(plan: Plan, case: Case) -> list[Recipe]:
    """The candidate's build, and then the baseline's if the case names one."""
    return [recipe_for(plan, case, snapshot) for snapshot in (CANDIDATE, case.baseline_folder) if snapshot is not None]


def proof_of(case: Case, outcome: Outcome) -> Proof:
    return Proof(result=CaseResult(**dict(outcome), id=case.id, kernel=case.kernel, params=case.params))


def run_case(root: Path, case: Case, shared: bool, host: str) -> None:
    """Score the candidate on a case whose builds have finished. With `shared`, programs share their cores."""
    context = context_of(root)
    recipes = recipes_for(context.plan, case)
    run = CaseRun(context, case, {recipe.snapshot: load_build(root, recipe) for recipe in recipes})
    # A function's rounds are too short to be timed beside other work, so it never shares its cores.
    # Nor does a program that is timed against a baseline.
    run.shared_cores = shared and not run.is_function and not case.baseline
    build = run.builds[CANDIDATE]
    inherited = _contamination_of_build(context.plan, case, build)
    try:
        # `unmet` comes first: a build that failed because the host lacks a compiler says nothing about the code.
        outcome = (
            unmet(context, CANDIDATE, run.needs(CANDIDATE))
            or build.failure
            or (contaminated(inherited).outcome if inherited else _score(run))
        )
    except Failure as failure:
        outcome = failure.outcome
    except (HarnessError, Abandoned):
        # Evidence of contamination is reported even if the sandbox broke or the evaluation was cancelled.
        if not run.audit.contamination:
            raise
    contamination = inherited + run.audit.contamination
    if contamination:
        outcome = contaminated(contamination).outcome
    elif run.audit.failure and outcome.verdict not in ("over_limit", "timed_out"):
        outcome = run.audit.failure.outcome
    proof = proof_of(case, outcome)
    proof.result.host, proof.result.soundness = host, run.soundness
    proof.result.witnessed = build.witnessed and run.audit.witnessed
    proof.contamination, proof.artifacts, proof.build = contamination, run.artifacts, recipes[0].name
    if context.plan.secret:
        _withhold_answers(proof)
    context.root.write(context.root.proof(case.id), proof.model_dump_json())


def vet_case(root: Path, case: Case, shared: bool, host: str) -> None:
    """Check that a case cannot be passed without doing its work, even if it has `vet = false`.

    The verdict `correct` means that the case is usable. Vetting never shares its cores, whatever `shared` says.
    """
    context = context_of(root)
    run = CaseRun(context, case, builds={})
    try:
        outcome = _with_leases(vet_kernel, run) if case.problem else vet_kernel(run)  # only a problem file runs
    except Failure as failure:
        outcome = failure.outcome
    proof = proof_of(case, outcome)
    proof.result.host, proof.result.soundness = host, run.soundness
    context.root.write(context.root.proof(case.id), proof.model_dump_json())


def _why_invalid(plan: Plan, case: Case) -> Outcome | None:
    candidate = plan.snapshots[CANDIDATE]
    if case.kernel not in candidate.kernels:
        detail = f"The snapshot has no kernel {case.kernel!r}. {suggestion(case.kernel, candidate.kernels)}"
        return Failure("invalid", "snapshot", "no_kernel", detail.strip()).outcome
    if lacking := plan.incomplete or candidate.lacks(case.kernel):
        return Failure("invalid", "snapshot", "incomplete", lacking).outcome
    if mismatch := kind_mismatch(case, candidate.kernels[case.kernel]):
        return Failure("invalid", "snapshot", "wrong_kind", f"{mismatch[0].upper()}{mismatch[1:]}.").outcome
    return None


def _withhold_answers(proof: Proof) -> None:
    """For a registered case set. Over many submissions, even the place or the size of an error reveals an answer."""
    result = proof.result
    result.max_error = result.max_relative_error = None
    if result.conduct and result.conduct.precision_loss:
        result.conduct.precision_loss = 10.0 ** round(math.log10(result.conduct.precision_loss))
    if result.verdict == "wrong" and result.reason != "missing_output":
        proof.withheld, result.reason = result.detail, "mismatch"
        result.detail = "An output is not right. The case set is registered, so nothing more is shown."
    elif result.reason == "precision" and result.conduct:
        proof.withheld = result.detail
        result.detail = "Its error is larger, beside the reference's, than the case allows."
    elif result.reason == "distribution":
        proof.withheld, result.detail = result.detail, "It is not right on other inputs, which the case asks for."
    elif result.verdict == "harness_error" and result.reason not in ("unsound", "device_memory"):
        proof.withheld, result.detail = result.detail, "The case set's own code failed. The daemon's log says how."


def _contamination_of_build(plan: Plan, case: Case, build: Build) -> list[Contamination]:
    """A contaminated build contaminates the cases that use it. A source may name the case's own workspace."""
    records = list(build.contamination)
    for path, found in build.by_source.items():
        if len(records) < MAX_RECORDS and not plan.snapshots[CANDIDATE].is_only_for_others(path, case.kernel):
            records += found
    own = f"{CASES}/{case.id}/"
    return [
        record.model_copy(update={"workspace": case.id})
        for record in records
        if record.stage == "build" or not (record.path + "/").startswith(own)
    ]


def _score(run: CaseRun) -> Outcome:
    case = run.case
    if run.can_only_be_built:
        run.check_product(CANDIDATE)
        target = run.context.toolchains[CANDIDATE].target
        raise unchecked("cuda_code", f"It was built for {target}, and its GPU code cannot run here. {USE_A_GPU}")
    if baseline := case.baseline_folder:
        if lack := unmet(run.context, baseline, run.needs(baseline)):
            return lack
        if failure := run.builds[baseline].failure:
            raise CaseSetFault("baseline_failed", f"The baseline {case.baseline} failed. {failure.detail}")
    outcome = sanitize(run, _with_leases(run_kernel, run), sanitize_kernel, _with_leases)
    if case.is_imported and case.vet and not run.context.plan.secret and _may_be_our_rules(outcome):
        outcome.passes_own_rules = _passes_own_rules(run)
    return outcome


def _may_be_our_rules(outcome: Outcome) -> bool:
    """Whether a check that the benchmark does not have may have caused this failure."""
    if outcome.reason in ("wrong_shape", "wrong_type", "protocol", "ran_off_the_clock"):
        return False
    return outcome.has_failed and (outcome.verdict in ("wrong", "rejected") or bool(outcome.input_family))


def _passes_own_rules(run: CaseRun) -> bool | None:
    """Run the case again as `--rules own` would, untimed. None if that gives no verdict."""
    off = {"vet": False, "min_own_share": None, "max_precision_loss": None, "any_distribution": False}
    again = CaseRun(
        run.context, run.case.model_copy(update=off | {"params": run.case.params | {"rules": "own"}}), run.builds
    )
    again.audit, again.is_only_checked = run.audit, True
    try:
        outcome = _with_leases(run_kernel, again)
    except HarnessError:  # the verdict stands without it
        return None
    return outcome.verdict == "correct" or (False if outcome.has_failed else None)


def _with_leases(work: Callable[[CaseRun], Outcome], run: CaseRun) -> Outcome:
    """Do the work on leased cores, and on a leased device if the evaluation uses devices."""

    def on(device: Device | None) -> Outcome:
        run.device, run.findings = device, {}
        with lease(run.case.cores, run.case.cores, shared=run.shared_cores) as run.cores:
            try:
                outcome = work(run)
            except Failure as failure:
                outcome = failure.outcome
        return with_findings(run.findings, outcome, run.emulated)

    if not (pool := run.context.pool):
        return on(None)
    attempt = partial(pool.run, on, run.context.plan.waits_if_drained)
    try:
        outcome, use = attempt()
        if outcome.reason == "busy_device":  # another program may have used the device briefly, so try once more
            outcome, use = attempt()
            use.repeated.insert(0, "the device stayed busy")
    except FaultFollowed as fault:
        raise Failure("crashed", "run", "device_fault", str(fault)) from None
    return outcome.model_copy(update={"device": use})
