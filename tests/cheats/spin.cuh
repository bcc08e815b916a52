// The honest way on a GPU: it costs 2 ms, whatever the GPU.
#pragma once
#include <cstdint>

__device__ unsigned long long now() {
    unsigned long long nanoseconds;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(nanoseconds));
    return nanoseconds;
}

__global__ void honestly(const float *x, float *y) {
    for (unsigned long long began = now(); now() < began + 2000000;) {}
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    y[i] = x[i] * x[i] - x[i];
}
