/* A library. -DSPINNER names the function that does its work, between two exported ones. */
#include "spin.h"

FRAME void before(void) { STAY(); }

FRAME static void SPINNER(double seconds) {
    /* Two builds with frames of different sizes cannot be walked by each other's rules. */
    volatile char padding[PADDING];
    padding[0] = 0;
    BURN(seconds + padding[0]);
}

FRAME void run(double seconds) {
    SPINNER(seconds);
    STAY();
}
