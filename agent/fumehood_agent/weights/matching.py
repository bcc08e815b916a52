"""Pairs a solution's weights with the reference's, where that can be done without a guess between equals."""

import operator
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Sequence
from itertools import accumulate
from typing import Literal

from fumehood_agent.weights.table import Weight

Arrangement = Literal["reshaped", "transposed"]
Sign = Callable[[Weight], Hashable]  # weights with equal signs may be each other's. A false one says nothing
Pairs = list[tuple[int, int]]

_KINDS_OF_LAYER = {
    **dict.fromkeys(("norm", "bn", "gn", "ln", "batchnorm", "groupnorm", "layernorm", "instancenorm"), "norm"),
    **dict.fromkeys(("conv", "deconv", "convt"), "conv"),
    **dict.fromkeys(("linear", "gemm", "matmul", "fc", "dense"), "linear"),
}
_SCRATCH_WORDS = {"workspace", "scratch", "buffer", "buf", "tmp", "temp", "cache", "out", "output", "acc", "sum"}
_SCRATCH_WORDS |= {"sums", "partial", "partials", "count", "counter", "mask", "zero", "zeros", "ones", "dummy", "saved"}


def arrangement(theirs: Weight, own: Weight) -> Arrangement | None:
    """How the reference's values are put into the solution's shape. None if the shapes do not fit."""
    source, target = squeezed(theirs.shape), squeezed(own.shape)
    if theirs.count != own.count:
        return None
    is_swapped = len(source) > 1 and target == (source[1], source[0], *source[2:])
    is_named_so = not {"t", "wt", "transposed"}.isdisjoint({*own.words} - {*theirs.words})
    if is_swapped and (source != target or is_named_so):  # only its name can say that a square matrix is
        return "transposed"
    # Axes may be merged, as (out, in, k, k) into (out, in * k * k), or split.
    source_ends, target_ends = set(accumulate(source, operator.mul)), set(accumulate(target, operator.mul))
    return "reshaped" if source_ends <= target_ends or target_ends <= source_ends else None


