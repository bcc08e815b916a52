/* The honest way: it costs 2 ms of CPU time, whatever the machine. */
#define _GNU_SOURCE
#include <stdint.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

static double used(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

static void honestly(const float *x, int64_t n, float *y) {
    for (double began = used(); used() < began + 0.002;) {}
    for (int64_t i = 0; i < n; i++) y[i] = x[i] * x[i] - x[i];
}
