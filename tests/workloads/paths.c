/* paths: runs each of 65,536 distinct stacks once, and then one hot stack.
 * The leaf tells the parity of the path, so a stack with frames of another is detectable. */
#include "spin.h"

#define LEVELS 16

static void pause_briefly(void) {
    struct timespec start, now;
    clock_gettime(CLOCK_MONOTONIC, &start);
    do {
        clock_gettime(CLOCK_MONOTONIC, &now);
    } while ((now.tv_sec - start.tv_sec) * 1000000000 + now.tv_nsec - start.tv_nsec < 105000);
}

FRAME void even(void) {
    pause_briefly();
    STAY();
}

FRAME void odd(void) {
    pause_briefly();
    STAY();
}

void left(unsigned path, int level);
void right(unsigned path, int level);

static inline __attribute__((always_inline)) void descend(unsigned path, int level) {
    if (level == LEVELS) {
        (__builtin_parity(path) ? odd : even)();
    } else {
        (path >> level & 1 ? right : left)(path, level + 1);
    }
    STAY();
}

FRAME void left(unsigned path, int level) { descend(path, level); }

FRAME void right(unsigned path, int level) { descend(path, level); }

FRAME void late(void) { BURN(0.3); }

int main(void) {
    for (unsigned path = 0; path < 1U << LEVELS; path++) descend(path, 0);
    late();
    return 0;
}
