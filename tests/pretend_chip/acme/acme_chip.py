"""Its addresses have a high bit set, so that any use of one as a host pointer crashes."""

import ctypes
import mmap
import os
import time

from fumehood_agent.chips import Chip

TAG = 1 << 62


class Acme(Chip):
    def __init__(self):
        self.mapped = []

    def allocate(self, size):
        os.ftruncate(fd := os.memfd_create("acme"), size)
        return fd

    def attach(self, fd, size):
        self.mapped.append(mmap.mmap(fd, size))
        return ctypes.addressof(ctypes.c_char.from_buffer(self.mapped[-1])) | TAG

    def copy(self, destination, source, size):
        assert (destination | source | size) % 16 == 0
        super().copy(destination ^ TAG, source ^ TAG, size)

    def fill(self, address, byte, size):
        super().fill(address ^ TAG, byte, size)

    def upload(self, address, host_address, size):
        super().upload(address ^ TAG, host_address, size)

    def download(self, host_address, address, size):
        super().download(host_address, address ^ TAG, size)

    def tensor(self, address, size):
        return super().tensor(address ^ TAG, size)

    def mark(self):
        return time.perf_counter()

    def seconds_between(self, first, second):
        return second - first


def make_chip(device):
    assert os.environ["ACME_NODE"].endswith(device)
    return Acme()
