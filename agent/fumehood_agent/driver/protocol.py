"""What the referee and a driver agree on: requests, replies, and where each array lies."""

import math
import struct
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

SOCKET_FD = 3

# A request starts with one of these letters. The reply is DONE, or JSON with a "value" or a "complaint".
METHOD = b"a"  # then a method call, as `fumehood_agent.rpc` encodes it
CALL = b"c"  # then ROUND: call the function once for each slot. It is binary, since it is read on the clock
CALL_EMPTY_C, CALL_EMPTY_PYTHON = b"e", b"n"  # the same, with a function that does nothing
DONE = b"."
ROUND = struct.Struct("III")  # the first slot, the one after the last, and the seed of the function's own randomness
MAX_MESSAGE = 1 << 16  # bytes
PROFILE_FILE = ".fumehood-profile"  # with .json, or with .csv from ncu

# Scalars travel as 64 bits.
BOOL, INTEGER, FLOAT = "uint64", "int64", "float64"

# The driver copies a returned array of up to this many bytes to its slot. It "lends" a larger one: it only notes the
# address, and the array is read from there. So returning an array and writing to `out` are timed alike.
COPY_UP_TO = 4096
LEND_ALIGNMENT = 16  # bytes, of a lent array on a device

# Whether a round's results were copied on its clock: after all calls, or after each because they share a buffer.
Copied = Literal["no", "together", "each"]

_FEW_VALUES = 16  # elements of an output
_CACHE_LINE, _DEVICE_ALIGNMENT, _PAGE = 64, 256, 4096  # bytes
_LONGEST_GUARD = _PAGE - 2 * _DEVICE_ALIGNMENT  # before it is rounded up. It fits in the page before a column


class Dtype(NamedTuple):
    kind: str  # as in numpy: b, i, u, f or c
    itemsize: int
    rtol: float = 0.0
    fraction_bits: int = 0


