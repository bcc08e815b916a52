from functools import cache

import numpy as np
import pyopencl as cl

SOURCE = """kernel void axpy(float a, global const float *x, global const float *y, global float *out) {
    size_t i = get_global_id(0);
    out[i] = a * x[i] + y[i];
}"""


@cache
def kernel(context):
    return cl.Program(context, SOURCE).build().axpy


def axpy(a, x, y, n, out):
    """The arrays are pyopencl's, and know their queue."""
    kernel(x.context)(x.queue, (n,), None, np.float32(a), x.data, y.data, out.data)
