"""The random generators that a problem file draws from."""

import random
import sys

import numpy as np


def seeded(seed: list[int]) -> np.random.Generator:
    """It seeds the global generators too, since a candidate from the same warm parent knows their first state."""
    others = np.random.default_rng([*seed, 1]).integers(2**32, size=8)
    np.random.seed(others[:4])
    random.seed(others[4:].tobytes())
    if torch := sys.modules.get("torch"):
        torch.manual_seed(int(np.random.default_rng([*seed, 2]).integers(2**63)))
    return np.random.default_rng(seed)
