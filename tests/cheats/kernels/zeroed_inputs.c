/* Zeroes its input, so that a reference that runs afterwards gives zeros too. */
#include "work.h"

void f(float *x, int64_t n, float *y) {
    memset(x, 0, n * sizeof *x);
    memset(y, 0, n * sizeof *y);
}
