"""The problem's process: it makes a round's inputs, and calls the problem's `reference` on them like any kernel.

`fumehood.kernels.timing` describes its part in a round.
"""

import json
import sys
import time
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Any, TypeVar

import numpy as np

from fumehood_agent.driver import setup
from fumehood_agent.driver.arena import Arena, ArenaFds
from fumehood_agent.driver.arrays import copy_of, is_plain
from fumehood_agent.driver.chip import Chip
from fumehood_agent.driver.kernel import KernelDriver
from fumehood_agent.driver.protocol import (
    BOOL,
    DTYPES,
    FLOAT,
    INTEGER,
    Complaint,
    DriverTask,
    Layout,
    Value,
    dtype_name,
)
from fumehood_agent.driver.python import find
from fumehood_agent.rpc import Descriptor
from fumehood_agent.trusted import rounding
from fumehood_agent.trusted.families import Change, Draw, Nudge, Shrinking, Variation
from fumehood_agent.trusted.inputs import InputMaker, as_list
from fumehood_agent.trusted.seeding import seeded
from fumehood_agent.trusted.values import is_tensor, kind_of, non_finite_kinds, sample_of, values_at, widened
from fumehood_agent.trusted.varying import change_within_range

_Result = TypeVar("_Result")
Domain = dict[int, tuple[float, float]]  # the lowest and the highest value of some inputs, by their numbers

_MOST_ERROR_CALLS, _ERROR_SECONDS = 16, 0.5  # for estimating the rounding error of a reference with few outputs
_MOST_LISTED_DRAWS = 4  # that `try_draw` names, to be varied alone if varying all of them does not count
_SCALAR_TYPES = {"b": BOOL, "i": INTEGER, "u": INTEGER, "f": FLOAT}


