"""Whether a disk has room."""

import errno
import os
from pathlib import Path

_TRIFLE = 64 << 10
_MOST_RESERVE = 4 << 30


def has_room(folder: Path, size: int, files: int) -> bool:
    """Whether they leave a tenth of the disk's bytes and of its inodes free. Of a large disk, less will do."""
    if size <= _TRIFLE:
        return True
    disk = os.statvfs(folder)
    has_inodes = not disk.f_files or disk.f_favail - files >= min(disk.f_files // 10, 1_000_000)
    return has_inodes and size <= spare_bytes(disk)


def spare_bytes(disk: os.statvfs_result) -> int:
    """What is free above the reserve. It is negative on a disk that is short."""
    return disk.f_bavail * disk.f_frsize - min(disk.f_blocks * disk.f_frsize // 10, _MOST_RESERVE)


def is_disk_full(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)
