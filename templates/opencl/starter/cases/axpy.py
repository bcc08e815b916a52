def inputs(params, rng):
    """Called anew for every call of the kernel. Draw every value from `rng`, a numpy Generator."""
    x, y = rng.standard_normal((2, params["n"]), "float32")
    return [rng.random(), x, y, params["n"]]


def reference(a, x, y, n):
    """The right answer, and the time to beat."""
    return a * x + y
