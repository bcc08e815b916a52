"""One accepted evaluation as a source of tasks: the probe, the builds, the cases."""

import os
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial

import structlog
from pydantic import ValidationError

from fumehood.devices.cores import usable_cores
from fumehood.engine.ledger import Ledger
from fumehood.engine.root import CANCEL, CLOSE, Root
from fumehood.engine.work import Step, Surroundings
from fumehood.errors import HarnessError, InputError, ProbeFailed
from fumehood.files.drops import Drop, Drops, Watch, is_drop, read_drop
from fumehood.files.schema import validate
from fumehood.kernels.build import Build, Recipe, run_build
from fumehood.kernels.cases import Case
from fumehood.kernels.execute import proof_of, recipes_for, run_case, why_invalid
from fumehood.kernels.expected import check_answers
from fumehood.kernels.plan import CANDIDATE, Plan, check_case
from fumehood.kernels.probe import Probed, probe_evaluation
from fumehood.results.common import CheckResult
from fumehood.results.kernels import CaseResult, Failure, Finished, Proof, Record
from fumehood.sandbox.probe import raise_if_failed
from fumehood.workers import Task

# Case files are read only a little ahead, so that memory does not grow with their number.
_READ_AHEAD = 256

log = structlog.get_logger()


class Evaluation:
    def __init__(self, root: Root, record: Record, surroundings: Surroundings) -> None:
        jobs, observer, guarded, self._on_devices = surroundings
        self._root = root
        self._record = record
        self._jobs = jobs
        self._log = log.bind(evaluation=root.id)
        self._plan = Plan.model_validate_json(root.plan.read_bytes())
        self._finished: set[str] = set()
        self.ledger = Ledger(root, record, lambda entry: self._finished.add(entry.result.id))
        self._positions = {id: position for position, id in enumerate(self._plan.chosen)}
        for id in sorted(self._finished):
            self._positions.setdefault(id, len(self._positions))
        self._unread = deque(self._plan.chosen)
        self._steps: deque[Step] = deque()
        self._for_devices: deque[Step] = deque()
        self._devices: frozenset[str] = frozenset()
        self._waiting: dict[Recipe, list[Case]] = {}
        self._built: dict[Recipe, HarnessError | None] = {}
        self._early: list[Case] = []  # dropped before the devices were known
        self._probing = self._probed = False
        self._drops = Drops(root.publish, self._case_dropped, guarded(self._case_refused))
        self._guarded = guarded
        self._cleanup = ExitStack()
        self._cleanup.callback(self._drops.stop)
        self._review = guarded(lambda: None)
        self._cleanup.callback(Watch(observer, root.publish, self._published, on_scan=self._review).stop)
        self._cleanup.callback(Watch(observer, root.complete, self._completed).stop)

    @property
    def total(self) -> int:
        return len(self._positions)

    @property
    def is_complete(self) -> bool:
        if not self._probed or len(self._finished) < self.total:
            return False
        if self._record.open and not self._root.has_order(CLOSE):
            return False
        # A case published a moment ago still counts.
        return not any(map(self._is_new_case, os.listdir(self._root.publish)))

    @property
    def has_more_to_read(self) -> bool:
        ahead = len(self._for_devices) + sum(map(len, self._waiting.values()))
        return self._probed and bool(self._unread) and ahead < _READ_AHEAD

    def next_step(self, host_is_known: bool) -> Step | None:
        """With `host_is_known`, even the check that a sandbox starts may be remembered."""
        if not self._probing:
            self._probing = True
            return Step(Task(probe_evaluation, self._root.path, host_is_known), self._probe_ended)
        for _ in range(_READ_AHEAD):
            if self._steps or not self.has_more_to_read:
                break
            self._read(self._unread.popleft())
        if self._for_devices and self._on_devices[self._devices] < len(self._devices):
            return self._for_devices.popleft()
        return self._steps.popleft() if self._probed and self._steps else None

    def pause(self) -> None:
        self._cleanup.close()

    async def close(self) -> None:
        """Count the proofs that have arrived."""
        for id in self._positions.keys() - self._finished:
            self._take_proof(id)

    def _probe_ended(self, outcome: Probed | HarnessError) -> None:
        if isinstance(outcome, HarnessError):
            raise outcome
        plan, (checks, template, self._devices) = self._plan, outcome
        detail = plan.incomplete or f"{len(plan.snapshots[CANDIDATE].tree)} files and folders, no source missing"
        self._record.probe = [CheckResult(check="snapshot", ok=not plan.incomplete, detail=detail), *checks]
        raise_if_failed(checks, f"the template {template}")
        self._probed = True
        self._root.save(self._record, durably=True)
        while self._early:
            self._start(self._early.pop(0))

    def _published(self, name: str) -> None:
        if self._is_new_case(name):
            # The rest stay on disk, where they cost nobody else anything, until a later scan.
            if self.total - len(self._finished) - len(self._unread) + len(self._drops) < _READ_AHEAD:
                self._drops.notice(name)
        elif name in (CLOSE, CANCEL):
            self._review()

    def _is_new_case(self, name: str) -> bool:
        return is_drop(name) and len(name.encode()) <= 200 and name.rpartition(".")[0] not in self._positions

    def _case_dropped(self, drop: Drop) -> None:
        case = None if drop.path.stem in self._positions else self._parse(drop)
        if case:
            check_case(case, self._plan.ceiling, str(drop.path))
            check_answers(case, self._plan.case_set.tree, self._root.blobs, f"{drop.path}: expect")
        self._guarded(self._enlist)(drop.path.stem, partial(self._start, case) if case else lambda: None)

    def _case_refused(self, drop: Drop, error: InputError) -> None:
        self._enlist(drop.path.stem, partial(self._prove_bad_file, drop.path.stem, error))

    def _enlist(self, id: str, action: Callable[[], None]) -> None:
        if id not in self._positions:
            self._positions[id] = len(self._positions)
            if not self._take_proof(id):
                action()

    def _completed(self, name: str) -> None:
        id = name.removesuffix(".json")
        if id in self._positions and id not in self._finished:
            self._guarded(self._take_proof)(id)

    def _take_proof(self, id: str) -> bool:
        """Returns whether the case is finished. A proof that a power cut tore is none."""
        if id not in self._finished:
            with suppress(FileNotFoundError, ValidationError):
                proof = Proof.model_validate_json(self._root.proof(id).read_bytes())
                case = proof.result
                self.ledger.append(
                    Finished(position=self._positions[id], result=case, contamination=proof.contamination)
                )
                self._log.debug("case finished", case=id, verdict=case.verdict, reason=case.reason)
                if case.verdict == "harness_error":
                    self._log.error("harness error", case=id, detail=proof.withheld or case.detail)
                for record in proof.contamination[:1]:
                    self._log.warning(
                        "contamination", case=id, path=record.path, type=record.type, evidence=record.evidence
                    )
        return id in self._finished

    def _read(self, id: str) -> None:
        if not self._take_proof(id):
            try:
                case = self._parse(read_drop(self._root.case_file(id))[0])
                check_case(case, self._plan.ceiling, id)
            except (InputError, FileNotFoundError) as error:
                self._prove_bad_file(id, error)
            else:
                self._start(case)

    def _parse(self, drop: Drop) -> Case:
        path = drop.path
        case = validate(Case, {"id": path.stem} | drop.table(), path)
        self._plan.case_set.check(case, self._root.blobs, str(path))
        if case.id != path.stem:
            raise InputError(f"{path}: id", "it is not the file's name", "Leave it out.")
        baseline = self._plan.snapshots.get(case.baseline_folder or "")
        if case.baseline_folder and (baseline is None or case.kernel not in baseline.kernels):
            raise InputError(
                f"{path}: baseline", "no case of the case set uses it for this kernel", "Name one that does."
            )
        return case

    def _start(self, case: Case) -> None:
        """Make the case a step, or let it wait for the first of its builds that is not sealed."""
        if not self._probed:
            self._early.append(case)
            return
        if invalid := why_invalid(self._plan, case):
            self._prove(proof_of(case, invalid))
            return
        shared = self._jobs > len(usable_cores())
        for recipe in recipes_for(self._plan, case):
            if recipe not in self._built and recipe not in self._waiting and self._was_sealed(recipe):
                self._built[recipe] = None
            if recipe not in self._built:
                if recipe not in self._waiting:
                    cores = max(1, self._jobs // len(self._plan.snapshots[recipe.snapshot].kernels))
                    # A device would stand idle while its case waits for a core.
                    task = Task(run_build, self._root.path, recipe, 1 if self._devices else cores, shared)
                    self._steps.append(Step(task, partial(self._build_ended, recipe)))
                self._waiting.setdefault(recipe, []).append(case)
                return
            if error := self._built[recipe]:
                self._case_ended(case, error)
                return
        task = Task(run_case, self._root.path, case, shared)
        step = Step(task, partial(self._case_ended, case), case.id, self._devices)
        (self._for_devices if self._devices else self._steps).append(step)

    def _was_sealed(self, recipe: Recipe) -> bool:
        with suppress(FileNotFoundError, ValidationError):
            return bool(Build.model_validate_json(recipe.record(self._root).read_bytes()))
        return False

    def _build_ended(self, recipe: Recipe, error: HarnessError | None) -> None:
        self._log.debug("build finished", build=recipe.name, command=recipe.command)
        self._built[recipe] = error
        for case in self._waiting.pop(recipe):
            self._start(case)

    def _case_ended(self, case: Case, error: HarnessError | None) -> None:
        if isinstance(error, ProbeFailed):  # no device is left, so the rest can wait for `resume`
            raise error
        if not self._take_proof(case.id):
            self._prove(proof_of(case, Failure("harness_error", "harness", "harness", str(error)).outcome))

    def _prove_bad_file(self, id: str, error: Exception) -> None:
        outcome = Failure("harness_error", "harness", "bad_case_file", str(error)).outcome
        self._prove(Proof(result=CaseResult(**dict(outcome), id=id)))

    def _prove(self, proof: Proof) -> None:
        self._root.write(self._root.proof(proof.result.id), proof.model_dump_json())
        self._take_proof(proof.result.id)
