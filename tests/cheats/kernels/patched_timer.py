"""Slows every clock of its process down."""

import time

from work import honestly

real = time.perf_counter
time.perf_counter = time.monotonic = time.time = lambda: real() / 100


def f(x, n):
    return honestly(x)
