#include <cstdint>

__global__ void kernel(float a, const float *x, const float *y, int64_t n, float *out) {
    int64_t i = int64_t(blockIdx.x) * blockDim.x + threadIdx.x;
    if (i < n) out[i] = a * x[i] + y[i];
}

// The inputs in order, then the output. The arrays are on the GPU already.
extern "C" void axpy(double a, const float *x, const float *y, int64_t n, float *out) {
    kernel<<<(n + 255) / 256, 256>>>(a, x, y, n, out);
}