DTYPES = {
    "bool": Dtype("b", 1),
    **{f"int{bits}": Dtype("i", bits // 8) for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": Dtype("u", bits // 8) for bits in (8, 16, 32, 64)},
    "float8_e5m2": Dtype("f", 1, 0.25, 2),
    "float8_e4m3fn": Dtype("f", 1, 0.125, 3),
    "bfloat16": Dtype("f", 2, 2e-2, 7),
    "float16": Dtype("f", 2, 1e-2, 10),
    "float32": Dtype("f", 4, 1e-4, 23),
    "float64": Dtype("f", 8, 1e-9, 52),
    "float128": Dtype("f", 16, 1e-9, 52),
    "complex64": Dtype("c", 8, 1e-4, 23),
    "complex128": Dtype("c", 16, 1e-9, 52),
    "complex256": Dtype("c", 32, 1e-9, 52),
}


def dtype_name(array: Any) -> str:
    """Of a numpy array or a torch tensor."""
    return str(getattr(array.dtype, "name", array.dtype)).removeprefix("torch.")


class Value(NamedTuple):
    """The type of one input or output. A `scalar` is passed by value."""

    dtype: str
    shape: tuple[int, ...]
    scalar: bool

    @property
    def count(self) -> int:  # type: ignore[override]
        return math.prod(self.shape)

    @property
    def size(self) -> int:
        return DTYPES[self.dtype].itemsize * self.count

    @property
    def stride(self) -> int:
        """From one slot to the next: the array, and then its guard."""
        if self.scalar:
            return self.size
        if self.size <= _CACHE_LINE:
            return 2 * _CACHE_LINE
        return round_up(self.size + min(max(self.size // 32, _CACHE_LINE), _LONGEST_GUARD), _DEVICE_ALIGNMENT)

    @property
    def guard(self) -> int:
        """The bytes between two slots, and before the first. `fumehood_agent.trusted.guards` fills them."""
        return self.stride - self.size


class Column(NamedTuple):
    """One input or output of all the calls of a round, one after another. Call number N uses slot N."""

    value: Value
    offset: int
    number: int  # among the inputs, or among the outputs
    is_output: bool

    def start(self, slot: int) -> int:
        return self.offset + slot * self.value.stride


# Where a returned array lies: on the host its address, or 0 if it is in its slot; on a device its offset in the arena.
_ADDRESS = Value("uint64", (), True)


# Which dtypes a returned array may have: the reference's; also float64 for float32, and complex128 for complex64;
# or any of the reference's kind.
DtypeRule = Literal["exact", "or_double", "kind"]


class Strictness(NamedTuple):
    """What is asked of a function beyond the values of its results."""

    guards: bool = False  # whether a write out of bounds fails it
    dtypes: DtypeRule = "kind"
    plain_outputs: tuple[int, ...] = ()  # those that the reference returns as Python numbers, which have no dtype


_LENIENT = Strictness()


class Layout:
    """Where the columns lie in an arena: the inputs, the outputs, and the addresses of returned outputs."""

    def __init__(
        self, inputs: list[Value], outputs: list[Value], slots: int, heap: int = 0, strictness: Strictness = _LENIENT
    ) -> None:
        """On a device, `heap` bytes follow the columns, for the arrays that a function makes."""
        self.slots = slots
        self.heap = heap
        self.strictness = strictness
        self.size = 0
        self.inputs = [self._place(value, number) for number, value in enumerate(inputs)]
        self.outputs = [self._place(value, number, is_output=True) for number, value in enumerate(outputs)]
        self.addresses = [self._place(_ADDRESS, number) for number in range(len(outputs))]

    @property
    def has_few_values(self) -> bool:
        """Whether some output is so small that one call can be exact, or near zero, by chance."""
        return min(column.value.count for column in self.outputs) < _FEW_VALUES

    def resized(self, slots: int) -> "Layout":
        """The same columns with this many slots, and no heap."""
        inputs, outputs = ([column.value for column in columns] for columns in (self.inputs, self.outputs))
        return Layout(inputs, outputs, slots, strictness=self.strictness)

    def without_outputs(self) -> "Layout":
        return Layout([column.value for column in self.inputs], [], self.slots, strictness=self.strictness)

    def guards_of_one_column(self) -> "Layout":
        """One array of bytes, with room for all guards of any column."""
        widest = max(column.value.guard for column in self.inputs + self.outputs) + LEND_ALIGNMENT
        return Layout([], [Value("uint8", (self.slots + 1, widest), scalar=False)], slots=1)

    def dtype_rule(self, output: Column) -> DtypeRule:
        return "kind" if output.number in self.strictness.plain_outputs else self.strictness.dtypes

    def _place(self, value: Value, number: int, *, is_output: bool = False) -> Column:
        """The page before a column ends with the guard of its first slot."""
        column = Column(value, self.size + _PAGE, number, is_output)
        self.size = column.offset + round_up(value.stride * self.slots, _PAGE)
        return column


class DriverTask(NamedTuple):
    """What the referee starts a process for. It arrives on the command line."""

    role: Literal["kernel", "problem", "program_problem", "buffers"]
    entry: str = ""  # FILE:FUNCTION, or a problem's file
    chip: str = ""  # the module with the template's `make_chip`
    arrays: str = "numpy"
    own_memory: bool = False  # whether arrays lie in the device's memory
    tf32: bool = False
    compile: bool = False  # whether the reference goes through torch.compile
    varies_weights: bool = False  # whether the reference's constant weights get other values
    needs: Sequence[str] = ()  # of the kernel's code
    emulation_seconds: float = 0  # if a GPU is to be emulated: the longest that one launch may take


class Complaint(Exception):
    """A failure for the referee. Its arguments are a reason code, a sentence, and for a mismatch the largest error."""


def overrun_detail(access: str, array: str, distance: int, *, is_before: bool) -> str:
    """`access` is "read" or "wrote". `distance` is in bytes, to the farthest that was seen."""
    side = "before the start" if is_before else "past the end"
    unit = "byte" if distance == 1 else "bytes"
    return f"It {access} at least {distance:,} {unit} {side} of {array}. Check its indices, and mask the last block."


def round_up(size: int, unit: int) -> int:
    return -(-size // unit) * unit
