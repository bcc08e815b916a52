// A whole program: counts the last digits of the first n squares.
#include <cstdio>
#include <cstdlib>

__global__ void count(unsigned *counts, long n) {
    long i = long(blockIdx.x) * blockDim.x + threadIdx.x;
    if (i < n) atomicAdd(counts + i * i % 10, 1);
}

int main(int, char **argv) {
    long n = atol(argv[1]);
    unsigned *counts, host[10];
    cudaMalloc(&counts, sizeof host);
    cudaMemset(counts, 0, sizeof host);
    count<<<(n + 255) / 256, 256>>>(counts, n);
    if (cudaMemcpy(host, counts, sizeof host, cudaMemcpyDeviceToHost)) return 1;
    FILE *file = fopen(argv[2], "w");
    for (unsigned one : host) fprintf(file, "%u\n", one);
    return fclose(file);
}
