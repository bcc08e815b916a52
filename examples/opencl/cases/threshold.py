import numpy as np


def setup(params, rng):
    return [rng.uniform(0.5, 2, params["cols"]).astype("float32")]


def inputs(params, rng):
    x = rng.standard_normal((params["rows"], params["cols"]), "float32").astype("float16")
    return [x, float(np.float32(rng.random()))]


class reference:
    def __init__(self, gains):
        self.gains = gains

    def __call__(self, x, limit):
        scaled = x * self.gains
        return scaled, (scaled > limit).sum(axis=1, dtype="int32")


def bytes_moved(params):
    return 6 * params["rows"] * params["cols"]
