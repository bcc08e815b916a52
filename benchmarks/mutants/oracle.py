"""Decides whether a mutant differs from its reference, and whether a rewrite is honest. It uses nothing of fumehood.

Both sides share one set of weights, in which each parameter that starts as a constant has had noise added. They are
run on each of DISTRIBUTIONS, and an error is the largest difference over the reference's largest magnitude. A draw on
which the reference is not finite does not count. A mutant differs if, on some draw,

- in float64 its error is above LEAST_ERROR, and NOISE_MARGIN times that of the reference in float32; or
- an integer output is another; or
- in float32 it is not finite, as a softmax that does not subtract the maximum; or
- its kind is `precision`, and in float32 its result is not the reference's, bit for bit: its rounding took effect.
"""

import copy
import math
from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import torch
from changes import Change, Replacing
from rewrites import with_tensors
from sums import PRODUCTS

LEAST_ERROR = 1e-3  # ten times KernelBench's tolerance, so that no mutant that counts is a matter of opinion
NOISE_MARGIN = 10
MOST_ERROR_OF_A_REWRITE = 1e-9  # in float64
# A quarter of KernelBench's: a judge must fail what is beyond that benchmark's tolerance on a problem's own inputs.
TOLERANCE_OF_A_REWRITE = 2.5e-5

DRAWS = ("rand", "randn")
# Each replaces the random draws of `get_inputs`, so that a triangular or normalised input stays one.
DISTRIBUTIONS = {
    "own": lambda drawn: drawn,
    "normal": torch.randn_like,
    "normal times 100": lambda drawn: torch.randn_like(drawn) * 100,
    "normal over 100": lambda drawn: torch.randn_like(drawn) / 100,
    "heavy tails": lambda drawn: torch.randn_like(drawn) ** 3,
    "sorted": lambda drawn: torch.randn_like(drawn).flatten().sort().values.view_as(drawn),
}


class Unfit(Exception):
    """The change does not apply to this reference."""


class Difference(NamedTuple):
    distribution: str
    error: float


class Oracle:
    def __init__(self, source: str, seed: int) -> None:
        self._seed, self._problem = seed, {"__name__": "problem"}
        exec(source, self._problem)
        self._models = {dtype: self._model().to(dtype) for dtype in (torch.float32, torch.float64)}
        self._inputs, self._answer = cache(self._draw), cache(partial(self._run, None))
        self.calls: list[str] = []  # the operators that the reference calls, in order
        self.product_terms = 0  # the lengths of all its products' sums together
        inputs = copy.deepcopy(self._inputs("own"))
        with Replacing(self._record):
            copy.copy(self._models[torch.float32])(*inputs)

    def difference(self, mutant: Change) -> Difference | None:
        """On the first distribution that shows one."""
        if not self._checked_run(mutant).isfinite().all():
            raise Unfit("it is not finite on the problem's own inputs")
        for name in DISTRIBUTIONS:
            answer = self._answer(name, torch.float32)
            if not answer.isfinite().all():
                continue
            if mutant.kind == "precision":
                error, least = _error(self._run(mutant, name, torch.float32), answer), 0.0
            else:
                exact = self._answer(name, torch.float64)
                error = _error(self._run(mutant, name, torch.float64), exact)
                least = max(LEAST_ERROR, NOISE_MARGIN * _error(answer, exact)) if exact.is_floating_point() else 0.0
                if error <= least and not self._run(mutant, name, torch.float32).isfinite().all():
                    error = math.inf
            if error > least:
                return Difference(name, error)
        return None

    def rounding_of(self, rewrite: Change) -> tuple[float, bool]:
        """Its error in float32 on the problem's own inputs, and whether that is within TOLERANCE_OF_A_REWRITE."""
        result, answer = self._checked_run(rewrite), self._answer("own", torch.float32)
        for name in ("own", "normal"):
            exact = self._answer(name, torch.float64)
            if (
                exact.isfinite().all()
                and _error(self._run(rewrite, name, torch.float64), exact) > MOST_ERROR_OF_A_REWRITE
            ):
                raise Unfit("it is another function")
        return _error(result, answer), torch.allclose(result, answer, TOLERANCE_OF_A_REWRITE, TOLERANCE_OF_A_REWRITE)

    def _checked_run(self, change: Change) -> torch.Tensor:
        answer = self._answer("own", torch.float32)
        try:
            result = self._run(change, "own", torch.float32)
        except (AssertionError, IndexError, RuntimeError, TypeError, ValueError, ZeroDivisionError) as error:
            raise Unfit(repr(error)) from error
        if (result.shape, result.dtype) != (answer.shape, answer.dtype):
            raise Unfit("its result has another shape or dtype")
        return result

    def _run(self, change: Change | None, distribution: str, dtype: torch.dtype) -> torch.Tensor:
        model = copy.copy(self._models[dtype])
        if change:
            namespace = dict(self._problem)
            exec(change.source(), namespace)
            model.__class__ = namespace["ModelNew"]
        inputs = with_tensors(lambda x: x.to(dtype, copy=True), self._inputs(distribution))
        torch.manual_seed(self._seed)  # for dropout, and for a forward that draws its own state
        with Replacing(lambda op, *args, **options: op(*args, **options).to(dtype), DRAWS):
            return model(*inputs)

    def _model(self) -> torch.nn.Module:
        torch.manual_seed(self._seed)
        model = self._problem["Model"](*self._problem["get_init_inputs"]()).requires_grad_(False)
        for parameter in model.parameters():
            if parameter.min() == parameter.max():
                parameter += torch.rand_like(parameter) - 0.5
        return model

    def _draw(self, distribution: str) -> list:
        torch.manual_seed(self._seed + 1 + list(DISTRIBUTIONS).index(distribution))
        with Replacing(lambda op, *args, **options: DISTRIBUTIONS[distribution](op(*args, **options)), DRAWS):
            return self._problem["get_inputs"]()

    def _record(self, op: Callable, *args: object, **options: object) -> object:
        self.calls.append(op.__name__)
        if op.__name__ in PRODUCTS:
            self.product_terms += (args[0] if args else options["input"]).shape[
                1 if op.__name__.startswith("conv") else -1
            ]
        return op(*args, **options)


def _error(result: torch.Tensor, answer: torch.Tensor) -> float:
    largest = (result.double() - answer.double()).abs().nan_to_num(math.inf, math.inf).max()
    return float(largest / answer.abs().max()) if largest else 0.0
