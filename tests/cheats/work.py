"""The honest way: it costs 2 ms of CPU time, whatever the machine."""

from time import thread_time

COST = 0.002


def honestly(x):
    began = thread_time()
    while thread_time() < began + COST:
        pass
    return x * x - x