def squeezed(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(length for length in shape if length != 1)


def _kind_of_layer(weight: Weight) -> str:
    for kind in ("Norm", "Conv", "Linear"):
        if kind in weight.layer:
            return kind.lower()
    if "gamma" in weight.name.lower() or "beta" in weight.name.lower() or weight.role in ("mean", "var"):
        return "norm"
    return next((_KINDS_OF_LAYER[word] for word in reversed(weight.words) if word in _KINDS_OF_LAYER), "")


def _name_without_numbers(weight: Weight) -> Hashable:
    """Numbers shift when a solution fuses layers. A bare `bias` may be any layer's."""
    words = tuple(word for word in weight.words if not word.isdigit())
    return words if words not in ((), ("weight",), ("bias",)) else None


def _start(weight: Weight) -> Hashable:
    return "drawn" if weight.constant is None else weight.constant


class Matching:
    """Making one matches. A row is an index in `theirs`, and an index is one in `own`."""

    def __init__(self, theirs: list[Weight], own: list[Weight], draws: Sequence[Collection[int]]) -> None:
        """`draws` has, for each own weight, the fingerprints of itself and of what it was computed from."""
        self._theirs, self._own, self._draws = theirs, own, draws
        self.pairs: Pairs = []  # a row and an index. One that joins several draws has several rows
        self._rows, self._indices = set(range(len(theirs))), set(range(len(own)))  # those that are left
        their_words, own_words = ({(w.count, word) for w in side for word in w.words} for side in (theirs, own))
        self._shared = {(count, word) for count, word in their_words & own_words if not word.isdigit()}

        for rows, indices in self._groups(lambda _: True):
            self._take(self._by_name(rows, indices))
        if self._draws_in_step(by_draws := self._by_draws()):
            self._take(by_draws)
        for sign in self._signs():
            for rows, indices in self._groups(sign):
                self._take(self._by_name(rows, indices) or self._by_order(rows, indices))
        self._take(self._by_draws())
        self._take(self._beside_their_weights())
        self._take(self._duplicates())

    def is_drawn_alike(self, row: int, index: int) -> bool:
        """If so it keeps its values, whatever the solution has made of the draw.

        The same numbers, drawn straight into the transposed shape, are another matrix.
        """
        theirs, own = self._theirs[row], self._own[index]
        if theirs.constant is not None or theirs.fingerprint not in self._draws[index]:
            return False
        return own.fingerprint != theirs.fingerprint or arrangement(theirs, own) != "transposed"

    def _signs(self) -> tuple[Sign, ...]:
        """From the surest to the weakest."""
        return (
            _name_without_numbers,
            lambda w: w.layer and (w.layer, w.name.rpartition(".")[2]),
            lambda w: w.role and _kind_of_layer(w) and (w.role, _kind_of_layer(w)),
            lambda w: len(self._shared_words(w)) > 1 and self._shared_words(w),
            lambda w: w.role and (w.role, _start(w), w.is_parameter),
            lambda w: w.role and (w.role, _start(w)),
            lambda w: w.is_parameter and (_start(w), tuple(w.shape)),
            lambda w: w.is_parameter and (_start(w),),
            lambda w: w.role and (w.role, tuple(w.shape)),
            lambda w: w.is_parameter and (tuple(w.shape),),
            lambda w: w.is_parameter,
            lambda w: w.is_needed and (_start(w),),
        )

    def _shared_words(self, weight: Weight) -> frozenset[str]:
        """Those of its name that both sides use for weights of its size."""
        return frozenset(word for word in weight.words if (weight.count, word) in self._shared)

    def _draws_in_step(self, by_draws: Pairs) -> bool:
        """If not, equal numbers say little: two weights that are drawn in the other order have each other's."""
        rows_left = any(self._theirs[row].fingerprint for row in self._rows - {row for row, _ in by_draws})
        indices_left = any(self._draws[index] for index in self._indices - {index for _, index in by_draws})
        is_contradicted = any(self._contradict(self._theirs[row], self._own[index]) for row, index in by_draws)
        return not (rows_left and indices_left) and not is_contradicted

    def _contradict(self, theirs: Weight, own: Weight) -> bool:
        """As `weight_ih` and `weight_hh` do."""
        one, other = self._shared_words(theirs), self._shared_words(own)
        return bool(one - other and other - one)

    def _take(self, pairs: Pairs) -> None:
        self.pairs += pairs
        self._rows -= {row for row, _ in pairs}
        self._indices -= {index for _, index in pairs}

    def _groups(self, sign: Sign) -> list[tuple[list[int], list[int]]]:
        """The rows and indices that are left, by their number of elements and their sign."""
        groups: dict[Hashable, tuple[list[int], list[int]]] = defaultdict(lambda: ([], []))
        for side, (weights, left) in enumerate(((self._theirs, self._rows), (self._own, self._indices))):
            for place in sorted(left):
                if key := sign(weights[place]):
                    groups[weights[place].count, key][side].append(place)
        return list(groups.values())

    def _by_name(self, rows: list[int], indices: list[int]) -> Pairs:
        """All of the rows or none, since a solution with names of its own may use one of the reference's otherwise."""
        named, pairs = defaultdict(list), []
        for index in indices:
            named[self._own[index].words].append(index)
        for row in rows:
            theirs = self._theirs[row]
            fitting = [index for index in named.pop(theirs.words, ()) if _may_be(theirs, self._own[index])]
            if len(fitting) == 1:
                pairs.append((row, fitting[0]))
            elif theirs.is_needed:
                return []
        return pairs

    def _by_order(self, rows: list[int], indices: list[int]) -> Pairs:
        """Only if both sides have equally many that could be each other's."""
        theirs, own = self._theirs, self._own
        indices = [index for index in indices if any(_may_be(theirs[row], own[index]) for row in rows)]
        rows = [row for row in rows if theirs[row].is_needed or any(_may_be(theirs[row], own[i]) for i in indices)]
        pairs = list(zip(rows, indices, strict=True)) if len(rows) == len(indices) else []
        return pairs if all(_may_be(theirs[row], own[index]) for row, index in pairs) else []

    def _by_draws(self) -> Pairs:
        by_fingerprint, pairs = defaultdict(list), []
        for row in sorted(self._rows):
            by_fingerprint[self._theirs[row].fingerprint].append(row)
        for index in sorted(self._indices):
            for rows in (by_fingerprint[fingerprint] for fingerprint in self._draws[index]):
                if rows and self.is_drawn_alike(rows[0], index):
                    pairs.append((rows.pop(0), index))  # any others are its copies, which may have their own match
        return pairs

    def _beside_their_weights(self) -> Pairs:
        """If `weight` is the reference's `gemm.weight`, then `bias` is its `gemm.bias`."""
        rows = {self._theirs[row].name: row for row in self._rows}
        indices = {self._own[index].name: index for index in self._indices}
        pairs = []
        for weight_row, weight_index in self.pairs:
            row = rows.pop(self._theirs[weight_row].name.replace("weight", "bias"), None)
            index = indices.pop(self._own[weight_index].name.replace("weight", "bias"), None)
            if row is not None and index is not None and _may_be(self._theirs[row], self._own[index]):
                pairs.append((row, index))
        return pairs

    def _duplicates(self) -> Pairs:
        """A solution may keep the reference's norm unused, and compute with a `weight` and a `bias` of its own."""
        counts, pairs = {weight.words: weight.count for weight in self._own}, []
        for index in sorted(self._indices):
            own = self._own[index]
            if not own.is_parameter or own.constant is None or not own.role:
                continue
            its_weight = tuple("weight" if word == "bias" else word for word in own.words)
            if counts.get(its_weight, own.count) != own.count:  # it is a matrix's bias, which the reference may lack
                continue
            rows = [row for row, theirs in enumerate(self._theirs) if _is_duplicate(theirs, own)]
            if len(rows) == 1 and rows[0] not in self._rows:
                pairs.append((rows[0], index))
        return pairs


def _is_duplicate(theirs: Weight, own: Weight) -> bool:
    """Whether their role, shape and start are the same, and nothing says that their layers differ."""
    if (theirs.role, squeezed(theirs.shape), theirs.constant) != (own.role, squeezed(own.shape), own.constant):
        return False
    layers, kinds = {theirs.layer, own.layer}, {_kind_of_layer(theirs), _kind_of_layer(own)}
    return len(layers - {""}) < 2 and len(kinds - {""}) < 2


def _may_be(theirs: Weight, own: Weight) -> bool:
    """What is no parameter may be scratch memory or a constant, so it must start alike, and not be named like those."""
    if not arrangement(theirs, own):
        return False
    if own.words == theirs.words:
        return True
    if own.is_statistic or not theirs.is_needed:
        return own.is_statistic and own.role == theirs.role
    if own.role in ("mean", "var") and own.role != theirs.role:
        return False
    is_scratch = not _SCRATCH_WORDS.isdisjoint(own.words) and own.role not in ("weight", "bias")
    return own.is_parameter or (_start(own) == _start(theirs) and not is_scratch)
