// RMS normalisation in bfloat16. It also returns each row's scale, as a backward pass would need.
#include <cstdint>
#include <cuda_bf16.h>

using bf16 = __nv_bfloat16;
constexpr int THREADS = 256;

__global__ void normalise(const bf16 *x, const bf16 *weight, int cols, bf16 *y, float *scales) {
    __shared__ float sums[THREADS / 32];
    size_t row = size_t(blockIdx.x) * cols;
    float sum = 0;
    for (int i = threadIdx.x; i < cols; i += THREADS) sum += float(x[row + i]) * float(x[row + i]);
    for (int distance = 16; distance; distance /= 2) sum += __shfl_down_sync(~0u, sum, distance);
    if (threadIdx.x % 32 == 0) sums[threadIdx.x / 32] = sum;
    __syncthreads();
    sum = 0;
    for (float part : sums) sum += part;
    float scale = rsqrtf(sum / cols + 1e-6f);
    if (threadIdx.x == 0) scales[blockIdx.x] = scale;
    for (int i = threadIdx.x; i < cols; i += THREADS) y[row + i] = bf16(float(x[row + i]) * scale * float(weight[i]));
}

static const bf16 *weight;

// Called once, untimed, with what the problem's setup() returns. Arrays are on the GPU, and stay there.
extern "C" void rms_norm_setup(const bf16 *given) { weight = given; }

extern "C" void rms_norm(const bf16 *x, int64_t rows, int64_t cols, bf16 *y, float *scales) {
    normalise<<<rows, THREADS>>>(x, weight, cols, y, scales);
}
