/* loader SECONDS LIBRARY...: loads, runs and unloads each in turn, and prints where it was. */
#include "spin.h"

#include <dlfcn.h>

int main(int argc, char **argv) {
    for (int index = 2; index < argc; index++) {
        void *library = dlopen(argv[index], RTLD_NOW);
        if (!library) return 1;
        void (*run)(double) = dlsym(library, "run");
        printf("%lx\n", (unsigned long)run >> 12);
        run(number(argv[1]));
        dlclose(library);
    }
    return 0;
}
