/* maze: spins at the end of 900 frames, which are chosen at random anew every 100 microseconds. */
#include "spin.h"

typedef void Step(int);
static Step *const steps[8];

#define STEP(name)                               \
    FRAME static void name(int left) {           \
        if (left == 0) COUNT_TO(50000);          \
        if (left > 0) steps[rand() % 8](left - 1); \
        STAY();                                  \
    }

STEP(north) STEP(east) STEP(south) STEP(west) STEP(up) STEP(down) STEP(in) STEP(out)

static Step *const steps[8] = {north, east, south, west, up, down, in, out};

int main(void) {
    FOR_CPU_TIME(600) north(900);
    return 0;
}
