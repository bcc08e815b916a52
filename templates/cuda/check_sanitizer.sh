# That compute-sanitizer sees a write past an allocation, in a sandbox on this GPU.
set -e
cat >overflow.cu <<'END'
__global__ void overflow(char *p) { p[8] = 1; }
int main() { char *p; cudaMalloc(&p, 8); overflow<<<1, 1>>>(p); cudaDeviceSynchronize(); }
END
sh "$FUMEHOOD_TEMPLATE/compile.sh" -o overflow overflow.cu
FUMEHOOD_REPORT=report sh "$FUMEHOOD_TEMPLATE/sanitize.sh" ./overflow || cat report
grep -q "Invalid __global__ write" report
echo "compute-sanitizer saw a write past an allocation"