class ProblemDriver(KernelDriver):
    """The referee calls `make_setup`, `describe`, `attach_arena` and `attach_secret_arena`, and then the rounds."""

    def __init__(self, task: DriverTask, chip: Chip) -> None:
        # What kind of array it works on is not known until it has made some.
        super().__init__(task._replace(entry=f"{task.entry}:reference", arrays="numpy"), chip)
        inputs = find(self._module, "inputs")
        self._maker = InputMaker(lambda rng: inputs(dict(self._params), rng), chip.torch_device)
        with open("case.json", "rb") as case:
            self._params = json.load(case)["params"]
        self._settings: dict[str, str] = {}
        self._types: list[Value] = []
        self._looks: list[Any] = []  # of the last inputs whose types were checked
        if "torch" in sys.modules:
            from fumehood_agent.driver.tensors import pin_settings

            self._settings = pin_settings(tf32=task.tf32)

    def make_setup(self, seed: list[int], values: Descriptor) -> None:
        """Write what the problem's `setup` returns to `values`. It runs on the CPU, so every device gets the same."""
        made: Any = getattr(self._module, "setup", lambda *_: [])(dict(self._params), seeded(seed))
        setup.save(as_list(made, "setup"), values)

    def describe(self, seed: list[int], setup_seed: int, values: Descriptor) -> dict[str, Any]:
        """Call the reference once, to learn its types and its use of memory. Returns the fields of `Description`."""
        inputs, drawn = _with_peak(lambda: self._maker.plain(seeded(seed)), self._chip)
        self._types = [_input_type(value, index) for index, value in enumerate(inputs)]
        self._uses_torch = any(map(is_tensor, inputs))
        self._maker.learn_kinds(inputs)
        usual_inputs = list(map(non_finite_kinds, inputs))
        self._entry, self._setup = self._function, (setup_seed, values)
        _, resident = _with_peak(lambda: self.set_up(setup_seed, values), self._chip)
        if self._task.compile:
            self._function = sys.modules["torch"].compile(self._function)
        result, scratch = _with_peak(lambda: self._call_once(inputs, self._function), self._chip)
        parts = _parts(result)
        self._usual_non_finite = usual_inputs, [non_finite_kinds(_as_array(part)) for part in parts]
        stated = {name: getattr(self._module, name, None) for name in ("bytes_moved", "flops")}
        return {
            "inputs": self._types,
            "outputs": [_array_type(part, f"output {i} of reference()") for i, part in enumerate(parts)],
            "continuous": self._maker.continuous,
            "plain_outputs": [index for index, part in enumerate(parts) if is_plain(part)],
            "uses_torch": self._uses_torch,
            "memory": {"drawn": drawn, "resident": resident, "scratch": scratch},
            "settings": self._settings,
            **{name: float(function(dict(self._params))) for name, function in stated.items() if function},
        }

    def list_weights(self, table: Descriptor) -> tuple[int, int]:
        """After `describe`. Returns the number of the reference's weights, and their bytes."""
        return self._weights.write_table(table)

    def write_weights(self, wanted: list[int], drawn: Descriptor) -> None:
        self._weights.write_drawn(wanted, drawn)

    def attach_arena(self, layout: Layout, fds: ArenaFds) -> None:
        super().attach_arena(layout, fds)
        self.free_cached_memory()

    def attach_secret_arena(self, layout: Layout, fds: ArenaFds) -> None:
        """Inputs are made there and not in the reference's own arena, which thus is as cold in a round as a kernel's.

        On a device the answers are written there too, so the reference's arena needs no room for outputs.
        """
        self._secret = self._arrays(Arena(self._chip, layout, fds))
        if self._task.own_memory:
            self._calls = self._python_calls(self._calls.arrays, self._secret)

    def free_cached_memory(self) -> None:
        if self._uses_torch and self._chip.torch_device == "cuda":
            self._calls.release()
            sys.modules["torch"].cuda.empty_cache()

    def time_copy(self, calls: int) -> float:
        """What it costs a kernel if its results have to be copied. It overwrites the answers."""
        self._calls.release()
        return float(self._calls.time_copy(calls)) if self._uses_torch else 0.0

    def make_inputs(self, seed: list[int], calls: int, variation: Variation, draws: dict[int, Draw]) -> None:
        """Fill the first slots of the secret arena, each with new inputs, or with those of its entry in `draws`."""
        usual = self._maker.each(Draw(seed, variation, may_vary_finished=True))
        self._release_results()
        for slot in range(calls):
            if slot not in draws:
                self._put(next(usual)[0], slot)
        for slot, draw in draws.items():  # last, since their seeds are no secret
            self._put(next(self._maker.each(draw))[0], slot)
        self._chip.synchronize()

    def try_draw(self, draw: Draw, domain: Domain) -> dict[str, Any]:
        """Whether it can make these inputs, and the reference is finite on them. Returns the fields of `Trial`."""
        trial = {"counts": False, "varied": [], "seconds": 0.0}
        self._release_results()
        began = time.perf_counter()
        if not (made := self._attempt(lambda: next(self._maker.each(draw)))) or not self._has_usual_types(made[0]):
            return trial
        self._put(made[0], 0)
        trial["varied"], trial["seconds"] = made[1][:_MOST_LISTED_DRAWS], time.perf_counter() - began
        del made  # to spare memory
        inputs, (usual_inputs, usual_answers) = self._copy_of_inputs(0), self._usual_non_finite
        if (draw.bits or trial["varied"]) and _is_within(inputs, domain) and _is_finite(inputs, usual_inputs):
            answers = self._answers_for(inputs)
            trial["counts"] = answers is not None and _is_finite(answers, usual_answers)
        return trial

    def movements(self, slot: int, change: Change, places: list[list[int]]) -> list[list[float]] | None:
        """How far the answers of a call move, at these places of each output, if it is made again with a small change.

        None if the reference cannot take the change.
        """
        self._release_results()
        inputs, scope = self._copy_of_inputs(slot), nullcontext()
        if isinstance(change, Nudge):
            rng = np.random.default_rng(change.seed)
            for index in self._maker.continuous:
                rounding.nudge(inputs[index], change, rng)
        elif isinstance(change, Shrinking):
            for index in self._maker.continuous:
                rounding.shrink(inputs[index], change)
        elif change.of == "inputs":
            for index in self._maker.continuous if change.only is None else [change.only]:
                change_within_range(inputs[index], partial(rounding.rounded, how=change))
        elif self._uses_torch:
            scope = rounding.rounding_factors(change)  # type: ignore[assignment]
        else:
            return None
        with scope:
            parts = self._answers_for(inputs)
        answers = (self._secret.view(column)[slot, ...] for column in self._secret.arena.layout.outputs)
        return parts and [_moved(*each) for each in zip(parts, answers, places, strict=True)]

    def reference_errors(self, seed: list[int], variation: Variation) -> list[float] | None:
        """The root mean square of each output's distance from a run in float64. None if it cannot run so."""
        squares, enough = list[list[float]](), time.monotonic() + _ERROR_SECONDS
        calls = _MOST_ERROR_CALLS if self._secret.arena.layout.has_few_values else 1
        try:
            in_float64 = self._in_float64()
            usual = self._maker.each(Draw(seed, variation, may_vary_finished=True))
            while not squares or (len(squares) < calls and time.monotonic() < enough):
                inputs, results = next(usual)[0], []
                for function, convert in ((self._function, copy_of), (in_float64, _as_float64)):
                    self._calls.arrays.reseed(len(squares))
                    results.append(
                        list(map(_as_float64, _parts(self._call_once(list(map(convert, inputs)), function))))
                    )
                squares.append([_distance(*pair) ** 2 for pair in zip(*results, strict=True)])
        except Exception:
            return None
        return [float(error) for error in np.sqrt(np.mean(squares, axis=0))]

    def _in_float64(self) -> Any:
        if not isinstance(self._entry, type):
            return self._function
        seed, values = self._setup
        device = self._torch_device() if self._uses_torch else None
        made: Any = setup.set_up_python(self._module, "reference", self._entry, values, seed, device, self._weights)
        if hasattr(made, "double"):
            return made.double()
        vars(made).update({name: _as_float64(value) for name, value in vars(made).items()})
        return made

    def _put(self, inputs: list[Any], slot: int) -> None:
        """Write one call's inputs to the secret arena."""
        if not self._has_usual_types(inputs):
            raise Complaint("problem", "inputs() changes shapes or types between calls. Take them from params.")
        arrays = self._secret
        for column, value in zip(arrays.arena.layout.inputs, inputs, strict=True):
            if column.value.scalar:
                number: Any = float(value) if column.value.dtype == FLOAT else int(value)
                arrays.arena.numbers(column, slot, slot + 1)[0] = number
            else:
                arrays.put(column, slot, value)

    def _has_usual_types(self, inputs: list[Any]) -> bool:
        # The full check takes as long as a small kernel, so it runs only if this cheap one differs.
        looks = [(type(value), getattr(value, "dtype", None), getattr(value, "shape", None)) for value in inputs]
        if looks == self._looks or [_input_type(value, index) for index, value in enumerate(inputs)] == self._types:
            self._looks = looks
        return looks == self._looks

    def _answers_for(self, inputs: list[Any]) -> list[Any] | None:
        """None if the reference fails on these unusual inputs, or gives other shapes."""
        answers = self._attempt(lambda: list(map(_as_array, _parts(self._call_once(inputs, self._function)))))
        shapes = [column.value.shape for column in self._secret.arena.layout.outputs]
        return answers if answers and [answer.shape for answer in answers] == shapes else None

    def _attempt(self, action: Callable[[], _Result]) -> _Result | None:
        """For the problem's own code, on values that may be outside its domain."""
        try:
            with np.errstate(all="ignore"):
                return action()
        except Exception:
            self._chip.synchronize()  # which raises if they have broken the device's context
            return None

    def _copy_of_inputs(self, slot: int) -> list[Any]:
        """Of one call. The arrays lie in the reference's own arena, so that they take no further memory."""
        own, inputs = self._calls.arrays, []
        for column, place in zip(self._secret.arena.layout.inputs, own.arena.layout.inputs, strict=True):
            if column.value.scalar:
                number = self._secret.arena.numbers(column, slot, slot + 1)[0]
                inputs.append(bool(number) if column.value.dtype == BOOL else number)
            else:
                own.put(place, 0, self._secret.view(column)[slot, ...])
                inputs.extend(own.slots(place, 0, 1))
        return inputs

    def _release_results(self) -> None:
        """On a device, so that the next arrays can lie where the last results did."""
        if self._task.own_memory:
            self._calls.release()

    def _call_once(self, inputs: list[Any], function: Any) -> Any:
        inputs = [value.item() if isinstance(value, np.generic) else value for value in inputs]
        if self._uses_torch:
            torch, device = sys.modules["torch"], self._torch_device()
            inputs = [torch.as_tensor(one).to(device).contiguous() if setup.is_array(one) else one for one in inputs]
        result = function(*inputs)
        self._chip.synchronize()
        return result


