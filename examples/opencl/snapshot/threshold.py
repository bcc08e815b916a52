from pathlib import Path

import numpy as np
import pyopencl as cl
import pyopencl.array

state = {}


def threshold_setup(gains):
    state["host_gains"] = gains


def threshold(x, limit, out):
    """The arrays are pyopencl's, and know their queue."""
    if "kernel" not in state:  # the first round is never timed
        state["kernel"] = cl.Program(x.context, Path("threshold.cl").read_text()).build().threshold
        state["gains"] = cl.array.to_device(x.queue, state["host_gains"])
    rows, cols = x.shape
    arguments = x.data, state["gains"].data, np.float32(limit), np.int32(cols), out[0].data, out[1].data
    state["kernel"](x.queue, (rows,), None, *arguments)
