"""The probe kernel: squares with a known answer."""

import os
import sys

import numpy as np
import pyopencl as cl
import pyopencl.array

from fumehood_agent.chips.opencl import OpenCl, find_device

SOURCE = "kernel void square(global int *values) { int i = get_global_id(0); values[i] = i * i; }"

sys.tracebacklimit = 0
leased = os.environ.get("FUMEHOOD_DEVICE", "")
if sys.argv[1] == "inventory":
    device = find_device(leased)
    print(f"{device.name}, of {device.platform.name}")
    sys.exit()
chip = OpenCl(leased)
values = cl.array.empty(chip.queue, 4096, np.int32)
if sys.argv[1] == "profiler":
    first = chip.mark()
    cl.enqueue_fill_buffer(chip.queue, values.data, np.int32(0), 0, values.nbytes)
    second = chip.mark()
    chip.synchronize()
    print(f"events timed a fill at {chip.seconds_between(first, second) * 1e6:.0f} µs")
    sys.exit()
cl.Program(chip.queue.context, SOURCE).build().square(chip.queue, values.shape, None, values.data)
if not np.array_equal(values.get(), np.arange(4096) ** 2):
    sys.exit("the squares came out wrong")
print(f"4096 squares are right on {chip.device.name}")
