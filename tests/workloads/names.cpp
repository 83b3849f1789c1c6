// Spins in a lambda that is called from an operator().
#include "spin.h"

struct Functor {
    FRAME void operator()() const {
        auto lambda = [](double seconds) FRAME { BURN(seconds); };
        lambda(0.3);
        STAY();
    }
};

int main() {
    Functor{}();
    return 0;
}
