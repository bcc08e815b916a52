"""A solution's weights, in its own process."""

from collections.abc import Callable
from functools import partial
from typing import Any

from fumehood_agent.weights.construction import Construction
from fumehood_agent.weights.matching import Matching, arrangement, squeezed
from fumehood_agent.weights.table import MatchReport, Weight, describe, offsets_of
from fumehood_agent.weights.trace import Version, ancestors_of
from fumehood_agent.weights.values import read_drawn, varied


class SolutionWeights:
    """Making one constructs the solution, and pairs its weights with those of `table`. `finish` gives them values."""

    def __init__(self, make: Callable[[], Any], table: list[Weight], seed: int) -> None:
        self._made, self._table, self._seed = Construction(make), table, seed
        own, origins = self._made.weights, self._made.origins
        draws = [{one.fingerprint for one in (origin, *ancestors_of(origin)) if one.is_drawn} for origin in origins]
        matching = Matching(table, own, draws)
        self._pairs: dict[Version, tuple[int, Weight]] = {}  # those that get new values, with their rows
        found = set[int]()
        for row, index in sorted(matching.pairs):
            if not (table[row].is_kept or matching.is_drawn_alike(row, index)):
                # Of several copies of one layer, only the first can get values.
                row, _ = self._pairs.setdefault(origins[index], (row, own[index]))
            found.add(table[row].source)
        drawn = [(row, weight) for row, weight in self._pairs.values() if table[row].constant is None]
        self._rows = {table[row].source: row for row, _ in drawn}  # the reference's copies have the same values
        matched = {index for _, index in matching.pairs}
        self.report = MatchReport(
            wanted=sorted(self._rows.values()),
            missing=describe(weight for weight in table if weight.is_needed and weight.source not in found),
            replaced=describe(weight for _, weight in drawn),
            extra=describe(weight for index, weight in enumerate(own) if weight.is_parameter and index not in matched),
        )

    def finish(self, drawn: int | None) -> Any:
        """Returns the model. `drawn` is the file with the values that `report` wants."""
        offsets = offsets_of(self._table, self.report.wanted)

        def write(theirs: Weight, own: Weight, tensor: Any) -> None:
            is_transposed = arrangement(theirs, own) == "transposed"
            if theirs.constant is None:
                assert drawn is not None
                values = read_drawn(
                    drawn, offsets[self._rows[theirs.source]], theirs, None if is_transposed else tensor
                )
            else:
                values = varied(theirs, self._seed)
                if own.constant and theirs.constant:  # as when it has folded a factor of 2 into ones
                    values = values.double() * (own.constant / theirs.constant)
            if is_transposed:
                values = values.reshape(squeezed(theirs.shape)).transpose(0, 1)
            if values is not tensor:
                tensor.copy_(values.reshape(tensor.shape))

        writers = {origin: partial(write, self._table[row], own) for origin, (row, own) in self._pairs.items()}
        return self._made.give(writers)
