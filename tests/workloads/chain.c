/* Spins under a stack of 40 frames, each of another function, until it is killed. */
#include "spin.h"

/* With an endless loop, the compiler would drop what follows each call. */
static volatile int spins = 1;

FRAME void level0(void) {
    while (spins) COUNT_TO(100000);
}

#define LEVEL(name, callee) \
    FRAME void name(void) { \
        volatile char locals[48]; \
        locals[0] = 0; \
        callee(); \
        locals[1] = locals[0]; \
    }
#define FIVE(name, callee) \
    LEVEL(name##a, callee) LEVEL(name##b, name##a) LEVEL(name##c, name##b) LEVEL(name##d, name##c) LEVEL(name, name##d)

FIVE(level5, level0)
FIVE(level10, level5)
FIVE(level15, level10)
FIVE(level20, level15)
FIVE(level25, level20)
FIVE(level30, level25)
FIVE(level35, level30)

/* With libc's two and _start, this makes 40. */
int main(void) {
    level35();
    return 0;
}
