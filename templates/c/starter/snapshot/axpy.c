#include <stdint.h>

/* The problem's inputs in order, then a pointer for each output.
   An array arrives as a pointer, an integer as int64_t, and a float as double. */
void axpy(double a, const float *restrict x, const float *restrict y, int64_t n, float *restrict out) {
    for (int64_t i = 0; i < n; i++) out[i] = (float)a * x[i] + y[i];
}
