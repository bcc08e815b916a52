"""A sandbox like a case's, for a person: the same workspace, toolchain, limits, witness and device."""

import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from fumehood.devices.cores import lease
from fumehood.engine.root import Root, State
from fumehood.errors import InputError
from fumehood.kernels.probe import probe_evaluation
from fumehood.kernels.program import first_files
from fumehood.kernels.rerun import accept_rerun
from fumehood.kernels.run.build import load_build, recipe_for, run_build
from fumehood.kernels.run.case_run import CaseRun
from fumehood.kernels.run.context import context_of
from fumehood.kernels.run.program_files import RunFiles
from fumehood.kernels.spec.cases import Case
from fumehood.kernels.spec.commands import expand
from fumehood.kernels.spec.plan import CANDIDATE
from fumehood.options.kernels import RerunOptions
from fumehood.results.common import OPERATOR
from fumehood.results.kernels import Failure
from fumehood.sandbox.probe import raise_if_failed
from fumehood.sandbox.session import Session


class ShellSandbox(NamedTuple):
    session: Session  # filled, and waiting for its command
    run: CaseRun
    hints: dict[str, str]


@contextmanager
def shell_sandbox(earlier: Root, case: str, state: State) -> Iterator[ShellSandbox]:
    """In a root of its own, which never gets a record: nothing done here can change a result."""
    root = state.new_root()
    accept_rerun(earlier, case, RerunOptions(), root, OPERATOR)
    with ExitStack() as cleanup:
        cleanup.callback(root.remove)
        probed = probe_evaluation(root.path, host_is_known=False)
        raise_if_failed(probed.checks, f"the template {probed.template}")
        context = context_of(root.path)
        run = CaseRun(context, Case.model_validate_json(root.case_file(case).read_bytes()), builds={})
        snapshot = context.plan.snapshots[CANDIDATE]
        files, hints = snapshot.tree, {}
        if kernel := snapshot.kernels.get(run.case.kernel):
            recipe = recipe_for(context.plan, run.case, CANDIDATE)
            if recipe.record(earlier).exists():  # reuse the build that was scored
                shutil.copyfile(recipe.record(earlier), recipe.record(root))
            else:
                run_build(root.path, recipe, 1, shared=False)
            build = run.builds[CANDIDATE] = load_build(root.path, recipe)
            files = files if build.failure else build.tree
            hints = {"build (it failed)" if build.failure else "build": recipe.command}
            hints |= {"run": expand(kernel.run or "", run.case.params), "entry": kernel.entry or ""}
            hints |= {"to emulate the GPU": run.emulation_command} if run.emulated else {}
        # Lease a device and cores as a case does, so that work in the shell disturbs no measurement.
        if context.pool:
            run.device = cleanup.enter_context(context.pool.lease(waits_if_drained=False)).device
        cleanup.enter_context(lease(run.case.cores, run.case.cores, shared=False))
        given = _first_files(run)
        start = given.starting_files(files)
        preload = run.preload(CANDIDATE, is_python=kernel.is_python) if kernel and kernel.entry else ()
        session = cleanup.enter_context(run.sandbox(CANDIDATE, start, audited=True, preload=preload))
        given.fill(session, start)
        yield ShellSandbox(session, run, {name: text for name, text in hints.items() if text})


def _first_files(run: CaseRun) -> RunFiles:
    """A function kernel's generated inputs are no files, so it gets only the case's fixed ones."""
    try:
        return RunFiles.fixed(run) if run.is_function else first_files(run)
    except Failure as failure:
        remedy = f"Mend the case set, and run it again.\n{failure.outcome.detail}"
        raise InputError(run.case.id, "its input files could not be made", remedy) from None
