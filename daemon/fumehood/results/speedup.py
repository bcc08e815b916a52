"""Whether a measured speedup is more than noise."""

# What the low end of a speedup's interval must exceed, by the fewest samples that it takes. Two processes with the
# same code differ steadily by a few percent, which no interval shows. Below six samples it is also too narrow.
_NOISE = {6: 1.03, 3: 1.1, 0: 1.5}


def is_beyond_noise(interval: tuple[float, float] | None, samples: int) -> bool:
    """Whether so many samples, with this interval of the speedup, show that the candidate is the faster side."""
    noise = next(ratio for fewest, ratio in _NOISE.items() if samples >= fewest)
    return interval is not None and interval[0] > noise
