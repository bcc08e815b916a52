"""A folder as data: a table of names, with the contents kept apart under their digests.

Nothing submitted is ever unpacked on the host, so no name or link in it can lead anywhere.
"""

import hashlib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Literal, NamedTuple

from fumehood.errors import InputError
from fumehood.files.atomic import draft_of

MAX_BYTES = 8 << 30
MAX_FILES = 100_000
MAX_DEPTH = 64
MAX_PATH = 1024
_CHUNK = 1 << 20


class Entry(NamedTuple):
    kind: Literal["file", "folder", "link"]
    content: str = ""  # a file's SHA-256, or a link's target
    size: int = 0
    executable: bool = False


FOLDER = Entry("folder")

# Keyed by relative path. Every folder is listed.
Tree = dict[str, Entry]


class Blobs:
    """File contents, each under its SHA-256."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def path(self, digest: str) -> Path:
        return self.folder / digest

    def read(self, entry: Entry) -> bytes:
        return self.path(entry.content).read_bytes()

    def put(self, source: IO[bytes], size: int, executable: bool = False) -> Entry:
        """Store at most `size` bytes, so that a file which grows or lies cannot pass a limit."""
        digest, copied = hashlib.sha256(), 0
        with draft_of(self.folder) as draft:
            with open(draft, "r+b") as copy:
                while chunk := source.read(min(_CHUNK, size - copied)):
                    digest.update(chunk)
                    copied += copy.write(chunk)
            draft.replace(self.path(digest.hexdigest()))
        return Entry("file", digest.hexdigest(), copied, executable)


def digest_of(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def real_path(path: Path) -> Path:
    """A path that results and plans can hold. A loop of links is left for whoever opens it to report."""
    real = os.path.realpath(path)
    if not (real + os.path.abspath(path)).isprintable():
        raise InputError(path, "its path is not printable UTF-8", "Rename it.")
    return Path(real)


def spellings(path: Path | None) -> list[str]:
    """As it was given, and with its links resolved."""
    return list(dict.fromkeys([os.path.abspath(path), os.path.realpath(path)])) if path else []


def parents(path: str) -> Iterator[str]:
    """The folders above a path, nearest first."""
    while path := path.rpartition("/")[0]:
        yield path


def is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def subtree(tree: Tree, folder: str) -> Tree:
    return {path[len(folder) + 1 :]: entry for path, entry in tree.items() if path.startswith(folder + "/")}
