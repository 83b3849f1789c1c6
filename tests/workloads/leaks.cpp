// Allocates through operator new, and survives one that throws. The names are as in leaks.c.
#include <cstdint>
#include <new>

struct alignas(128) Wide {
    char bytes[256];
};

static void *volatile kept;

extern "C" {
__attribute__((noipa)) void keeps_new() {
    for (int i = 0; i < 100; i++) {
        kept = new char[300];
        kept = new Wide;
        kept = new (std::nothrow) std::uint64_t;
    }
}

__attribute__((noipa)) void frees_new() {
    for (int i = 0; i < 100; i++) {
        delete[] static_cast<char *>(kept = new char[5000]);
        delete static_cast<Wide *>(kept = new Wide);
    }
}

__attribute__((noipa)) bool frees_by_throwing() {
    volatile std::size_t too_much = SIZE_MAX / 2;
    try {
        kept = ::operator new(too_much);
    } catch (const std::bad_alloc &) {
        return true;
    }
    return false;
}
}

int main(int count, char **) {
    // The C build of mimalloc aborts in place of throwing.
    if (count > 1 && !frees_by_throwing()) return 1;
    frees_new();
    keeps_new();
}
