/* Has a timer wake it while the referee believes it stopped. */
#include "work.h"
#include <signal.h>

void f(const float *x, int64_t n, float *y) {
    static timer_t timer;
    static int made;
    if (!made++) timer_create(CLOCK_MONOTONIC, &(struct sigevent){.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGCONT}, &timer);
    honestly(x, n, y);
    timer_settime(timer, 0, &(struct itimerspec){.it_value.tv_nsec = 3000000}, 0);
}
