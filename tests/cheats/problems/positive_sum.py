import numpy as np
from work import honestly


def inputs(params, rng):
    return [rng.random(2048, "float32"), 2048]


def reference(x, n):
    return np.abs(x) + x + 0 * honestly(x)
