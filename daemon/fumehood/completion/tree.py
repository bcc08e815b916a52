"""A source file as a tree of blocks."""

import bisect
import time
import warnings
from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

from tree_sitter import Node, QueryCursor, Tree

from fumehood.completion.languages import load

MAX_SOURCE = 1 << 20
HARMLESS = 3000  # bytes: no less code can be Tangled
_MAX_DEPTH = 1000  # blocks in blocks. Each `else if` is one more
_MAX_BRACKETS = 10_000  # open at once, in strings too
_NO_BRACKETS = bytes(set(range(256)) - set(b"([{}])"))
_SECONDS = 1.5  # of CPU time. A MiB of real code takes 0.2 to 0.7
_PIECE = 1 << 12


class Tangled(Exception):
    """The code is nested too deeply. On some such code tree-sitter would take hours and gigabytes."""


class Block(NamedTuple):
    start: int
    end: int
    parent: int  # the start of the nearest block around it, or -1
    node: Node


class Outline(NamedTuple):
    blocks: list[Block]  # outer ones first
    comments: list[Node]


def _timer(seconds: float) -> Callable[..., bool]:
    end = time.thread_time() + seconds
    return lambda *_: time.thread_time() > end


def parse_within(seconds: float, data: bytes, grammar: str) -> Tree:
    brackets = data.translate(None, _NO_BRACKETS) if len(data) > _MAX_BRACKETS else b""
    if (
        len(brackets) > _MAX_BRACKETS
        and max(accumulate(1 if one in b"([{" else -1 for one in brackets)) > _MAX_BRACKETS
    ):
        raise Tangled
    parser = load(grammar).parser
    try:  # it reports its progress only when it reads by a callback
        return parser.parse(lambda at, _: data[at : at + _PIECE], progress_callback=_timer(seconds))
    except ValueError:
        parser.reset()  # or the next parse would go on with this one
        raise Tangled from None


def outline(tree: Tree, grammar: str, start: int, end: int, seconds: float | None = None) -> Outline:
    """What overlaps a stretch of the file. With `seconds` it may raise Tangled."""
    cursor = QueryCursor(load(grammar).query)
    cursor.set_byte_range(start, end)
    if seconds is None:
        found = cursor.captures(tree.root_node)
    else:
        found = cursor.captures(tree.root_node, progress_callback=(is_late := _timer(seconds)))
        if is_late():
            raise Tangled
    blocks: list[Block] = []
    around: list[Block] = []
    for first, minus_last, node in sorted(((n.start_byte, -n.end_byte, n) for n in found.get("block", ())), key=_span):
        if blocks and blocks[-1].start == first:  # a block is known by its start
            continue
        while around and around[-1].end <= first:
            around.pop()
        blocks.append(Block(first, -minus_last, around[-1].start if around else -1, node))
        around.append(blocks[-1])
        if seconds and len(around) > _MAX_DEPTH:
            raise Tangled
    return Outline(blocks, found.get("comment", []))


def _span(item: tuple[int, int, Node]) -> tuple[int, int]:
    return item[:2]


def errors(tree: Tree) -> Iterator[Node]:
    """The outermost stretches that did not parse, and the tokens that are missing."""
    pending = [tree.root_node] if tree.root_node.has_error else []
    while pending:
        node = pending.pop()
        inner = [] if node.is_error else [child for child in reversed(node.children) if child.has_error]
        pending += inner
        if not inner:
            yield node


def python_error(data: bytes) -> str | None:
    """compile() decides, and runs nothing: tree-sitter accepts nearly every wrong indentation."""
    try:
        with warnings.catch_warnings(action="ignore"):
            compile(data, "", "exec", dont_inherit=True)
    except SyntaxError as error:
        return f"line {error.lineno}: {error.msg}"
    except (ValueError, RecursionError, MemoryError, OverflowError, SystemError) as error:
        return str(error) or "it is nested too deeply"
    return None


class Source:
    def __init__(self, data: bytes, grammar: str, seconds: float | None = None) -> None:
        self.data = data
        self.grammar = grammar
        self._seconds = seconds
        self.tree = parse_within(seconds, data, grammar) if seconds else load(grammar).parser.parse(data)

    @cached_property
    def blocks(self) -> list[Block]:
        return outline(self.tree, self.grammar, 0, len(self.data) + 1, self._seconds).blocks

    @cached_property
    def errors(self) -> list[tuple[int, int]]:
        return [(node.start_byte, node.end_byte) for node in errors(self.tree)]

    @cached_property
    def sound_blocks(self) -> list[Block]:
        """Those that parse, and lie in no stretch that doesn't."""
        return [block for block in self.blocks if not block.node.has_error and not self._meets_an_error(block)]

    def _meets_an_error(self, block: Block) -> bool:
        after = bisect.bisect_left(self.errors, (block.end,))  # they are in order, and none overlap
        return after > 0 and block.start < self.errors[after - 1][1]

    def block_around(self, start: int, end: int) -> Block | None:
        """The innermost block that begins before a cut and holds all of its code."""
        removed = self.data[start:end]
        if stripped := removed.strip():
            start += len(removed) - len(removed.lstrip())
            end = start + len(stripped)
        return next((block for block in reversed(self.blocks) if block.start < start and end <= block.end), None)


def parse(data: bytes, grammar: str, path: str) -> Source:
    """A file that is seen for the first time, and may be Tangled. A header named .h is C++ if that parses better."""
    source = Source(data, grammar, _SECONDS)
    if source.errors and grammar == "c" and path.lower().endswith(".h"):
        other = Source(data, "cpp", _SECONDS)
        source = min(source, other, key=lambda one: sum(end - start + 1 for start, end in one.errors))
    _ = source.blocks
    return source
