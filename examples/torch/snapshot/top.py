"""Each row's largest value and its place, in one pass. The build compiles the extension."""

import os

import torch
from torch.utils.cpp_extension import load_inline

# Without torch/extension.h, which takes 20 s to compile.
DECLARATIONS = """
#include <pybind11/pybind11.h>
void top(uintptr_t x, long rows, long cols, uintptr_t values, uintptr_t places);
PYBIND11_MODULE(TORCH_EXTENSION_NAME, module) { module.def("top", top); }
"""
ROW = """
#include <cstdint>
DEVICE void row_top(const float *x, long row, long cols, float *values, long *places) {
    long best = 0;
    for (long i = 1; i < cols; i++) if (x[row * cols + i] > x[row * cols + best]) best = i;
    values[row] = x[row * cols + best], places[row] = best;
}
"""
ON_CPU = """
void top(uintptr_t x, long rows, long cols, uintptr_t values, uintptr_t places) {
    for (long row = 0; row < rows; row++) row_top((float *)x, row, cols, (float *)values, (long *)places);
}
"""
ON_GPU = """
__global__ void rows_top(const float *x, long rows, long cols, float *values, long *places) {
    long row = blockIdx.x * blockDim.x + threadIdx.x;
    if (row < rows) row_top(x, row, cols, values, places);
}
void top(uintptr_t x, long rows, long cols, uintptr_t values, uintptr_t places) {
    rows_top<<<(rows + 127) / 128, 128>>>((float *)x, rows, cols, (float *)values, (long *)places);
}
"""

if os.environ.get("FUMEHOOD_ARCHITECTURES"):
    sources = {"cpp_sources": DECLARATIONS, "cuda_sources": ROW.replace("DEVICE", "__device__") + ON_GPU}
else:
    sources = {"cpp_sources": DECLARATIONS + ROW.replace("DEVICE", "") + ON_CPU, "extra_cflags": ["-O2"]}
extension = load_inline("top", **sources, no_implicit_headers=True)


def top(x):
    values, places = x.new_empty(len(x)), x.new_empty(len(x), dtype=torch.int64)
    extension.top(x.data_ptr(), *x.shape, values.data_ptr(), places.data_ptr())
    return values, places
