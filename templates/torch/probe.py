"""The probe kernel: a matrix product with a known answer."""

import os
import sys

import torch

sys.tracebacklimit = 0
device = "cuda" if "FUMEHOOD_DEVICE" in os.environ else "cpu"
if device == "cuda" and not torch.version.cuda:
    sys.exit(f"torch {torch.__version__} was built without CUDA")
rows = torch.arange(64.0 * 64, device=device).reshape(64, 64)
if not torch.equal((rows @ torch.ones_like(rows))[:, 0], rows.sum(dim=1)):
    sys.exit("a matrix product came out wrong")
where = torch.cuda.get_device_name() if device == "cuda" else "the CPU"
print(f"a matrix product in torch {torch.__version__} is right on {where}")
