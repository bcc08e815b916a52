"""Loads a function kernel, sets it up, and calls it round by round. See `fumehood.kernels.timing`."""

import ctypes
import json
import resource
import statistics
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import TYPE_CHECKING, Any

from fumehood_agent import failures, launches
from fumehood_agent.counters import counters
from fumehood_agent.driver import native, protocol, setup
from fumehood_agent.driver.arena import Arena, ArenaFds
from fumehood_agent.driver.chip import Chip
from fumehood_agent.driver.handoff import Handoff
from fumehood_agent.driver.protocol import Copied, DriverTask, Layout
from fumehood_agent.rpc import Descriptor

if TYPE_CHECKING:
    from fumehood_agent.driver.arrays import Arrays
    from fumehood_agent.driver.python import PythonCalls


class KernelDriver:
    """The referee calls its public methods: `set_up`, then `attach_arena`, and then the rounds."""

    def __init__(self, task: DriverTask, chip: Chip) -> None:
        self._task = task
        self._chip = chip
        self._file, _, self._name = task.entry.partition(":")
        self._uses_torch = task.arrays == "torch"
        self._calls: Any = None
        self._weights = setup.Weights(is_reference=task.varies_weights)
        self._scope: Callable[[], AbstractContextManager[Any]] = nullcontext
        if self._file.endswith(".py"):
            self._load_python()
        else:
            self._function = native.load(self._file, self._name)

    def run_round(self, request: bytes, first: int, end: int, seed: int) -> None:
        """A round on the referee's clock, or one that is not timed."""
        if request == protocol.CALL:
            self._call(first, end, seed)
        elif request == protocol.CALL_EMPTY_PYTHON:
            self._calls.call_nothing(end)
        else:
            self._empty.prepare(first, end, seed)()
        self._chip.synchronize()

    def run_device_round(self, calls: int, seed: int, handoff: Descriptor) -> Copied:
        """A round on the buffer process's clock. With no calls it is an empty round."""
        chip = self._chip
        with Handoff(handoff) as buffers, self._scope():
            call = self._calls.prepare(0, calls, seed) if calls else None
            chip.synchronize()
            buffers.tell()  # ready
            buffers.wait()  # go
            # Switch the device to our context, so that an empty round pays for the same switches as a real one.
            chip.ping()
            chip.synchronize()
            if call:
                call()
            chip.synchronize()
            buffers.tell()  # done
            buffers.wait()  # over
        copied: Copied = self._calls.finish()
        chip.synchronize()
        return copied

    def run_handoff_only(self, handoff: Descriptor) -> None:
        """A round that does not touch the device, and so shows what the handoff alone takes."""
        with Handoff(handoff) as buffers:
            for _ in range(2):
                buffers.tell()
                buffers.wait()

    def match_weights(self, seed: int, values: Descriptor, table: Descriptor) -> dict[str, Any]:
        """Before `set_up`, if the reference has weights. Returns the fields of a `MatchReport`."""
        make = None
        if self._file.endswith(".py"):
            device = self._torch_device() if self._uses_torch else None
            make = setup.maker(self._module, self._name, self._function, values, seed, device)
        return self._weights.match(make, seed, table)._asdict()

    def take_weights(self, drawn: Descriptor) -> None:
        """Before `set_up`, if `match_weights` wanted some of the reference's."""
        self._weights.take_drawn(drawn)

    def set_up(self, seed: int, values: Descriptor) -> None:
        """Give the kernel what the problem's `setup` returned, such as weights."""
        if self._file.endswith(".py"):
            device = self._torch_device() if self._uses_torch else None
            self._function = setup.set_up_python(
                self._module, self._name, self._function, values, seed, device, self._weights
            )
        else:
            self._kept = setup.set_up_native(
                self._file, self._name, setup.load(values), self._chip, own_memory=self._task.own_memory
            )
        self._chip.synchronize()

    def attach_arena(self, layout: Layout, fds: ArenaFds) -> None:
        arena = Arena(self._chip, layout, fds)
        if arena.is_on_device:
            self._chip.ping()  # the first ping may have to compile its kernel, which must not happen in a round
        self._empty = native.NativeCalls(native.empty_function(), arena)
        if not self._file.endswith(".py"):
            self._calls = native.NativeCalls(self._function, arena)
            return
        arrays = self._arrays(arena)
        if self._uses_torch and arena.layout.heap:
            self._scope = self._chip.tensors_from(arena.base + arena.layout.size, arena.layout.heap)
        self._calls = self._python_calls(arrays, arrays)
        if self._is_interpreted and layout.strictness.guards:
            from fumehood_agent.bounds import interpreted

            interpreted.checked_accesses.add("wrote")

    def time_by_events(self, calls: int, seed: int) -> float | None:
        """A round in which each call lies between two events, after a flush. Returns their median distance."""
        chip, marks = self._chip, []

        def marked(function: Callable[..., Any]) -> Callable[..., Any]:
            def call(*arguments: Any, **options: Any) -> Any:
                chip.flush()
                start = chip.mark()
                result = function(*arguments, **options)
                marks.append((start, chip.mark()))
                return result

            return call

        self._call(0, calls, seed, marked)
        chip.synchronize()
        return None if marks[0][0] is None else statistics.median(chip.seconds_between(*pair) for pair in marks)

    def observe_call(self, observer: launches.Observer) -> Any:
        """One call, which shows whose kernels do the work."""
        return launches.observe(observer, self._chip, lambda around: self._call(0, 1, 0, around))

    def profile(self, seed: int) -> None:
        """Profile one call. The process ends afterwards, since only then does a profiler write its report."""
        chip, kernels = self._chip, []

        def profiled(function: Callable[..., Any]) -> Callable[..., Any]:
            def call(*arguments: Any, **options: Any) -> Any:
                chip.start_profile()
                result = function(*arguments, **options)
                chip.synchronize()
                kernels.extend(chip.stop_profile())
                return result

            return call

        before = counters(resource.getrusage(resource.RUSAGE_SELF))
        self._call(0, 1, seed, profiled)
        after = counters(resource.getrusage(resource.RUSAGE_SELF))
        used = {name: value if name == "peak_memory" else value - before[name] for name, value in after.items()}
        with open(f"{protocol.PROFILE_FILE}.json", "w") as file:
            json.dump({"kernels": kernels, "counters": used}, file)
        ctypes.CDLL(None).exit(0)  # which runs the exit handlers of C libraries, the profiler's among them

    def check_new_tensors(self, seed: int) -> None:
        """One call that is not timed, with guards after the tensors that a torch kernel allocates itself."""
        from fumehood_agent.bounds import new_tensors

        self._calls.release()
        new_tensors.check_call(partial(self._calls.call_on_copies, seed), self._chip.synchronize)

    def run_sanitized(self, seed: int) -> None:
        """One call for a sanitizer. The process ends afterwards, so that the sanitizer finishes its report."""
        if self._is_interpreted:
            from fumehood_agent.bounds import interpreted

            interpreted.checked_accesses.update(("read", "wrote"))
        self._calls.call_on_copies(seed)
        self._chip.synchronize()
        self._complain_of_interpreted_overrun()
        ctypes.CDLL(None).exit(0)

    @property
    def _is_interpreted(self) -> bool:
        """Whether its Triton kernels, if it has any, run in the interpreter."""
        return bool(self._task.emulation_seconds) and self._task.role == "kernel"

    def _complain_of_interpreted_overrun(self) -> None:
        if self._is_interpreted:
            from fumehood_agent.bounds import interpreted

            interpreted.complain_if_found()

    def _call(self, first: int, end: int, seed: int, around: Callable[..., Any] | None = None) -> None:
        with self._scope():
            self._calls.prepare(first, end, seed, around)()
        self._complain_of_interpreted_overrun()
        if self._task.own_memory:
            self._chip.synchronize()
            self._calls.finish()

    def _arrays(self, arena: Arena) -> "Arrays":
        from fumehood_agent.driver.arrays import Arrays

        if not self._uses_torch:
            return self._chip.arrays(arena) or Arrays(arena)
        from fumehood_agent.driver.tensors import Tensors

        return Tensors(arena)

    def _python_calls(self, inputs: Any, outputs: Any) -> "PythonCalls":
        from fumehood_agent.driver.python import PythonCalls

        if not (self._uses_torch and self._task.own_memory):
            return PythonCalls(self._function, inputs, outputs)
        from fumehood_agent.driver.device_calls import DeviceCalls

        return DeviceCalls(self._function, inputs, outputs)

    def _load_python(self) -> None:
        from fumehood_agent import extensions
        from fumehood_agent.driver import python  # numpy would be most of a C kernel's start

        if self._uses_torch:
            from fumehood_agent.driver.tensors import pin_settings

            pin_settings(tf32=self._task.tf32)
        if not self._task.emulation_seconds:  # the emulation has already done both
            if "extension" in self._task.needs:
                extensions.reuse_built(keep=False, is_emulated=False)
            if "triton" in self._task.needs:
                failures.note_triton_errors()
        self._module = python.load_module(self._file)
        self._function = python.find(self._module, self._name)

    def _torch_device(self) -> str:
        from fumehood_agent.driver.tensors import device_of

        return device_of(self._chip)
