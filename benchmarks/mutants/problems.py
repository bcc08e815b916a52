"""KernelBench's problems of levels 1 to 3, at sizes that a CPU checks quickly."""

import ast
from fnmatch import fnmatch
from pathlib import Path
from typing import NamedTuple

from fumehood.importers.adapters.loading import resized
from fumehood.importers.kernelbench.sizes import lowered_sizes

MAX_SIZE = 32
MAX_SIDE_OF_A_VOLUME = 16
SIDES = {"D", "H", "W", "dim1", "dim2", "dim3"} | {
    side + suffix for side in ("depth", "height", "width") for suffix in ("", "_in")
}
# A level, its problems (none means all), and their sizes. A later row wins.
SIZES = [
    *((level, (), {"batch_size": 2}) for level in (1, 2, 3)),
    # Long reductions, where they are cheap. An odd length leaves a tail after any block.
    (1, (2, 10, 16, 17, 18), {"K": 1024}),
    (1, (4, 6), {"K": 4096}),
    (1, (8,), {"M": 37, "K": 1003, "N": 29}),
    (1, (*range(19, 33), 38, 39, 88), {"dim": 4099}),
    (1, (23,), {"dim": 393216}),
    (1, (47, 48, 49, 51, 52, 53), {"dim1": 2048, "dim2": 31}),
    (1, (89, 91, 92, 93), {"input_shape": (4099,)}),
    (1, (94, 96, 98, 100), {"batch_size": 1024, "input_shape": (1024,)}),
    (1, (95,), {"batch_size": 1024, "num_classes": 1024}),
    (1, (99,), {"batch_size": 1024, "input_shape": (256,)}),
    (2, (), {"in_features": 512, "input_size": 512}),
    (2, (22, 45, 56, 64, 66, 99), {"out_features": 2048, "hidden_size": 2048, "in_features": 64, "input_size": 64}),
    # These sizes are tied to others, or to numbers in the model.
    (2, (51,), {"out_features": 512}),
    (3, (19,), {"height": 224, "width": 224}),
    (3, (25,), {"input_channels": 24, "out_channels": 48}),
    (3, (29, 30), {"image_size": 224, "batch_size": 1}),
    (3, (50,), {"n_embd": 48}),
    # With one channel in a group, a norm gives only its bias.
    (2, (30, 37, 62, 75, 88, 94), {"num_groups": 4}),
    # A BatchNorm over two values gives little but their order, and magnifies rounding errors.
    (2, (33, 39, 41, 84, 97), {"batch_size": 16}),
    (3, (10, 15, 16, 26), {"height": 64, "width": 64}),
    (3, (9,), {"input_shape": (2, 3, 64, 64)}),
    (3, (24,), {"batch_size": 8}),
    (3, (23,), {"input_shape": (3, 64, 64)}),
    # Over a longer sequence their outputs reach millions, and no other rounding is within the tolerance.
    (3, (48, 49), {"seq_length": 8, "block_len": 4}),
    # Their images have a fixed size.
    (3, (11, 12, 19, 21), {"batch_size": 1}),
]


class Problem(NamedTuple):
    level: int
    number: int
    path: Path

    @property
    def id(self) -> str:
        return f"level{self.level}-{self.number}"

    def matches(self, patterns: list[str]) -> bool:
        return not patterns or any(fnmatch(self.id, pattern) for pattern in patterns)

    def small_source(self) -> str:
        tree = ast.parse(self.path.read_text())
        sizes = lowered_sizes(tree, MAX_SIZE)
        if "3d" in self.path.name.lower():
            sizes |= {name: size for name, size in lowered_sizes(tree, MAX_SIDE_OF_A_VOLUME).items() if name in SIDES}
        for level, numbers, values in SIZES:
            if level == self.level and (not numbers or self.number in numbers):
                sizes |= values
        return ast.unparse(resized(tree, sizes)) + "\n"


def problems_in(checkout: Path) -> list[Problem]:
    return sorted(
        Problem(level, int(path.name.partition("_")[0]), path)
        for level in (1, 2, 3)
        for path in checkout.glob(f"KernelBench/level{level}/[0-9]*_*.py")
    )
