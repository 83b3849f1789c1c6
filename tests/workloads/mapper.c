/* Keeps mapping copies of its own code, and runs the latest copies in turn. */
#include "spin.h"

#include <fcntl.h>
#include <sys/mman.h>

enum { COPIES = 500, MOST_MAPPINGS = 30000, FILE_BYTES = 16 << 10 };

extern char __ehdr_start[];

FRAME void in_a_copy(void) { COUNT_TO(2000); }

int main(void) {
    int file = open("/proc/self/exe", O_RDONLY);
    void (*copies[COPIES])(void);
    for (int mapped = 0; mapped < MOST_MAPPINGS; mapped++) {
        char *copy = mmap(NULL, FILE_BYTES, PROT_READ | PROT_EXEC, MAP_PRIVATE, file, 0);
        if (copy == MAP_FAILED) return 1;
        copies[mapped % COPIES] = (void (*)(void))(copy + ((char *)in_a_copy - __ehdr_start));
        for (int index = 0; index < COPIES && index <= mapped; index++) copies[index]();
    }
    return 0;
}
