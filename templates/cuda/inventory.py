"""That the sandbox sees the leased GPU and no other, and that the referee can share and move its memory."""

import ctypes
import os
import platform
import sys

from fumehood_agent.chips.cuda import Cuda

sys.tracebacklimit = 0
if not (leased := os.environ.get("FUMEHOOD_DEVICE")):
    print(f"the CPU ({platform.machine()}): no GPU is present or allowed")
    sys.exit()

gpu, uuid = Cuda(), ctypes.create_string_buffer(16)
gpu.call("cuDeviceGetUuid_v2", uuid, gpu.device)
if (count := gpu.result_of("cuDeviceGetCount", ctypes.c_int)) != 1 or uuid.raw.hex() != leased[4:].replace("-", ""):
    sys.exit(f"{leased} is leased, but the sandbox sees {count} GPUs, the first of them {uuid.raw.hex()}")

shared, back = gpu.allocate(128), ctypes.create_string_buffer(64)
one, other = gpu.attach(shared, 128), gpu.attach(shared, 128)
gpu.fill(one, 7, 64)
gpu.copy(one + 64, one, 64)
gpu.download(ctypes.addressof(back), other + 64, 64)
if back.raw != b"\7" * 64:
    sys.exit("what was written to shared memory did not come back")
print(f"the sandbox sees {leased} and no other GPU")
