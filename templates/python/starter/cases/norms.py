import numpy as np


def inputs(params, rng):
    """Called anew for every call of the kernel. Draw every value from `rng`, a numpy Generator."""
    return [rng.standard_normal((params["rows"], params["cols"]), "float32")]


def reference(x):
    """The right answer, and the time to beat."""
    return np.linalg.norm(x, axis=1)
