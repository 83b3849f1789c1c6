// Spins under thread names that are hard to tell from perf's other fields.
#include "spin.h"

#include <sys/prctl.h>

namespace space {
FRAME void spin(const char *, double seconds) { BURN(seconds); }
}

int main() {
    const char *names[] = {"[ET 0] 12 3", "#x", ""};
    for (const char *name : names) {
        prctl(PR_SET_NAME, name);
        space::spin(name, 0.1);
    }
    return 0;
}
