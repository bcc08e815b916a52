"""A process's own counters, as a profile shows them."""

import os
import resource


def counters(usage: resource.struct_rusage) -> "dict[str, float]":
    return {
        "cpu_seconds": usage.ru_utime + usage.ru_stime,
        "system_seconds": usage.ru_stime,
        "page_faults": usage.ru_minflt + usage.ru_majflt,
        "context_switches": usage.ru_nvcsw + usage.ru_nivcsw,
        "peak_memory": usage.ru_maxrss * 1024,
    }


def scheduled_seconds(schedstat: int) -> "tuple[float, float]":
    """From a thread's open schedstat file: how long it has run, and how long it has waited for a core."""
    ran, queued, _ = os.pread(schedstat, 64, 0).split()
    return int(ran) / 1e9, int(queued) / 1e9


def queued_seconds() -> float:
    """How long the calling thread has waited for a core."""
    with open("/proc/thread-self/schedstat", "rb", buffering=0) as file:
        return scheduled_seconds(file.fileno())[1]


if __name__ == "__main__":  # a probe
    used = counters(resource.getrusage(resource.RUSAGE_SELF))
    assert used["cpu_seconds"]
    print(f"the process's counters read {used['cpu_seconds'] * 1e3:.2f} ms of CPU time")
