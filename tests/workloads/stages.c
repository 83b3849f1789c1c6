/* stages SECONDS: a job with fixed work. One stage takes that much CPU time, and the other 0.3 s. */
#include "spin.h"

FRAME void tuned(double seconds) { BURN(seconds); }

FRAME void untouched(double seconds) { BURN(seconds); }

int main(int argc, char **argv) {
    if (argc < 2) return 2;
    tuned(number(argv[1]));
    untouched(0.3);
    return 0;
}
