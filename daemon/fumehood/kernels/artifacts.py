"""Saves a case's files, but never so many that other cases find the disk full."""

import os
import shutil
from pathlib import Path

from fumehood.files.tree import Tree, parents
from fumehood.sandbox.workspace import Workspace, room_for

_TRIFLE = 64 << 10
_MOST_RESERVE = 4 << 30


def save(workspace: Workspace, files: Tree, folder: Path) -> None:
    """All of the plain `files`, or none. No verdict depends on them."""
    if folder.exists():  # from an attempt that a harness fault cut short
        shutil.rmtree(folder)
    folder.mkdir()
    for path in files if _fit(files, folder) else ():
        if any(parents(path)):
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
        with workspace.open(path) as source, open(folder / path, "wb") as copy:
            shutil.copyfileobj(source, copy)


def _fit(files: Tree, folder: Path) -> bool:
    folders = len({parent for path in files for parent in parents(path) if parent})
    return has_room(folder, room_for(files) + folders * 4096, len(files) + folders)


def has_room(folder: Path, size: int, files: int) -> bool:
    """Whether they leave a tenth of the disk's bytes and of its inodes free. Of a large disk, less will do."""
    if size <= _TRIFLE:
        return True
    disk = os.statvfs(folder)
    has_inodes = not disk.f_files or disk.f_favail - files >= min(disk.f_files // 10, 1_000_000)
    return has_inodes and disk.f_bavail * disk.f_frsize - size >= min(
        disk.f_blocks * disk.f_frsize // 10, _MOST_RESERVE
    )
