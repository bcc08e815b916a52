"""Files on their way between two hosts, a few megabytes at a time."""

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_SIZE = 4 << 20
_PER_FILE = 1024  # what a name counts for


class Parcel(NamedTuple):
    pieces: list[tuple[str, bytes, bool]]  # a file's name, its next bytes, and whether they are its last
    is_last: bool


def pack(folder: Path, names: Iterable[str]) -> Iterator[Parcel]:
    """In order. A name may be a folder's, or missing."""
    pieces, room = [], _SIZE
    for name in _files(folder, names):
        with open(folder / name, "rb") as file:
            left = os.fstat(file.fileno()).st_size
            while True:
                data = file.read(min(left, _SIZE))
                left, room = left - len(data) if data else 0, room - len(data) - _PER_FILE
                pieces.append((name, data, not left))
                if room <= 0:
                    yield Parcel(pieces, False)
                    pieces, room = [], _SIZE
                if not left:
                    break
    yield Parcel(pieces, True)


def unpack(parcel: Parcel, folder: Path, draft: Path) -> None:
    """A file grows in `draft`, so that it appears whole or not at all."""
    for name, data, is_last in parcel.pieces:
        with open(draft, "ab") as file:
            file.write(data)
        if is_last:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            draft.replace(folder / name)


def discard(folder: Path, names: Iterable[str]) -> None:
    for name in names:
        with suppress(FileNotFoundError):
            (shutil.rmtree if os.path.isdir(folder / name) else os.unlink)(folder / name)


def _files(folder: Path, names: Iterable[str]) -> Iterator[str]:
    for name in names:
        if (folder / name).is_dir():
            yield from _files(folder, (f"{name}/{inner}" for inner in os.listdir(folder / name)))
        elif (folder / name).exists():
            yield name
