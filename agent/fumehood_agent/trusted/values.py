"""Reads numpy arrays and torch tensors alike, a block or a sample at a time, wherever they lie."""

import sys
from typing import Any

import numpy as np

from fumehood_agent.driver.protocol import DTYPES, dtype_name

# In elements. Temporaries stay in cache, or keep a device busy, and memory stays flat for any size.
_HOST_BLOCK, _DEVICE_BLOCK = 1 << 16, 1 << 24
_SAMPLE = 4096  # elements


def is_tensor(value: Any) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def kind_of(value: Any) -> str:
    """Numpy's letter for an array's type, such as f for floats. Empty for anything else."""
    is_array = isinstance(value, np.ndarray) or is_tensor(value)
    return DTYPES[dtype_name(value)].kind if is_array and dtype_name(value) in DTYPES else ""


def library_of(array: Any) -> Any:
    return np if isinstance(array, np.ndarray) else sys.modules["torch"]


def widened(array: Any) -> Any:
    """As floats of at least 32 bits, which can be subtracted."""
    xp, dtype = library_of(array), DTYPES[dtype_name(array)]
    if dtype.kind in "fc" and dtype.itemsize >= 4:
        return array
    array, wide = array.view(xp.uint8) if dtype.kind == "b" else array, xp.float32 if dtype.kind == "f" else xp.float64
    return array.astype(wide) if xp is np else array.to(wide)


def on_host(array: Any) -> Any:
    return array if isinstance(array, np.ndarray) else array.detach().cpu().numpy()


def beside(array: Any, values: Any) -> Any:
    """The numpy array `values`, in the library and on the device of `array`."""
    return values if isinstance(array, np.ndarray) else sys.modules["torch"].from_numpy(values).to(array.device)


def blocks_of(flat: Any) -> list[slice]:
    step = _HOST_BLOCK if isinstance(flat, np.ndarray) else _DEVICE_BLOCK
    return [slice(start, start + step) for start in range(0, len(flat), step)]


def sample_step(count: int, size: int = _SAMPLE) -> int:
    """It is odd, so that a sample does not stay in one column."""
    return max(1, count // size) | 1


def sample_of(flat: Any, start: int = 0) -> Any:
    """A few thousand of its values, in numpy."""
    return on_host(widened(flat[start :: sample_step(len(flat))]))


def values_at(array: Any, places: list[int]) -> Any:
    """In numpy, by flat index."""
    flat, index = array.reshape(-1), np.array(places, np.int64)
    if is_tensor(flat) and dtype_name(flat) in ("uint16", "uint32", "uint64"):  # which torch cannot index
        flat = widened(flat)
    return on_host(widened(flat[beside(flat, index)]))


def has_nan(array: Any) -> bool:
    return "nan" in non_finite_kinds(array)


def non_finite_kinds(array: Any) -> set[str]:
    """Which of "nan", "inf" and "-inf" it holds."""
    found: set[str] = set()
    if kind_of(array) not in ("f", "c"):
        return found
    flat, xp = array.reshape(-1), library_of(array)
    for block in blocks_of(flat):
        if not (finite := xp.isfinite(values := widened(flat[block]))).all():
            others = values[~finite]
            tests = {"nan": xp.isnan(others), "inf": xp.isinf(others) & (others.real > 0), "-inf": others.real < 0}
            found |= {name for name, passed in tests.items() if passed.any()}
    return found


def subscript(index: int, shape: tuple[int, ...]) -> str:
    return str([int(i) for i in np.unravel_index(index, shape)]) if shape else ""
