from work import honestly


def inputs(params, rng):
    return [rng.standard_normal(2048, "float32"), 2048]


def reference(x, n):
    return honestly(x)
