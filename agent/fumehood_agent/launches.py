"""Observes which kernels one call launches. It runs in the candidate's process, which can forge all of it."""

import sys
from collections.abc import Callable
from typing import Any, Literal

from fumehood_agent.driver.chip import Chip

Observer = Literal["trace", "dataflow"]

_TRANSFERS = ("Memcpy ", "Memset ")  # how torch's profiler names what is no kernel
# A reply must fit in one message.
_MOST_KERNELS, _LONGEST_NAME = 100, 300


def observe(observer: Observer, chip: Chip, make_call: Callable[[Callable[..., Any]], None]) -> Any:
    """`make_call` calls the kernel once, wrapped by its argument. None if the call cannot be observed."""
    seen = []

    def around(function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any, **options: Any) -> Any:
            if observer == "trace":
                result, found = _traced(chip, lambda: function(*arguments, **options))
            else:
                from fumehood_agent.dataflow import follow

                result, found = follow(lambda: function(*arguments, **options), options.get("out"))
            seen.append(found)
            return result

        return call

    try:
        make_call(around)
    except Exception:  # the kernel has passed its checks unobserved, so this may be the observer's fault
        return None
    return seen[0]


def _traced(chip: Chip, call: Callable[[], Any]) -> tuple[Any, dict[str, float]]:
    """The call's result, and the seconds of each kernel on the device."""
    torch: Any = sys.modules.get("torch")
    if torch and chip.torch_device == "cuda" and torch.cuda.is_initialized():
        # Unlike ncu, it needs no right to the GPU's counters. It also lists the kernels that a CUDA graph replays.
        with torch.autograd.profiler.profile(use_device="cuda", use_kineto=True, use_cpu=False) as profile:
            result = call()
            chip.synchronize()
        events = (event for event in profile.function_events if event.device_type == torch.autograd.DeviceType.CUDA)
        launches = [(event.name, event.time_range.elapsed_us() / 1e6) for event in events]
    else:
        chip.start_profile()
        result = call()
        chip.synchronize()
        launches = [(launch["name"], launch["seconds"]) for launch in chip.stop_profile()]
    seconds: dict[str, float] = {}
    for name, spent in launches:
        if not name.startswith(_TRANSFERS):
            seconds[name[:_LONGEST_NAME]] = seconds.get(name[:_LONGEST_NAME], 0) + spent
    return result, dict(sorted(seconds.items(), key=lambda pair: -pair[1])[:_MOST_KERNELS])
