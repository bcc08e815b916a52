"""The builds and the cases of one evaluation on one node."""

from collections import deque
from contextlib import suppress

import structlog
from pydantic import ValidationError

from fumehood.engine.node import Node, Step
from fumehood.engine.root import Root
from fumehood.engine.workers import Task
from fumehood.kernels.execute import operation_for
from fumehood.kernels.run.build import Build, Recipe, run_build
from fumehood.kernels.spec.cases import Case
from fumehood.kernels.spec.plan import Plan

log = structlog.get_logger()

EndedCases = list[tuple[Case, Exception | None]]  # each with the error of its own task, or of a build that it needs


class NodeQueue:
    """Turns the cases that a node was given into steps. A case waits for its builds, which each node runs once."""

    def __init__(self, node: Node, root: Root, plan: Plan) -> None:
        self.node = node
        self.is_open = False  # it takes cases from `open` until `close`
        self.assigned = 0  # the cases that wait or run here
        self._root = root
        self._plan = plan
        self._operation = operation_for(plan)
        self._devices: frozenset[str] = frozenset()
        self._dropped_told = 0  # how many of the dropped cases the node has heard of
        self._to_build: deque[Recipe] = deque()
        self._ready: deque[Case] = deque()
        self._waiting: dict[Recipe, list[Case]] = {}  # for a build that has not ended
        self._built: dict[Recipe, Exception | None] = {}
        self._running: dict[Task, Case | Recipe] = {}

    @property
    def parallelism(self) -> int:
        """How many cases the node can run at once."""
        return min(len(self._devices) or self.node.jobs, self.node.jobs)

    @property
    def room(self) -> int:
        """How many more cases it could start soon. A worker that is building or probing counts as free."""
        workers = self.node.jobs - self.node.running + len(self._waiting) + (0 if self.is_open else 1)
        return 0 if self.node.is_full else max(0, min(self.parallelism - self.assigned, workers))

    @property
    def has_step_without_device(self) -> bool:
        return bool(self._to_build or (self._ready and not self._devices))

    def open(self, devices: frozenset[str]) -> None:
        """Called once the node has passed its probe, which found these devices."""
        self.is_open, self._devices = True, devices

    def add(self, case: Case) -> EndedCases:
        self._set_assigned(self.assigned + 1)
        return self._queue([case])

    def next_step(self, dropped: list[str]) -> Step | None:
        """`dropped` has the ids of all the cases that were dropped into the evaluation so far."""
        if self._ready and (not self._devices or self.node.has_free_device(self._devices)):
            return self._case_step(self._ready.popleft(), dropped)
        return self._build_step(self._to_build.popleft()) if self._to_build else None

    def step_ended(self, task: Task, error: Exception | None) -> EndedCases:
        subject = self._running.pop(task)
        if isinstance(subject, Case):
            return self._leave([(subject, error)])
        log.debug("build finished", evaluation=self._root.id, build=subject.name, command=subject.command)
        self._built[subject] = error
        return self._queue(self._waiting.pop(subject, []))

    def close(self) -> list[Case]:
        """Returns the cases that have not started. `step_ended` still returns those that have."""
        cases = [*self._ready, *(case for waiting in self._waiting.values() for case in waiting)]
        self._set_assigned(0)
        self.is_open, self._ready, self._to_build, self._waiting = False, deque(), deque(), {}
        return cases

    @property
    def _shares_cores(self) -> bool:
        return self.node.jobs > self.node.cores

    def _set_assigned(self, cases: int) -> None:
        if self.is_open:  # after `close`, a new queue may count this evaluation's cases on the node
            self.assigned = cases
            self.node.set_assigned(self._root.id, cases)

    def _leave(self, ended: EndedCases) -> EndedCases:
        self._set_assigned(self.assigned - len(ended))
        return ended

    def _queue(self, cases: list[Case]) -> EndedCases:
        return self._leave([(case, error) for case in cases if (error := self._queue_case(case))])

    def _queue_case(self, case: Case) -> Exception | None:
        """Makes the case ready, or lets it wait for its next build. If that build has failed, returns its error."""
        for recipe in self._operation.recipes_for(case):
            if recipe not in self._built and recipe not in self._waiting and self._was_built_earlier(recipe):
                self._built[recipe] = None
            if recipe not in self._built:
                if recipe not in self._waiting:
                    self._to_build.append(recipe)
                self._waiting.setdefault(recipe, []).append(case)
                return None
            if error := self._built[recipe]:
                return error
        self._ready.append(case)
        return None

    def _was_built_earlier(self, recipe: Recipe) -> bool:
        """By a process that ran this evaluation before it was resumed. A remote node's builds do not outlast that."""
        with suppress(FileNotFoundError, ValidationError):
            return not self.node.is_remote and bool(Build.model_validate_json(recipe.record(self._root).read_bytes()))
        return False

    def _build_step(self, recipe: Recipe) -> Step:
        # With devices, a build takes one core, or a device would stand idle while its case waits for a core.
        cores = 1 if self._devices else max(1, self.node.jobs // len(self._plan.snapshots[recipe.snapshot].kernels))
        task = Task(run_build, self._root.path, recipe, cores, self._shares_cores)
        self._running[task] = recipe
        return Step(task, outputs=_logs(recipe.name))

    def _case_step(self, case: Case, dropped: list[str]) -> Step:
        task = Task(self._operation.run, self._root.path, case, self._shares_cores, self.node.name, memory=case.memory)
        self._running[task] = case
        new_cases, self._dropped_told = tuple(dropped[self._dropped_told :]), len(dropped)
        outputs = (*_logs(case.id), f"cases/{case.id}", f"complete/{case.id}.json")
        return Step(task, case.id, self._devices, outputs, new_cases)


def _logs(name: str) -> tuple[str, ...]:
    return f"logs/{name}.stdout", f"logs/{name}.stderr"