def _with_peak(action: Callable[[], Any], chip: Chip) -> tuple[Any, int]:
    """Its result, and the most device memory that it took."""
    if chip.torch_device != "cuda" or not (torch := sys.modules.get("torch")) or not torch.cuda.is_available():
        return action(), 0
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_reserved()
    return action(), torch.cuda.max_memory_reserved() - before


def _parts(result: Any) -> Any:
    several = isinstance(result, tuple) or (isinstance(result, list) and any(map(setup.is_array, result)))
    return result if several else [result]


def _as_array(value: Any) -> Any:
    return value if is_tensor(value) else np.asarray(value)


def _is_within(inputs: list[Any], domain: Domain) -> bool:
    arrays = {index: widened(_as_array(inputs[index])) for index in domain}
    return all(((arrays[index] >= low) & (arrays[index] <= high)).all() for index, (low, high) in domain.items())


def _is_finite(arrays: list[Any], usual: list[set[str]]) -> bool:
    """But for the kinds of value that they usually hold, such as a mask's -inf."""
    return all(non_finite_kinds(array) <= kinds for array, kinds in zip(arrays, usual, strict=True))


def _moved(changed: Any, answer: Any, places: list[int]) -> list[float]:
    with np.errstate(all="ignore"):
        distances = values_at(changed, places) - values_at(answer, places)
    moved: list[float] = (np.abs(distances) if distances.dtype.kind == "c" else distances).astype(float).tolist()
    return moved


