/* Runs `burst` from 400 to 500 ms of every second of the wall clock, and does light work otherwise. */
#include "spin.h"

static long millisecond(void) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return now.tv_nsec / 1000000;
}

FRAME void burst(void) {
    while (millisecond() / 100 == 4) COUNT_TO(20000);
}

FRAME void background(void) { BURN(0.001); }

int main(void) {
    for (;;) {
        if (millisecond() / 100 == 4) burst();
        background();
        usleep(7000);
    }
}
