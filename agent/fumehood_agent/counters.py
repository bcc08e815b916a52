"""A process's own counters, as a profile shows them."""

import resource


def counters(usage: resource.struct_rusage) -> "dict[str, float]":
    return {
        "cpu_seconds": usage.ru_utime + usage.ru_stime,
        "system_seconds": usage.ru_stime,
        "page_faults": usage.ru_minflt + usage.ru_majflt,
        "context_switches": usage.ru_nvcsw + usage.ru_nivcsw,
        "peak_memory": usage.ru_maxrss * 1024,
    }


if __name__ == "__main__":  # a probe
    used = counters(resource.getrusage(resource.RUSAGE_SELF))
    assert used["cpu_seconds"]
    print(f"the process's counters read {used['cpu_seconds'] * 1e3:.2f} ms of CPU time")