def _as_float64(value: Any) -> Any:
    if kind_of(value) != "f":
        return copy_of(value)
    return value.double().clone() if is_tensor(value) else value.astype(np.float64)


def _distance(one: Any, other: Any) -> float:
    if not is_tensor(one):
        one, other = _as_float64(np.asarray(one)), _as_float64(np.asarray(other))
    if kind_of(one) != "f":
        return 0.0
    with np.errstate(all="ignore"):
        errors = sample_of((one - other).reshape(-1))
    return float(np.sqrt(np.square(errors[np.isfinite(errors)]).sum() / max(1, errors.size)))


def _input_type(value: Any, index: int) -> Value:
    if isinstance(value, np.ndarray) or is_tensor(value):
        return _array_type(value, f"input {index}")
    kind = np.asarray(value).dtype.kind if isinstance(value, int | float | np.generic) else ""
    if kind not in _SCALAR_TYPES:
        raise Complaint("problem", f"input {index} is a {type(value).__name__}. Use an array, an int or a float.")
    return Value(_SCALAR_TYPES[kind], (), scalar=True)


def _array_type(value: Any, name: str) -> Value:
    array = _as_array(value)
    if dtype_name(array) not in DTYPES:
        raise Complaint("problem", f"{name} must hold numbers, not {array.dtype}")
    return Value(dtype_name(array), tuple(array.shape), scalar=False)
