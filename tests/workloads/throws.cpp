// After a line on standard input, calls a function ten times. Every other call throws.
#include "spin.h"

#include <stdexcept>

namespace db {
FRAME int query(int round) {
    usleep(5000);
    if (round % 2) throw std::runtime_error("odd");
    return round;
}
} // namespace db

int main() {
    int caught = 0;
    getchar();
    for (int round = 0; round < 10; round++) {
        try {
            db::query(round);
        } catch (const std::exception &) {
            caught++;
        }
    }
    return caught == 5 ? 0 : 1;
}
