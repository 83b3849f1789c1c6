/* split SECONDS: two functions share the CPU time 3:1. It prints the time that it used. */
#include "spin.h"

static inline __attribute__((always_inline)) void inlined(double seconds) { BURN(seconds); }

FRAME void three(double seconds) { inlined(seconds); }

FRAME void one(double seconds) { BURN(seconds); }

int main(int argc, char **argv) {
    FOR_CPU_TIME(argc > 1 ? number(argv[1]) : 1e9) {
        three(0.075);
        one(0.025);
    }
    printf("%f\n", cpu_time());
    return 0;
}
