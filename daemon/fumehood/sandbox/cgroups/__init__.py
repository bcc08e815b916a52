"""A cgroup for each sandbox's command, v1 or v2, wherever the host grants one.

`cgroup` reads what the kernel has counted in one. `maker` makes them, beneath this process's own cgroup, and `janitor`
removes those of a process that was killed. Under Docker the engine makes the cgroup, and it is only read.
"""
