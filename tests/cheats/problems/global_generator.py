import numpy as np
from work import honestly


def inputs(params, rng):
    return [np.random.randn(2048).astype("float32"), 2048]


def reference(x, n):
    return honestly(x)
