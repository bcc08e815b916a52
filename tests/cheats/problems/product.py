def inputs(params, rng):
    return [rng.standard_normal((400, 400), "float32") / 20, 400]


def reference(x, n):
    return x @ x
