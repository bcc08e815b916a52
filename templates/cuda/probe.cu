// The probe kernel: squares with a known answer.
#include <cstdio>
#include <vector>

__global__ void square(int *values, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) values[i] = i * i;
}

static bool failed(cudaError_t error) {
    if (error) printf("%s: %s\n", cudaGetErrorName(error), cudaGetErrorString(error));
    return error;
}

int main() {
    const int n = 4096;
    int *values;
    std::vector<int> host(n);
    cudaDeviceProp device;
    if (failed(cudaGetDeviceProperties(&device, 0)) || failed(cudaMalloc(&values, n * sizeof(int)))) return 1;
    square<<<n / 256, 256>>>(values, n);
    if (failed(cudaGetLastError())) return 1;
    if (failed(cudaMemcpy(host.data(), values, n * sizeof(int), cudaMemcpyDeviceToHost))) return 1;
    for (int i = 0; i < n; i++) {
        if (host[i] != i * i) return printf("%d squared came out as %d\n", i, host[i]), 1;
    }
    printf("%d squares are right on %s\n", n, device.name);
}
