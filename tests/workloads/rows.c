/* Spins below the functions at both ends of rows.S, until it is killed. */
#include "spin.h"

void first(void (*callee)(void));
void last(void (*callee)(void));

FRAME void spin(void) { BURN(0.02); }

int main(void) {
    for (;;) {
        first(spin);
        last(spin);
    }
}
