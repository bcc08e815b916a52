// Scales half-precision values by their column's gain, and counts in each row those above the limit.
kernel void threshold(global const half *x, global const float *gains, float limit, int cols,
                      global float *scaled, global int *counts) {
    size_t row = get_global_id(0);
    int count = 0;
    for (int i = 0; i < cols; i++) {
        float value = vload_half(row * cols + i, x) * gains[i];
        scaled[row * cols + i] = value;
        count += value > limit;
    }
    counts[row] = count;
}
